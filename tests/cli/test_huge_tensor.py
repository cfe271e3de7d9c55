"""A tensor of more than 2^32 elements, from a sparse file into a pipe. Run with -m slow."""

import numpy as np
import pytest

from tests.support.safetensors_file import header_for, read_header
from tests.support.tensor import Tensor

ROWS, COLUMNS = 2**16 + 1, 2**16 + 8
COUNT = ROWS * COLUMNS
# In different rows, and on both sides of every limit of 32-bit indexes and byte offsets.
MARKS = {0: 1.0, 2**30: -2.0, 2**31: 3.0, 2**32 - COLUMNS: -5.0, 2**32: 6.0, COUNT - 1: -7.0}
CHUNK = 2**24

pytestmark = pytest.mark.slow


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device_tool(request, tool):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return tool.using("--device", request.param)


@pytest.fixture
def source(tmp_path):
    path, header = tmp_path / "huge", header_for({"huge.weight": ("BF16", (ROWS, COLUMNS))})
    with path.open("wb") as file:
        file.write(header)
        for index, value in MARKS.items():
            file.seek(len(header) + 2 * index)
            file.write(Tensor.of("BF16", value).stored.tobytes())
    yield path
    path.unlink()


def nonzero_elements(process, dtype):
    """Of the stream's one tensor, by index."""
    entry = read_header(process.stdout)["huge.weight"]
    assert (entry["dtype"], entry["shape"]) == (dtype, [ROWS, COLUMNS])
    found, position, storage = {}, 0, Tensor.of(dtype, 0).stored.dtype
    while chunk := process.stdout.read(CHUNK):
        stored = np.frombuffer(chunk, storage)
        if np.count_nonzero(stored):
            indexes = np.flatnonzero(stored)
            found |= zip(position + indexes, Tensor(dtype, stored[indexes]).values(), strict=True)
        position += len(stored)
    assert (process.wait(), position) == (0, COUNT), process.stderr.read()
    return found


def test_convert(device_tool, source):
    with device_tool.start("convert", source, "--to=e5m2", "-o", "-") as process:
        assert nonzero_elements(process, "F8_E5M2") == MARKS


@pytest.mark.parametrize("scale", ["row", "tensor"])
def test_quantize_and_dequantize(device_tool, source, scale):
    options = ["--layout=native", "--scale", scale, "--scale-type=pow2"]
    with (
        device_tool.start("quantize", source, *options, "-o", "-") as first,
        device_tool.start("dequantize", stdin=first.stdout) as second,
    ):
        assert nonzero_elements(second, "BF16") == MARKS
        assert first.wait() == 0
