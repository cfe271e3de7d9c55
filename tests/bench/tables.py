"""Turns timings into records for the JSON file, and records into Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tests.bench.jobs import Job, Ratio, Row
from tests.bench.timing import Timing

Record = dict[str, Any]


def markdown(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object]) -> str:
        return "| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |\n"

    return line(heading) + "|---" * len(heading) + "|\n" + "".join(map(line, rows))


def size_text(size_bytes: float) -> str:
    return f"{size_bytes / 1e9:.3g} GB" if size_bytes >= 1e9 else f"{size_bytes / 1e6:.3g} MB"


def time_text(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1e3:.1f} ms"


def job_record(timing: Timing) -> Record:
    job = timing.job
    record: Record = {"label": job.label, "model": job.model, "command": job.command}
    if timing.trouble:
        return record | {"trouble": timing.trouble}
    return record | {
        "input_bytes": timing.input_bytes,
        "seconds": timing.seconds,
        "median_seconds": timing.median,
        "gb_per_s": timing.gb_per_s,
        "peak_resident_bytes": timing.peak_resident_bytes,
        "report": timing.report,
    }


def row_record(row: Row, timings: Mapping[Job, Timing]) -> Record:
    ours = timings[row.job]
    record: Record = {"name": row.name, "ratio": row.ratio.value, "target": row.target}
    rivals = [timings[job] for job in row.rivals if not timings[job].trouble]
    if ours.trouble or (row.rivals and not rivals):
        return record | {"trouble": ours.trouble or timings[row.rivals[0]].trouble}
    value = ours.median
    if rivals:
        best = min(rivals, key=lambda rival: rival.median)
        value = ours.gb_per_s / best.gb_per_s if row.ratio is Ratio.RATE else value / best.median
        record["rival"] = best.job.label
    met = value >= row.target if row.ratio is Ratio.RATE else value <= row.target
    return record | {"value": value, "met": met}


def jobs_table(jobs: Iterable[Record]) -> str:
    def cells(job: Record) -> list[object]:
        if "trouble" in job:
            return [job["label"], job["model"], job["trouble"], "", "", "", ""]
        return [
            job["label"],
            size_text(job["input_bytes"]),
            time_text(job["median_seconds"]),
            f"{time_text(min(job['seconds']))} to {time_text(max(job['seconds']))}",
            len(job["seconds"]),
            f"{job['gb_per_s']:.2f}",
            job["report"].get("device", {}).get("kind", ""),
        ]

    heading = "Job", "Input", "Median", "Range", "Runs", "GB/s in", "Device"
    return markdown(heading, map(cells, jobs))


def rows_table(rows: Iterable[Record]) -> str:
    def cells(row: Record) -> list[object]:
        if "trouble" in row:
            return [row["name"], row["trouble"], "", ""]
        verdict = "yes" if row["met"] else "**no**"
        if "rival" not in row:
            return [row["name"], time_text(row["value"]), time_text(row["target"]), verdict]
        bound = "at least" if row["ratio"] == Ratio.RATE.value else "at most"
        result = f"{row['value']:.2f} times the {row['ratio']} of {row['rival']}"
        return [row["name"], result, f"{bound} {row['target']}", verdict]

    return markdown(("Row", "Result", "Target", "Met"), map(cells, rows))


def memory_table(jobs: Iterable[Record]) -> str:
    def cells(job: Record) -> list[object]:
        stated = job["report"].get("memory", {})
        sizes = (
            job["peak_resident_bytes"],
            stated.get("peak_resident_bytes", 0),
            stated.get("gpu_bytes", 0),
        )
        return [job["label"], size_text(job["input_bytes"]), *(f"{n / 2**20:.0f}" for n in sizes)]

    heading = "Job", "Input", "Resident MiB, by rusage", "by the report", "GPU MiB, by the report"
    return markdown(heading, (cells(job) for job in jobs if "trouble" not in job))


def _figure(value: float | None, form: str) -> str:
    return format(value, form) if value else ""


def _cpu_kernel_table(rows: Iterable[Record]) -> str:
    levels = "scalar", "portable", "avx2", "avx512"

    def cells(row: Record) -> list[str]:
        rates = [row.get(level) for level in levels]
        gain = max(filter(None, rates)) / row["scalar"]
        return [row["name"], *(_figure(rate, ".2f") for rate in rates), f"{gain:.1f}"]

    heading = "CPU kernel, GB/s on one core", *levels, "Gain over scalar (target: 4)"
    return markdown(heading, map(cells, rows))


def _gpu_kernel_table(figures: Record) -> str:
    def cells(row: Record) -> list[str]:
        bare, measuring = row["gb_per_s"], row["gb_per_s_with_statistics"]
        shares = f"{row['share_of_copy']:.1%}", _figure(row["target"], ".0%")
        return [
            row["name"],
            f"{bare:,.0f}",
            *shares,
            f"{measuring:,.0f}",
            f"{bare / measuring:.2f}",
            _figure(row.get("share_of_f32_peak") or None, ".0%"),
        ]

    heading = (
        f"Kernel on {figures['gpu']}",
        "GB/s",
        f"Share of a copy ({figures['copy_gb_per_s']:,.0f} GB/s)",
        "Target",
        "GB/s with statistics",
        "Time with statistics (target: 1.33)",
        "Share of the f32 peak",
    )
    return markdown(heading, map(cells, figures["gpu_rows"]))


def kernel_tables(figures: Record) -> str:
    on_cpu = _cpu_kernel_table(figures["cpu_rows"])
    return f"{_gpu_kernel_table(figures)}\n{on_cpu}" if figures["gpu_rows"] else on_cpu


def torch_kernel_table(figures: Record) -> str:
    copy = figures["copy_gb_per_s"]
    return markdown(
        (f"PyTorch, GB/s and share of a copy ({copy:,.0f} GB/s)", "Eager", "Compiled"),
        (
            [row["name"], *(f"{row[m]:,.0f} ({row[m] / copy:.0%})" for m in ("eager", "compiled"))]
            for row in figures["rows"]
        ),
    )
