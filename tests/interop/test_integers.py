"""INT8 and INT4 as fp8conv writes them, held to the weights that transformers arrives at."""

import pytest
import torch

from tests.interop.loading import assert_loads_as_dequantized, changed_weights, load
from tests.interop.recipes import FP4_ERROR


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        "--format int8",
        "--format int8 --scale tensor",
        "--format int4",
        "--format int4 --scale group:32 --search",
        "--format int4 --scale row --search",
        "--format int8 --recipe *.mlp.*=int4",
    ],
)
def test_transformers_holds_what_dequantize_gives(tool, tiny, options, dtype):
    source = tiny("llama", dtype)
    loaded = assert_loads_as_dequantized(tool, tool.quantize(source, *options.split()))
    assert len(changed_weights(loaded, load(source).state_dict(), 1.25 * FP4_ERROR)) == 7
