"""--keep-above decides alike on every code path."""

import math

import numpy as np
import pytest

from tests.support import oracle
from tests.support.llama import random_tensors
from tests.support.safetensors_file import read_file
from tests.support.tool import by_name, read_report

NAME = "layer.weight"
PATHS = [
    ("scalar", "--threads 1"),
    ("portable", "--threads 3 --memory 768K"),
    ("", "--threads 2"),
]


@pytest.mark.parametrize(("cpu", "options"), PATHS)
def test_a_borderline_is_decided_by_the_exact_error(tool, cpu, options):
    tool = tool.using(*options.split(), FP8CONV_CPU=cpu)
    if "this_machine" in tool.attempt("inspect", "missing").stderr:
        pytest.skip(f"this build has no {cpu} kernels")
    tensors = random_tensors({NAME: (300, 1000)})
    source = tool.write(tensors)
    stored = read_file(tool.quantize(source))
    original = tensors[NAME].values().astype(np.float64).ravel()
    restored = oracle.decode(stored[NAME], stored[f"{NAME}_scale"], "row").ravel()
    exact = math.sqrt(math.fsum((original - restored) ** 2) / math.fsum(original**2))
    for factor, action in (1 - 1e-11, "copied"), (1 + 1e-11, "quantized"):
        output = tool.quantize(source, "--keep-above", exact * factor, "-f")
        assert by_name(read_report(output))[NAME]["action"] == action
