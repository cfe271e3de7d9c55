"""A published model, straight from the Hub and from a cache that huggingface_hub laid out."""

import json

import jsonschema
import pytest
import torch
from huggingface_hub import constants

from fp8conv.calibrate.checkpoint import Checkpoint
from tests.interop.peers import SMOLLM
from tests.support.model_folder import fingerprint
from tests.support.tool import ROOT, read_report

ADDRESS = f"hf://{SMOLLM}"
# The repository has exports and training logs too, which are not worth fetching twice.
FILES = ["config.json", "tokenizer.json", "model.safetensors"]


@pytest.fixture(scope="module")
def snapshot(published):
    return published(SMOLLM)


@pytest.fixture(scope="module")
def expected(module_tool, snapshot):
    return fingerprint(module_tool.quantize(snapshot, "--for", "vllm"))


def quantize(tool, expected, snapshot):
    """Runs the README's example, and returns how many bytes it fetched."""
    arguments = "quantize", ADDRESS, "--for", "vllm"
    assert " ".join(["fp8conv", *arguments]) in (ROOT / "README.md").read_text()
    tool.run(*arguments)
    output = tool.cwd / "SmolLM2-135M-Instruct-fp8"
    made, report = fingerprint(output), read_report(output)
    assert [made[name] for name in FILES] == [expected[name] for name in FILES]
    jsonschema.validate(report, json.loads((ROOT / "data/report.schema.json").read_text()))
    assert report["inputs"][0]["commit"] == snapshot.name
    return report["hub"][0]["bytes_fetched"]


def test_streamed(tool, expected, snapshot):
    fetched = quantize(tool.using(HF_HUB_CACHE=str(tool.cwd / "cache")), expected, snapshot)
    assert 1 < fetched / (snapshot / "model.safetensors").stat().st_size < 1.1
    assert not (tool.cwd / "cache").exists()


def test_from_the_cache(tool, expected, snapshot):
    cached = tool.using(HF_HUB_CACHE=constants.HF_HUB_CACHE)
    assert quantize(cached, expected, snapshot) < 10e6


def test_offline(tool, expected, snapshot):
    offline = tool.using(HF_HUB_CACHE=constants.HF_HUB_CACHE, HF_HUB_OFFLINE="1")
    assert quantize(offline, expected, snapshot) == 0


@pytest.mark.usefixtures("python_package")
def test_the_calibrator_takes_the_same_address(snapshot):
    assert Checkpoint(f"{ADDRESS}@{snapshot.name}", torch.device("cpu")).folder == snapshot
