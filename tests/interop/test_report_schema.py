"""Every command's report, whatever the outcome, is held to the schema by a real validator."""

import json
import shlex

import jsonschema
import pytest
import torch

from tests.interop.checkpoints import read_weights, trained_like, write_weights
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import ROOT, parse_strictly

SCHEMA = json.loads((ROOT / "data" / "report.schema.json").read_text())
Validator = jsonschema.validators.validator_for(SCHEMA)

# The command, its exit status, and the report's status.
RUNS = [
    ("quantize model -o out", 0, "ok"),
    ("quantize model -o out --format nvfp4 --search", 0, "ok"),
    ("quantize model -o out --scale group:32 --round stochastic", 0, "ok"),
    ("quantize model -o out --keep-above 0.0262", 0, "ok"),
    ("quantize model -o out --part 1/2", 0, "ok"),
    ("quantize model -o out --max-error 0.001", 3, "over_budget"),
    ("quantize model --dry-run", 0, "ok"),
    ("quantize model --dry-run --measure", 0, "ok"),
    ("quantize fp8.safetensors -o out.safetensors --format mxfp4", 0, "ok"),
    ("quantize zero.safetensors -o out.safetensors", 0, "ok"),
    ("quantize nan.safetensors -o out.safetensors", 1, "failed"),
    ("quantize nan.safetensors -o out.safetensors --nonfinite saturate", 0, "ok"),
    ("quantize absent.safetensors -o out.safetensors", 1, "failed"),
    ("quantize wide.safetensors cut.safetensors -o out", 1, "failed"),
    ("dequantize fp8.safetensors -o out.safetensors", 0, "ok"),
    ("dequantize cut.safetensors -o out.safetensors", 1, "failed"),
    ("convert wide.safetensors -o out.npz --to f32", 0, "ok"),
    ("convert nan.safetensors -o out.safetensors --to e5m2 --overflow nonfinite", 0, "ok"),
    ("convert wide.safetensors -o out.safetensors --to e5m2 --max-error 0.001", 3, "over_budget"),
    ("convert fp8.safetensors -o out.safetensors --to bf16", 1, "failed"),
    ("swiglu wide.safetensors -o out.safetensors", 0, "ok"),
    ("swiglu wide.safetensors -o out.safetensors --format e4m3", 0, "ok"),
    ("swiglu zero.safetensors -o out.safetensors", 1, "failed"),
    ("inspect model", 0, "ok"),
    ("inspect fp8.safetensors", 0, "ok"),
    ("inspect cut.safetensors", 1, "failed"),
    ("verify fp8.safetensors", 0, "ok"),
    ("verify faulty.safetensors", 3, None),
    ("verify absent.safetensors", 1, "failed"),
    ("compare wide.safetensors fp8.safetensors", 0, "ok"),
    ("compare wide.safetensors wide.safetensors", 0, "ok"),
    ("compare wide.safetensors fp8.safetensors --max-error 0.001", 3, "over_budget"),
    ("compare wide.safetensors zero.safetensors", 3, None),
    ("compare wide.safetensors cut.safetensors", 1, "failed"),
]


@pytest.fixture
def inputs(tool):
    name, weight = "layer.weight", trained_like(64, 128)
    wide = write_weights(tool.cwd / "wide.safetensors", {name: weight})
    write_weights(tool.cwd / "zero.safetensors", {name: torch.zeros(3, 32)})
    write_weights(tool.cwd / "nan.safetensors", {name: weight.log()})
    (tool.cwd / "cut.safetensors").write_bytes(wide.read_bytes()[:-9])
    (tool.cwd / "model").symlink_to(TINY_LLAMA)
    coded = read_weights(tool.quantize(wide, to="fp8"))
    write_weights(tool.cwd / "faulty.safetensors", coded | {name + "_scale": torch.zeros(64, 1)})


def run_for_report(tool, command, exit_status=0):
    words = shlex.split(command)
    prints = words[0] in ("inspect", "verify", "compare") or "--dry-run" in words
    options = ["--json"] if prints else ["--report", "-"]
    return parse_strictly(tool.run(*words, *options, status=exit_status).stdout)


@pytest.mark.usefixtures("inputs")
@pytest.mark.parametrize(("command", "exit_status", "status"), RUNS, ids=[run[0] for run in RUNS])
def test_report_is_valid(tool, command, exit_status, status):
    report = run_for_report(tool, command, exit_status)
    Validator(SCHEMA).validate(report)
    assert report["status"] == status if status else report["status"] != "ok"
    assert bool(report["errors"]) == bool(exit_status)


@pytest.mark.usefixtures("inputs")
def test_schema_refuses_a_damaged_report(tool):
    Validator.check_schema(SCHEMA)
    report = run_for_report(tool, "quantize wide.safetensors -o out.safetensors")
    damage = {"status": "fine", "totals": {}, "tensors": [{"name": 1}], "errors": ["text"]}
    for key, value in damage.items():
        assert not Validator(SCHEMA).is_valid(report | {key: value}), key
