"""Usage: python -m tests.engines.stored_scales ENGINE SCRATCH RESULT CASE...

One engine's process. It loads each case with calibrated scales, and writes what it holds as JSON.
"""

import importlib
import json
import sys
from pathlib import Path
from typing import Any

from tests.engines.adapter import Adapter
from tests.engines.folders import ZOO
from tests.engines.model import Model
from tests.engines.trial import RECIPES, Trials
from tests.support.activations import statistics_for, write_statistics

STATIC, CACHE = "--activations static", "--kv-cache fp8"
SCALES = {"static": STATIC, "cache": CACHE, "static+cache": f"{STATIC} {CACHE}"}
OPTIONS = {
    f"{recipe}+{scales}": f"{RECIPES[recipe]} {SCALES[scales]}"
    for recipe in ("row", "tensor", "nvfp4")
    for scales in SCALES
}


def attempt(engine: str, trials: Trials, options: list[str]) -> dict[str, Any]:
    output = trials.quantize(options)
    assert not output.status, output.messages
    outcome = trials.load(output)
    held = {} if outcome.failure else trials.adapter.activation_scales(trials.folder)
    return {
        "verdict": output.verdict(engine),
        "failure": outcome.failure and f"{outcome.failure}: {outcome.detail}",
        "scales": held,
    }


def main() -> None:
    engine, scratch, result, *cases = sys.argv[1:]
    adapter: Adapter = importlib.import_module(f"tests.engines.adapters.{engine}")
    results: dict[str, dict[str, Any]] = {}
    for case in cases:
        model = Model(case, ZOO / case)
        trials = Trials(adapter, model, Path(scratch), Path(scratch))
        shapes = {name: tensor.shape for name, tensor in model.tensors.items()}
        statistics = write_statistics(Path(scratch) / "statistics", statistics_for(shapes))
        results[case] = {
            key: attempt(engine, trials, [f"--calibration={statistics}", *options.split()])
            for key, options in OPTIONS.items()
        }
    Path(result).write_text(json.dumps(results))


if __name__ == "__main__":
    main()
