"""Work is linear in tensors, shards and patterns, by instructions counted, and can be stopped."""

import re
import shutil
from dataclasses import replace
from pathlib import Path
from signal import SIGINT, SIGTERM

import pytest

from tests.cli.robustness.faults import signal_at
from tests.cli.robustness.scene import weights
from tests.cli.robustness.test_scale import is_sanitized
from tests.support.adapters import exact_factors, write_peft
from tests.support.model_folder import read_config, write_folder, write_json
from tests.support.tool import assert_mentions

PARTS = [f"self_attn.{part}_proj" for part in "qkvo"] + [
    f"mlp.experts.0.{part}_proj" for part in ("gate", "up", "down")
]


def write_inputs(tool, layers, sharded=True, adapted=False):
    """Each layer has its own shard, pattern, ignore entries and config group."""
    weight = weights((2, 32))
    shards = [{f"model.layers.{n}.{p}.weight": weight for p in PARTS} for n in range(layers)]
    if not sharded:
        shards = [{name: weight for shard in shards for name in shard}]
    tool = replace(tool, cwd=tool.cwd / str(layers))
    model = write_folder(tool.cwd / "model", shards, {"model_type": "qwen3_moe"})
    if adapted:
        modules = [name.removesuffix(".weight") for shard in shards for name in shard]
        factors = dict.fromkeys(modules, exact_factors(2, 32, 4))
        write_peft(tool.cwd / "adapter", factors, alpha_pattern=dict.fromkeys(modules, 2))
    for layout in "compressed-tensors", "fp8", "sdnq":
        tool.quantize(model, "--exclude=*self_attn*", f"--layout={layout}", to=layout)
    config = read_config(tool.cwd / "compressed-tensors")
    (group,) = config["quantization_config"]["config_groups"].values()
    config["quantization_config"]["config_groups"] = {
        f"group_{n}": group | {"targets": [f"re:.*layers.{n}.mlp.*(gate|up|down)_proj$"]}
        for n in range(layers)
    }
    write_json(tool.cwd / "compressed-tensors" / "config.json", config)
    return tool


def instructions(tool, layers, line):
    words = [
        each
        for word in line.split()
        for each in ([word.replace("#", str(n)) for n in range(layers)] if "#" in word else [word])
    ]
    prepared = write_inputs(tool, layers, adapted="--lora" in line)
    counter = replace(prepared, executable=Path("valgrind"))
    options = "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null"
    result = counter.run(*options, tool.executable, *words, "--threads=1", "--device=cpu")
    return int(re.search(r"I +refs: +([\d,]+)", result.stderr)[1].replace(",", ""))


@pytest.mark.parametrize(
    "line",
    [
        "verify compressed-tensors",
        "verify fp8",
        "verify sdnq",
        "quantize model -o out --exclude=*.#.self_attn.* --include=*.#.mlp.* --html=page.html",
        "quantize model -o out --for=vllm,sglang --keep-above=0.02",
        "quantize compressed-tensors --dry-run --format=nvfp4 --exclude=*.#.mlp.*",
        "quantize model --dry-run --recipe=*.#.mlp.*=nvfp4 --target-size=1G",
        "dequantize compressed-tensors -o out",
        "convert model -o out --to=f16",
        "convert model -o out --lora=adapter --shard-size=4K",
        "inspect compressed-tensors --only=model.layers.#.*",
        "compare model compressed-tensors --exclude=*.#.self_attn.[qk]_proj*",
    ],
)
def test_four_times_the_model_takes_four_times_the_work(tool, line):
    if not shutil.which("valgrind") or is_sanitized(tool):
        pytest.skip("needs valgrind, and a build without sanitizers")
    assert instructions(tool, 400, line) < 4.4 * instructions(tool, 100, line)


@pytest.mark.parametrize("signal", [SIGINT, SIGTERM], ids=lambda signal: signal.name)
@pytest.mark.parametrize("line", ["inspect model", "quantize model --dry-run", "verify fp8"])
def test_a_signal_ends_planning_and_auditing(tool, faults, line, signal):
    """It comes with the last read, so only the work that follows can notice it."""
    tool = write_inputs(tool, 1000, sharded=False)
    words = line.split()
    content = (tool.cwd / words[1] / "model.safetensors").read_bytes()
    last = len(content) if words[0] == "verify" else int.from_bytes(content[:8], "little")
    rule = signal_at("read", signal, "model.safetensors", after=last - 1)
    message = faults.into(tool, rule).refuse(*words, "--threads=1", status=-signal)
    assert_mentions(message, signal.name)
