"""Times fp8conv beside its rivals and prints Markdown tables. A missed target is not a failure."""

import argparse
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tests.bench import tables
from tests.bench.chart import bar_chart
from tests.bench.jobs import MEMORY_JOBS, STAGES, Stage
from tests.bench.models import Store
from tests.bench.tables import Record
from tests.bench.timing import Timer
from tests.support.tool import ROOT, default_executable

OTHER_TABLES = ("memory", "kernels", "torch-kernels")


def parse_arguments() -> argparse.Namespace:
    listing = [f"  {s.name}: {' '.join(row.name for row in s.rows)}" for s in STAGES]
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog="\n".join(["stages and their rows:", *listing, "  " + ", ".join(OTHER_TABLES)]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--only", metavar="ROW,...", default="", help="rows or stages to run; default: all")
    add("--skip", metavar="ROW,...", default="", help="rows or stages to leave out")
    add("--runs", metavar="N", type=int, default=5, help="runs behind each median; default: 5")
    add("--slow-runs", metavar="N", type=int, help="runs of Python rivals and of the disk read")
    add("--device", default="auto", help="for the rows that name none; default: auto")
    add("--shrink", type=int, choices=(1, 2, 4, 8, 16), default=1, help="divide the 16 GB model")
    add("--work", metavar="DIR", type=Path, default=ROOT / "build/bench", help="keeps the models")
    add("--json", metavar="PATH", type=Path, help="default: results.json in the work folder")
    add("--chart", metavar="PATH", type=Path, help="default: chart.svg in the work folder")
    add("--executable", metavar="PATH", type=Path, default=default_executable())
    add("--against", metavar="PATH", type=Path, help="an earlier build, for the stage 'earlier'")
    add("--bench-kernels", metavar="PATH", type=Path, help="default: from the executable's build")
    add("--make-model", metavar="PATH", type=Path, help="a script: DIR --layers=N --vocab=N")
    add("--baseline", metavar="PATH", type=Path, help="a script: INPUT OUTPUT DEVICE WORKERS")
    options = parser.parse_args()
    options.only, options.skip = (set(s.split(",")) - {""} for s in (options.only, options.skip))
    known = {name for s in STAGES for row in s.rows for name in (s.name, row.name)}
    if unknown := (options.only | options.skip).difference(known, OTHER_TABLES):
        parser.error(f"no such row or stage: {', '.join(sorted(unknown))}; see --help")
    return options


def describe_machine(executable: Path) -> Record:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    return {
        "version": subprocess.check_output([executable, "--version"], text=True).split("\n")[0],
        "processor": processor[1] if processor else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "kernel": platform.release(),
        "gpu": subprocess.getoutput(" ".join(query)) if shutil.which(query[0]) else "none",
    }


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.started, self.failed = options, time.monotonic(), False
        executable = options.executable.resolve()
        store = Store(options.work, options.shrink, executable, options.make_model)
        baseline = options.baseline or Path(__file__).with_name("torch_rival.py")
        fields = {"device": options.device, "baseline": baseline, "earlier": options.against}
        self.timer = Timer(store, options.work / "scratch", fields)
        self.results: Record = {}

    def wants(self, *names: str) -> bool:
        only, skip = self.options.only, self.options.skip
        return skip.isdisjoint(names) and not (only and only.isdisjoint(names))

    def publish(self, name: str, title: str, figures: object, text: str) -> None:
        """Each table is saved as it is done, in case the run is cut short."""
        self.results[name] = figures
        path = self.options.json or self.options.work / "results.json"
        path.write_text(json.dumps(self.results, indent=1) + "\n")
        print(f"## {title}\n\n{text}", flush=True)
        print(f"({name} done after {time.monotonic() - self.started:.0f} s)", file=sys.stderr)

    def run_stage(self, stage: Stage) -> None:
        runs = self.options.runs * stage.repeats
        every_job = [job for row in stage.rows for job in (row.job, *row.rivals)]
        timings = self.timer.time(every_job, runs, self.options.slow_runs or runs)
        self.failed |= any(timing.trouble == "failed" for timing in timings.values())
        jobs = [tables.job_record(timing) for timing in timings.values()]
        rows = [tables.row_record(row, timings) for row in stage.rows]
        text = f"{tables.jobs_table(jobs)}\n{tables.rows_table(rows)}"
        self.publish(stage.name, stage.title, {"jobs": jobs, "rows": rows}, text)
        if stage.name == "dense" and any("trouble" not in job for job in jobs):
            path = self.options.chart or self.options.work / "chart.svg"
            path.write_text(bar_chart(stage.title, jobs))

    def run_memory(self) -> None:
        timings = self.timer.time(MEMORY_JOBS, 1, 1).values()
        self.failed |= any(timing.trouble == "failed" for timing in timings)
        jobs = [tables.job_record(timing) for timing in timings]
        self.publish("memory", "Peak memory", jobs, tables.memory_table(jobs))

    def run_program(
        self, name: str, title: str, command: Sequence[str], render: Callable[[Record], str]
    ) -> None:
        try:
            figures = json.loads(subprocess.check_output(command))
        except (OSError, subprocess.CalledProcessError) as error:
            self.failed = True
            self.publish(name, title, {"trouble": "failed"}, f"failed: {error}\n")
        else:
            self.publish(name, title, figures, render(figures))

    def run(self) -> None:
        executable = self.timer.store.executable
        machine = describe_machine(executable)
        self.publish(
            "machine", "Machine", machine, tables.markdown([*machine], [[*machine.values()]])
        )
        for stage in STAGES:
            if stage.name == "earlier" and not self.options.against:
                continue
            if rows := tuple(row for row in stage.rows if self.wants(stage.name, row.name)):
                self.run_stage(replace(stage, rows=rows))
        if self.wants("memory"):
            self.run_memory()
        if self.wants("kernels"):
            program = (
                self.options.bench_kernels or executable.parent / "tests/kernels/bench_kernels"
            )
            self.run_program("kernels", "Kernels", [str(program), "--json"], tables.kernel_tables)
        if self.wants("torch-kernels"):
            command, title = (
                [sys.executable, "-m", "tests.bench.torch_kernels"],
                "PyTorch's kernels",
            )
            if self.timer.lacks("gpu") or self.timer.lacks("torch"):
                self.publish("torch-kernels", title, {}, "skipped: needs a GPU and PyTorch\n")
            else:
                self.run_program("torch-kernels", title, command, tables.torch_kernel_table)


if __name__ == "__main__":
    benchmark = Benchmark(parse_arguments())
    benchmark.run()
    sys.exit(benchmark.failed)
