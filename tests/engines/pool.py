"""Runs cases in worker processes, and collects their answers."""

import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tests.engines.folders import CACHE, environment_for

Answer = dict[str, Any]


def run_cases(
    arguments: tuple[str, str, Path, str],
    cases: Sequence[str],
    jobs: int,
    on_answer: Callable[[str, Answer], None],
) -> None:
    """`arguments` are those of tests.engines.worker."""
    engine = arguments[1]
    environment = environment_for(engine)
    command = [sys.executable, "-m", "tests.engines.worker", *map(str, arguments)]
    waiting = iter(cases)
    log_path = CACHE / f"{engine}.log"

    def serve() -> None:
        """An engine that takes its process down costs one case."""
        for case in waiting:
            pipe = subprocess.PIPE
            with subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=log, env=environment, text=True
            ) as worker:
                assert worker.stdin
                assert worker.stdout
                line = "start"
                while case and line:
                    print(case, file=worker.stdin, flush=True)
                    line = worker.stdout.readline()
                    died = {"faults": [f"the engine's process died; see {log_path}"]}
                    on_answer(case, json.loads(line) if line else died)
                    case = next(waiting, "") if line else ""

    with log_path.open("w") as log, ThreadPoolExecutor(jobs) as threads:
        for served in [threads.submit(serve) for _ in range(jobs)]:
            served.result()
