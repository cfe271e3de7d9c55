"""Stored scales for inputs and the cache, in the engines' own loaders."""

import json
import subprocess
import sys

import pytest

from tests.engines.folders import environment_for, in_zoo_process
from tests.support.activations import expected_scale

DENSE, WITH_EXPERTS = ["served/llama", "served/qwen3"], ["served/mixtral", "served/qwen3_moe"]
LAYERS = 2
# Input scales in each layer. The servers fuse projections; transformers has none for experts.
INPUTS = {"vllm": (4, 4), "sglang": (4, 4), "transformers": (7, 4)}


def fault_in(result, key, inputs):
    # Without a scheme, the servers have placeholders.
    held = {
        name: set(values)
        for name, values in result["scales"].items()
        if ("static" if "input" in name else "cache") in key
    }
    wanted = LAYERS * (inputs * ("static" in key) + 2 * ("cache" in key))
    wrong = {name: values for name, values in held.items() if values != {expected_scale(name)}}
    return result["failure"] or wrong or (len(held) != wanted and f"it holds only {list(held)}")


@pytest.mark.parametrize("engine", INPUTS)
def test_each_scale_reaches_its_parameter(engine, tmp_path):
    cases, path = DENSE + WITH_EXPERTS, tmp_path / "results.json"
    in_zoo_process("build", *cases)
    command = [sys.executable, "-m", "tests.engines.stored_scales", engine, tmp_path, path, *cases]
    subprocess.run(command, env=environment_for(engine), check=True)
    results = json.loads(path.read_text())
    for case in cases:
        assert results[case]["tensor+static"]["verdict"] == "loads", case
        for key, result in results[case].items():
            fault = fault_in(result, key, INPUTS[engine][case in WITH_EXPERTS])
            assert result["verdict"] == ("fails" if fault else "loads"), f"{case} {key}: {fault}"
