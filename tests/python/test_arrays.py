"""NumPy arrays get the bytes that the command stores and restores."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fp8conv
from fp8conv import TwoLevelScales, dequantize_array, quantize_array
from tests.support.minifloat import FORMATS
from tests.support.safetensors_file import read_file

pytestmark = pytest.mark.usefixtures("python_library")

RECIPES = [
    *({"format": name} for name in (*FORMATS, "int8", "int4", "mxfp8", "mxfp6", "mxfp4", "nvfp4")),
    *({"scale": scale} for scale in ("tensor", "group:32", "block", "block:3x5")),
    {"format": "e2m1", "scale": "group:7", "scale_type": "f16"},
    {"scale_type": "pow2"},
    {"format": "nvfp4", "search": True},
    {"scale": "tensor", "search": True},
    {"round": "stochastic", "seed": 7},
]


def sample(shape, dtype=np.float32):
    return np.asarray(np.random.default_rng(0).standard_normal(shape), dtype)


def planes(quantized):
    codes, scales = quantized
    return [codes, *scales] if isinstance(scales, TwoLevelScales) else [codes, scales]


def contents(arrays):
    return [(array.shape, array.tobytes()) for array in arrays]


def assert_as_the_command(tool, values, recipe):
    np.save("x.npy", values)
    options = [
        f"--{k.replace('_', '-')}" + ("" if v is True else f"={v}") for k, v in recipe.items()
    ]
    options += ["--layout=native"] * (recipe.get("format") == "int4")
    stored = tool.quantize(tool.cwd / "x.npy", *options)
    tensors = read_file(stored)
    names = sorted(tensors, key=lambda name: ("scale" in name, "global" in name))
    quantized = quantize_array(values, **recipe)
    assert contents(planes(quantized)) == contents(tensors[name].stored for name in names)
    restored = np.load(tool.dequantize(stored, to="back.npy"))
    assert contents([dequantize_array(quantized)]) == contents([restored])


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: "-".join(map(str, recipe.values())))
@pytest.mark.parametrize(("shape", "dtype"), [((130, 160), "f2"), ((3, 5, 37), "f4")])
def test_every_recipe(tool, recipe, shape, dtype):
    assert_as_the_command(tool, sample(shape, dtype), recipe)


@pytest.mark.parametrize("format", ["e4m3", "nvfp4"])
@pytest.mark.parametrize(("shape", "dtype"), [((), "f4"), ((33,), "f4"), ((2, 32), "f8")])
def test_unusual_values(tool, format, shape, dtype):
    assert_as_the_command(tool, sample(shape, dtype), {"format": format})


def test_an_array_of_many_chunks(tool):
    recipe = {"format": "nvfp4", "threads": 3, "memory": "1M"}
    assert_as_the_command(tool, sample((700, 1024)), recipe)


@pytest.mark.parametrize(
    "view",
    [
        np.transpose,
        lambda x: x[::-2, 1::3],
        lambda x: x.astype(">f4"),
        lambda x: x[:1].repeat(2, 0),
    ],
)
def test_the_order_in_memory_does_not_matter(view):
    values = view(sample((48, 96)))
    values.flags.writeable = False
    plain = np.array(values.tolist(), np.float32)
    assert contents(quantize_array(values)) == contents(quantize_array(plain))


@pytest.mark.parametrize(
    "recipe",
    [{"format": name} for name in ("e5m2", "e3m2", "int8", "int4", "mxfp8", "mxfp4", "nvfp4")]
    + [{"format": "e4m3", "scale": scale} for scale in ("tensor", "group:16")],
)
def test_codes_and_scales_are_all_that_is_needed(recipe):
    quantized = quantize_array(sample((6, 64)), **recipe)
    codes, scales = quantized
    restored = dequantize_array(np.asfortranarray(codes), scales, **recipe)
    assert contents([restored]) == contents([dequantize_array(quantized)])


def test_a_shape_drops_the_padding():
    codes, scales = quantize_array(sample((2, 5)), "e2m1")
    padded = dequantize_array(codes, scales, "e2m1")
    exact = dequantize_array(codes, scales, "e2m1", shape=(2, 5), to=np.float64)
    assert (padded.shape, exact.dtype) == ((2, 6), np.float64)
    np.testing.assert_allclose(exact, padded[:, :5], rtol=1e-7)


def test_the_report_has_the_error():
    values = sample((8, 64))
    quantized = quantize_array(values, "mxfp4")
    error = np.linalg.norm(dequantize_array(quantized) - values) / np.linalg.norm(values)
    assert quantized.report["totals"]["rel_l2"] == pytest.approx(error, rel=1e-4)


def test_threads_may_quantize_at_once():
    arrays = [sample((64, 256)) * (i + 1) for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        together = [contents(q) for q in pool.map(quantize_array, arrays)]
    assert together == [contents(quantize_array(array)) for array in arrays]


def test_nonfinite_values_are_refused_unless_asked_for():
    values = np.array([[1, np.nan]], np.float32)
    with pytest.raises(fp8conv.FailedError, match="NaN"):
        quantize_array(values)
    with pytest.warns(fp8conv.Fp8convWarning, match="NaN"):
        quantize_array(values, nonfinite="saturate")


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.ones((2, 2), np.int32), {}, "must be floats"),
        (np.array([None]), {}, "type object"),
        (np.ones((0, 4)), {}, "empty"),
        (np.ones((1,) * 13), {}, "limit of 12"),
        (np.ones(4), {"format": "e4m4"}, "did you mean e4m3"),
        (np.ones(4), {"format": "mxfp4", "scale": "row"}, "fixes its own scales"),
        (np.ones(4), {"output": "x"}, "does not take --output"),
    ],
)
def test_wrong_values_are_refused(values, options, message):
    with pytest.raises(fp8conv.UsageError, match=message):
        quantize_array(values, **options)


def test_planes_that_do_not_belong_together_are_refused():
    codes, scales = quantize_array(sample((32, 32)))
    packed, both = quantize_array(sample((32, 32)), "nvfp4")
    for arguments, options, message in [
        ((codes, scales.T, "e4m3"), {}, "scales must be f32"),
        ((codes, scales[:8], "e4m3"), {}, "scales must be f32"),
        ((codes, scales, "e4m3"), {"shape": (32, 64)}, "codes must be"),
        ((codes, scales, "e4m3"), {"to": "e4m3"}, "must be f64"),
        ((codes, (scales, both.global_scale), "e4m3"), {}, "has no global scale"),
        ((codes.view(np.uint8), scales), {}, "give format"),
        ((packed, both.block_scales, "nvfp4"), {}, "needs its global scale"),
        ((packed, both, "mxfp4"), {}, "scales must be u8"),
        ((codes,), {}, "needs the scales"),
    ]:
        with pytest.raises(fp8conv.UsageError, match=message):
            dequantize_array(*arguments, **options)
