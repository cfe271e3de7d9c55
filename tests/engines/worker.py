"""Usage: python -m tests.engines.worker derive|check ENGINE CACHE RECIPE,... <CASES

One engine's process. It answers each case on standard input with a line of JSON.
"""

import importlib
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from tests.engines.adapter import Adapter
from tests.engines.check import Check
from tests.engines.derive import Derivation
from tests.engines.folders import ZOO
from tests.engines.model import Model
from tests.engines.trial import Trials, describe


def answer(command: str, engine: str, trials: Trials, recipes: list[str]) -> dict[str, Any]:
    if command == "check":
        check = Check(engine, trials, recipes)
        check.run()
        return {"counts": check.counts, "faults": check.faults}
    if not trials.adapter.supports(trials.model.folder):
        return {"skipped": "the engine lacks this architecture"}
    try:
        _ = trials.provenance
    except Exception as error:
        return {"skipped": f"the wide model does not load: {describe(error)}"}
    derivation = Derivation(engine, trials)
    profile = derivation.run(recipes)
    if not profile.linear:
        return {"skipped": "fp8conv finds nothing to quantize"}
    return {"profile": profile.line(), "details": derivation.details}


def main() -> None:
    command, engine, cache, recipes = sys.argv[1:]
    # Engines print, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    adapter: Adapter = importlib.import_module(f"tests.engines.adapters.{engine}")
    outcomes = Path(cache) / f"{engine}-{adapter.VERSION}"
    outcomes.mkdir(parents=True, exist_ok=True)
    for case in map(str.strip, sys.stdin):
        with tempfile.TemporaryDirectory() as scratch:
            trials = Trials(adapter, Model(case, ZOO / case), Path(scratch), outcomes)
            try:
                result = answer(command, engine, trials, recipes.split(","))
            except Exception as error:
                result = {"faults": [f"the harness failed: {describe(error)}"]}
        print(json.dumps(result | {"version": adapter.VERSION}), file=answers)


if __name__ == "__main__":
    main()
