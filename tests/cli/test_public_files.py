"""Files that other projects wrote, from ../shared/public_files where that exists."""

import io

import numpy as np
import pytest

from tests.support import oracle
from tests.support.safetensors_file import from_bytes, read_file
from tests.support.tensor import assert_same_tensors
from tests.support.tool import FAILED, ROOT, assert_mentions

FOLDER = ROOT.parent / "shared" / "public_files"
VALUES = {
    "numpy_win64python2.npy": {"tensor": [1, 1]},
    "npyio_float32_2x3_forder.npy": {"tensor": [[0, 2, 4], [1, 3, 5]]},
    "npyio_float32_scalar.npy": {"tensor": 42},
    "npyio_nans_inf.npy": {"tensor": [np.nan, -np.inf, 0, np.inf]},
    "ndarray-npy_f64_big_endian_fortran.npy": {"tensor": np.arange(24).reshape(2, 3, 4)},
    "npyio_float64_forder.npz": {"arr1": np.arange(6)[:, None], "arr0": [[0, 2, 4], [1, 3, 5]]},
    "npyz_compressed.npz": {"ints": [1, 2, 3, 4], "floats": [[1], [2]]},
    "candle_test.npz": {"x": np.arange(10), "x_plus_one": np.arange(1, 11)},
}
REFUSALS = {
    "numpy_py3-objarr.npy": ["object", "pickle"],
    "numpy_py2-objarr.npz": ["object", "pickle"],
}
PYTORCH_SHAPES = {
    "burn_bfloat16.pt": {"tensor": (3,)},
    "burn_simple_legacy.pt": {"weight": (2, 3), "bias": (2,), "running_mean": (2,)},
}
MATRICES = {
    "safetensors-cpp_model.safetensors": [(8, 8), (16, 16)],
    "burn_multi_layer.safetensors": [(16, 256)],
}

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="../shared/public_files is absent")


@pytest.mark.parametrize("name", VALUES)
def test_stated_values(tool, name):
    content = (FOLDER / name).read_bytes()
    tensors = read_file(tool.convert(FOLDER / name))
    assert_same_tensors(
        from_bytes(tool.pipe(content, "convert", "--container=safetensors")), tensors
    )
    rewritten = np.load(io.BytesIO(tool.pipe(content, "convert", "--container=npz")))
    assert tensors.keys() == VALUES[name].keys()
    for key, values in VALUES[name].items():
        for array in tensors[key].stored, rewritten[key]:
            assert array.shape == np.shape(values)
            np.testing.assert_array_equal(array, values)


@pytest.mark.parametrize("name", REFUSALS)
def test_pickles_are_named_with_the_way_out(tool, name):
    assert_mentions(tool.refuse("inspect", FOLDER / name), name, *REFUSALS[name])
    piped = tool.pipe((FOLDER / name).read_bytes(), "convert", status=FAILED)
    assert_mentions(piped.decode(), *REFUSALS[name])


@pytest.mark.parametrize("name", PYTORCH_SHAPES)
def test_pytorch_files(tool, name):
    tensors = read_file(tool.convert(FOLDER / name))
    assert {key: tensor.shape for key, tensor in tensors.items()} == PYTORCH_SHAPES[name]
    assert_same_tensors(from_bytes(tool.pipe((FOLDER / name).read_bytes(), "convert")), tensors)


@pytest.mark.parametrize("name", MATRICES)
def test_only_the_matrices_are_quantized(tool, name):
    tensors = read_file(FOLDER / name)
    matrices = [key for key, tensor in tensors.items() if tensor.shape in MATRICES[name]]
    restored = read_file(tool.dequantize(tool.quantize(FOLDER / name)))
    assert_same_tensors(restored, oracle.round_trip(tensors, matrices, oracle.Recipe()))


def test_integers_stay_as_they_are(tool):
    source = FOLDER / "candle_jfk-codes.safetensors"
    assert_same_tensors(read_file(tool.convert(source)), read_file(source))
    assert_same_tensors(read_file(tool.quantize(source)), read_file(source))
