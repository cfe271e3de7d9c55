"""Runs one engine's cases, in a process that has that engine's packages."""

import fnmatch
import importlib
import sys
import tempfile
import warnings
from pathlib import Path

import torch

from tests.engines import catalog
from tests.engines.diffusion.check import faults_in
from tests.engines.diffusion.derive import profiles_of
from tests.engines.diffusion.engine import Engine
from tests.support.tool import Tool, default_executable


def derive(engine: Engine, tool: Tool) -> int:
    catalog.write(engine.name, engine.version, profiles_of(engine, tool))
    return 0


def check(engine: Engine, tool: Tool, globs: list[str]) -> int:
    """Returns the number of faults."""
    cases = [case for glob in globs for case in fnmatch.filter(engine.cases, glob)]
    proofs = [proof for glob in globs for proof in fnmatch.filter(engine.proofs, glob)]
    if catalog.version_of(engine.name) != engine.version:
        print(f"{engine.name}: the catalog is not of version {engine.version}; derive it again")
        return 1
    count = 0
    for name in cases + proofs:
        with tempfile.TemporaryDirectory() as scratch:
            own = Tool(tool.executable, Path(scratch), tool.options)
            faults = list(
                faults_in(engine, name, own) if name in cases else engine.proofs[name](own)
            )
        for line in [f"FAULT {fault}" for fault in faults] or ["ok"]:
            print(f"{engine.name} {name}: {line}", flush=True)
        count += len(faults)
    return count


def main(command: str, name: str, *globs: str) -> int:
    warnings.simplefilter("ignore")
    engine: Engine = importlib.import_module(f"tests.engines.diffusion.{name}_engine").ENGINE
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        tool = Tool(default_executable(), Path(scratch), ("--threads", "1"))
        return derive(engine, tool) if command == "derive" else check(engine, tool, list(globs))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) > 0)
