"""Casts against ml_dtypes and PyTorch. NaNs are compared by class, since their bytes differ."""

import ml_dtypes
import numpy as np
import pytest
import torch

from tests.interop.checkpoints import read_weights, write_weights

# fp8conv's name for a type, and the name that ml_dtypes and PyTorch share.
NAMES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e4m3fnuz": "float8_e4m3fnuz",
    "e5m2fnuz": "float8_e5m2fnuz",
    "e3m2": "float6_e3m2fn",
    "e2m3": "float6_e2m3fn",
    "e2m1": "float4_e2m1fn",
}
FP8 = ["e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"]
HALVES = ["f16", "bf16"]
MODES = ["saturate", "nonfinite"]

pytestmark = pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered")


def largest(kind):
    return float(ml_dtypes.finfo(np.dtype(NAMES[kind])).max)


def every_value(kind):
    form = np.dtype(NAMES[kind])
    return np.arange(2 ** ml_dtypes.finfo(form).bits, dtype=f"u{form.itemsize}").view(form)


def boundaries(kind, form):
    """Each tie between two values, and the tie at which overflow starts, with both neighbours."""
    values = every_value(kind).astype(np.float64)
    ladder = np.unique(np.abs(values[np.isfinite(values)]))
    ladder = np.append(ladder, 2 * ladder[-1] - ladder[-2])
    ties = ((ladder[:-1] + ladder[1:]) / 2).astype(form)
    beside = [np.nextafter(ties, form(0)), ties, np.nextafter(ties, form(np.inf))]
    return np.concatenate([*beside, *(-side for side in beside)])


def to_torch(values):
    return torch.from_numpy(values.view(np.uint8).copy()).view(getattr(torch, values.dtype.name))


def convert(tool, values, target, *options):
    source = write_weights(tool.cwd / "in.safetensors", {"x": to_torch(values)})
    tool.run("convert", source, "--to", target, "-o", "out.safetensors", *options)
    result = read_weights(tool.cwd / "out.safetensors")["x"]
    assert result.dtype == getattr(torch, NAMES[target])
    return result.double().numpy()


def assert_identical(actual, expected, inputs):
    """Tells the two zeros apart."""
    same = (actual == expected) & (np.signbit(actual) == np.signbit(expected))
    wrong = np.flatnonzero(~(same | (np.isnan(actual) & np.isnan(expected))))
    assert not len(wrong), (
        f"{len(wrong)} differ: {float(inputs[wrong[0]])!r} gave {actual[wrong[0]]}, "
        f"not {expected[wrong[0]]}"
    )


def assert_libraries_agree(actual, values, target, mode):
    """Neither library saturates every format, so they are given clamped values for that."""
    if mode == "saturate":
        clamped = np.clip(values.astype(np.float32), -largest(target), largest(target))
        values = np.where(
            np.isinf(values) & (target not in FP8), values.astype(np.float32), clamped
        )
    assert_identical(actual, values.astype(NAMES[target]).astype(np.float64), values)
    # PyTorch began to saturate this one format in 2.13, so its overflows are no reference.
    judged = ~(np.abs(values.astype(np.float64)) > 464) | (target != "e4m3")
    theirs = to_torch(values).to(getattr(torch, NAMES[target])).double().numpy()
    assert_identical(actual[judged], theirs[judged], values[judged])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("target", FP8 + HALVES)
@pytest.mark.parametrize("source", FP8 + HALVES)
def test_every_value_narrowed(tool, source, target, mode):
    values = every_value(source)
    actual = convert(tool, values, target, "--overflow", mode)
    if source == target:
        assert_identical(actual, values.astype(np.float64), values)
    else:
        assert_libraries_agree(actual, values.astype(np.float32), target, mode)


@pytest.mark.parametrize("target", ["f32", "f64"])
@pytest.mark.parametrize("source", FP8 + HALVES)
def test_every_value_widened(tool, source, target):
    values = every_value(source)
    actual = convert(tool, values, target)
    assert_identical(actual, values.astype(np.float64), values)
    assert_identical(actual, to_torch(values).double().numpy(), values)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("target", FP8 + HALVES)
@pytest.mark.parametrize("form", [np.float32, np.float64])
def test_rounding_boundaries(tool, form, target, mode):
    """The libraries round f64 twice, so they get the f32 value on the same side of each tie."""
    actual = convert(tool, boundaries(target, form), target, "--overflow", mode)
    assert_libraries_agree(actual, boundaries(target, np.float32), target, mode)


@pytest.mark.parametrize("target", [*FP8, "e3m2", "e2m3", "e2m1"])
def test_quantized_codes_are_ml_dtypes(tool, target):
    """The format's maximum is among the values, so the scale is 1. Packing is low bits first."""
    values = np.concatenate([every_value("f16").astype(np.float32), boundaries(target, np.float32)])
    values = values[np.abs(values) <= largest(target)]
    source = write_weights(tool.cwd / "in.safetensors", {"x": to_torch(values)[None]})
    output = tool.quantize(source, "--format", target, "--layout", "native")

    expected = values.astype(NAMES[target])
    width = ml_dtypes.finfo(expected.dtype).bits
    bits = np.unpackbits(expected.view(np.uint8)[:, None], axis=1, count=width, bitorder="little")
    stored = read_weights(output)["x"].view(torch.uint8).numpy()[0]
    np.testing.assert_array_equal(stored, np.packbits(bits, bitorder="little"))
    restored = read_weights(tool.dequantize(output))["x"].double().numpy()[0]
    assert_identical(restored, expected.astype(np.float64), values)


@pytest.mark.parametrize("kind", ["bf16", "e4m3", "e4m3fnuz", "e5m2fnuz", "e5m2"])
def test_npy_saved_with_ml_dtypes_is_read(tool, kind):
    values = every_value(kind)
    np.save(tool.cwd / "in.npy", values)
    tool.run("convert", "in.npy", "--dtype", kind, "--to", "f64", "-o", "out.npy")
    assert_identical(np.load(tool.cwd / "out.npy"), values.astype(np.float64), values)
