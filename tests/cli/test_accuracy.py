"""Round-trip error beside DeepSpeed's fp_quantizer, and stochastic rounding."""

import numpy as np
import pytest

from tests.support import oracle
from tests.support.casts import TYPE_NAMES
from tests.support.minifloat import BY_DTYPE, FORMATS
from tests.support.oracle import Recipe
from tests.support.safetensors_file import read_file
from tests.support.tensor import Tensor

CEILINGS = {
    "e4m3": 1.02 * 0.0263,
    "e5m2": 1.02 * 0.0524,
    "e4m7": 1.02 * 0.00141,
    "e3m2": 1.02 * 0.0525,
    "e2m1": 0.13,
}
NAME = "normal.weight"
DRAWS = 40_000


@pytest.fixture(scope="module")
def normal(module_tool):
    weight = Tensor.of("BF16", np.random.RandomState(0).standard_normal((1024, 1024)))
    return module_tool.write({NAME: weight}), weight.exact_values()


def round_trip(tool, source, *options):
    return read_file(tool.dequantize(tool.quantize(source, *options)))[NAME].exact_values()


@pytest.mark.parametrize("name", CEILINGS)
def test_error_of_a_round_trip(tool, normal, name):
    source, values = normal
    restored = round_trip(tool, source, "--format", name, "--scale", "group:512")
    assert oracle.error_between(values, restored)["rel_l2"] <= CEILINGS[name]


@pytest.mark.parametrize("name", FORMATS)
def test_stochastic_rounding_keeps_the_mean_magnitude(tool, normal, name):
    source, values = normal
    restored = round_trip(tool, source, "--format", name, "--scale=group:512", "--round=stochastic")
    assert np.abs(restored).mean() == pytest.approx(np.abs(values).mean(), rel=1e-3)


def check_draws(stored, below, above, fraction):
    """Each row must hold only its two neighbours, in proportion, within five sigma."""
    assert ((stored == below) | (stored == above)).all()
    sigma = np.sqrt(fraction * (1 - fraction) / DRAWS)
    assert (np.abs((stored == above).mean(axis=1, keepdims=True) - fraction) <= 5 * sigma).all()


def between_neighbours(ladder):
    """Rows at zero, in the subnormals, across a binade and under the maximum; in both signs."""
    rungs = np.array([0, 1, len(ladder) // 2 - 1, len(ladder) // 2, len(ladder) - 2])
    signs = np.array([1, -1, 1, -1, 1])[:, None]
    below, above = signs * ladder[rungs, None], signs * ladder[rungs + 1, None]
    fraction = np.array([1 / 64, 0.5, 0.75, 0, 0.25])[:, None]
    return np.repeat(below + fraction * (above - below), DRAWS, axis=1), (below, above, fraction)


@pytest.mark.parametrize("name", FORMATS)
def test_stochastic_quantize_draws_in_proportion(tool, name):
    form, recipe = FORMATS[name], Recipe("native", "tensor", name)
    values, expectation = between_neighbours(form.ladder[:-1])
    weight = Tensor.of("F32", np.vstack([values, np.full(DRAWS, form.maximum)]))
    output = tool.quantize(tool.write({NAME: weight}), *recipe.options, "--round=stochastic")
    stored = oracle.load(read_file(output), NAME, recipe, DRAWS).values()
    check_draws(stored[:-1], *expectation)
    assert (stored[-1] == form.maximum).all()


@pytest.mark.parametrize(
    ("source_type", "target"),
    [*(("F32", dtype) for dtype in (*BY_DTYPE, "F16", "BF16")), ("F64", "BF16"), ("F64", "F32")],
)
def test_stochastic_convert_draws_in_proportion(tool, source_type, target):
    if target in BY_DTYPE:
        ladder = BY_DTYPE[target].ladder[:-1]
    else:
        step = {"F16": 2.0**-10, "BF16": 2.0**-7, "F32": 2.0**-23}[target]
        ladder = np.concatenate([2 - step * np.arange(4, 0, -1), 2 + 2 * step * np.arange(4)])
    values, expectation = between_neighbours(ladder)
    source = tool.write({NAME: Tensor.of(source_type, values)})
    output = tool.convert(source, "--to", TYPE_NAMES[target], "--round=stochastic")
    check_draws(read_file(output)[NAME].exact_values(), *expectation)


def test_noise_depends_on_the_seed_and_the_name_and_nothing_else(tool):
    halfway = Tensor.of("F32", np.full((100, 400), 1.0625))

    def draw(names, *options):
        source = tool.write(dict.fromkeys(names, halfway))
        output = tool.convert(source, "-f", "--to=e4m3", "--round=stochastic", *options)
        return {name: tensor.values() > 1 for name, tensor in read_file(output).items()}

    first = draw("ab")
    assert (draw("cb", "--seed=0")["b"] == first["b"]).all()
    shifts = [np.roll(first["b"], shift) for shift in (1, 2, 8, 400)]
    for other in first["a"], draw("b", "--seed=1")["b"], draw("b", f"--seed={2**32}")["b"], *shifts:
        assert (other == first["b"]).mean() == pytest.approx(0.5, abs=0.015)
