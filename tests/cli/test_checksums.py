"""Every f16 and bf16 input, against checksums on which ml_dtypes, PyTorch and CUDA agree."""

import zlib

import numpy as np
import pytest

from tests.support.minifloat import FORMATS
from tests.support.safetensors_file import read_file
from tests.support.samples import every_pattern
from tests.support.tensor import Tensor

# CRC-32 of one saturated code per byte, for the patterns in order without the NaNs.
CHECKSUMS = {
    "e4m3": {"F16": 0xC9151403, "BF16": 0xA8187D10},
    "e5m2": {"F16": 0x4BDEDDD8, "BF16": 0xBE5DE0C1},
    "e4m3fnuz": {"F16": 0xF1440ECC, "BF16": 0x07F214A5},
    "e5m2fnuz": {"F16": 0xD895CE30, "BF16": 0xEAEEC8C5},
    "e3m2": {"F16": 0x33FDD1CC, "BF16": 0x175D59E3},
    "e2m3": {"F16": 0x1DC774F6, "BF16": 0x4D85B9F4},
    "e2m1": {"F16": 0xF195977F, "BF16": 0x4B3022D0},
}

pytestmark = pytest.mark.parametrize("dtype", ["F16", "BF16"])


def numbers_of(dtype):
    patterns = every_pattern(dtype)
    return Tensor(dtype, patterns.stored[~np.isnan(patterns.values())])


@pytest.mark.parametrize("name", CHECKSUMS)
def test_the_oracle_itself(name, dtype):
    codes = FORMATS[name].encode(numbers_of(dtype).values())
    assert zlib.crc32(codes) == CHECKSUMS[name][dtype]


@pytest.mark.parametrize("name", list(CHECKSUMS)[:4])
def test_convert(tool, name, dtype):
    raw = numbers_of(dtype).stored.tobytes()
    codes = tool.pipe(raw, "convert", "--dtype", dtype, "--to", name)
    assert zlib.crc32(codes) == CHECKSUMS[name][dtype]


@pytest.mark.parametrize("name", CHECKSUMS)
def test_quantize_with_a_scale_of_one(tool, name, dtype):
    form = FORMATS[name]
    row = np.clip(numbers_of(dtype).values(), -form.maximum, form.maximum)
    source = tool.write({"all.weight": Tensor.of(dtype, [row])})
    output = read_file(tool.quantize(source, "--format", name, "--layout", "native"))
    assert output["all.weight_scale"].values() == 1
    assert zlib.crc32(form.unpack(output["all.weight"].stored, len(row))) == CHECKSUMS[name][dtype]
