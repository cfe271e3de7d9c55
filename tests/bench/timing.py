"""Runs jobs in turn and keeps their times, whole process, with set-up left out."""

import importlib.util
import json
import os
import random
import re
import shlex
import shutil
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.bench.jobs import Job
from tests.bench.models import Store, drop_from_cache, remove, weight_files
from tests.support.hub_server import Hub, digest
from tests.support.measure import measure

AFTER_IMPORTS = re.compile(r"([0-9.]+) s after imports")
HUB_BYTES_PER_SECOND = 8e6


@dataclass
class Timing:
    job: Job
    input_bytes: int = 0
    seconds: list[float] = field(default_factory=list)
    peak_resident_bytes: int = 0
    report: dict[str, Any] = field(default_factory=dict)  # of the last run, less its tensors
    trouble: str = ""  # why there are no figures

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def gb_per_s(self) -> float:
        return self.input_bytes / self.median / 1e9


class Timer:
    def __init__(self, store: Store, scratch: Path, fields: Mapping[str, object]) -> None:
        self.store, self.scratch = store, scratch
        store.provide(["1mb"])
        probe = [store.executable, "quantize", store.path("1mb"), "-o", "-", "--device", "cuda"]
        self.has_gpu = subprocess.run(list(map(str, probe)), capture_output=True).returncode == 0
        self.hub = Hub({}, HUB_BYTES_PER_SECOND)
        self.fields = {
            **fields,
            "hub": self.hub.url,
            "fp8conv": store.executable,
            "python": sys.executable,
            "scratch": scratch,
            "torch_device": "cuda" if self.has_gpu else "cpu",
            "two_cores": ",".join(map(str, sorted(os.sched_getaffinity(0))[:2])),
            "four_cores": ",".join(map(str, sorted(os.sched_getaffinity(0))[:4])),
        }

    def lacks(self, need: str) -> bool:
        if need == "gpu":
            return not self.has_gpu
        if need == "llama-quantize":
            return not shutil.which(need)
        if need == "earlier":
            return not self.fields["earlier"]
        return importlib.util.find_spec(need) is None

    def time(self, jobs: Sequence[Job], runs: int, slow_runs: int) -> dict[Job, Timing]:
        timings = {job: Timing(job) for job in jobs}
        for job in timings:
            for need in filter(self.lacks, job.needs.split()):
                timings[job].trouble = f"skipped: no {need}"
        remove(self.scratch)
        self.store.provide({job.model for job in jobs})
        # A job is slowed by what ran before it, so each turn has another order.
        order = random.Random(0)
        for turn in range(max(runs, slow_runs)):
            for job, timing in order.sample(list(timings.items()), len(timings)):
                if not timing.trouble and turn < (slow_runs if job.slow else runs):
                    self._run_once(timing)
        return timings

    def _commands(self, job: Job, source: Path) -> list[list[str]]:
        commands = []
        for shard in weight_files(source) if "{shard}" in job.command else [source]:
            paths = {"input": source, "shard": shard, "output": self.scratch / source.name}
            if "{statistics}" in job.command:
                paths["statistics"] = self.store.statistics(job.model)
            if "{adapter}" in job.command:
                paths["adapter"] = self.store.adapter(job.model)
            if "{gguf}" in job.command:
                paths["gguf"] = self.store.gguf(job.model)
            words = {key: shlex.quote(str(value)) for key, value in (self.fields | paths).items()}
            variables = self.hub.variables(self.scratch / "no-cache").items()
            words["hub_variables"] = shlex.join(f"{key}={value}" for key, value in variables)
            line = job.command.format_map(words)
            piped = "|" in job.command
            commands.append(["bash", "-o", "pipefail", "-c", line] if piped else shlex.split(line))
        return commands

    def _run_once(self, timing: Timing) -> None:
        source = self.store.path(timing.job.model)
        timing.input_bytes = sum(file.stat().st_size for file in weight_files(source))
        self.scratch.mkdir()
        if "{hub" in timing.job.command:
            self.hub.repositories[f"bench/{timing.job.model}"] = source
            for file in source.iterdir():
                digest(file)  # which the server then remembers
        if timing.job.cold:
            drop_from_cache(source)
        try:
            result = measure(self._commands(timing.job, source))
        except subprocess.CalledProcessError:
            timing.trouble = "failed"
        else:
            stated = AFTER_IMPORTS.search(result.stdout) if timing.job.slow else None
            timing.seconds.append(float(stated[1]) if stated else result.seconds)
            timing.peak_resident_bytes = max(timing.peak_resident_bytes, result.peak_bytes)
            for path in self.scratch.glob("*.report.json"):
                timing.report = json.loads(path.read_bytes())
                timing.report.pop("tensors", None)
        finally:
            # Deleting an output discards its dirty pages, which the next job would else wait for.
            remove(self.scratch)
