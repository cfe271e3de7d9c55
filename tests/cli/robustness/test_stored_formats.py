"""Files that earlier releases wrote, kept in data/formats."""

import json

import numpy as np
import pytest

from tests.cli.robustness.scene import write_small_file
from tests.cli.robustness.stored_formats import DIGESTS, SOURCE, digest, restore
from tests.support.safetensors_file import read_file, read_metadata, write_file
from tests.support.tool import ROOT, assert_mentions

FORMATS = ROOT / "data/formats"
KEPT = [
    pytest.param(listing.parent / name, expected, id=f"{listing.parent.name}/{name}")
    for listing in sorted(FORMATS.glob(f"*/{DIGESTS}"))
    for name, expected in json.loads(listing.read_text()).items()
]


@pytest.mark.parametrize(("sample", "expected"), KEPT)
def test_a_kept_file_restores_to_the_same_bytes(tool, sample, expected):
    tool.run("verify", sample)
    restored, source = restore(tool, sample), read_file(sample.parent / SOURCE)
    assert restored.keys() == source.keys()
    for name, tensor in source.items():
        assert (restored[name].dtype, restored[name].shape) == (tensor.dtype, tensor.shape)
        error = np.linalg.norm(restored[name].values() - tensor.values())
        assert error < 0.2 * np.linalg.norm(tensor.values()), name
    assert digest(restored) == expected


@pytest.fixture
def written(tool):
    output = tool.quantize(write_small_file(tool.cwd / "in.safetensors"), "--format", "e2m3")
    return output, json.loads(read_metadata(output)["fp8conv"])


def test_the_version_written_today_has_samples(written):
    assert (FORMATS / str(written[1]["version"]) / DIGESTS).exists()


def test_a_later_version_is_refused(tool, written):
    output, entry = written
    write_file(output, read_file(output), {"fp8conv": json.dumps(entry | {"version": 99})})
    assert_mentions(tool.refuse("dequantize", output), "version", 99)
