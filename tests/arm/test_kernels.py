"""A short form of the C tests on aarch64, and the proof that its kernels are vectorised."""

import pytest

from tests.arm.emulator import BUILD, emulate, instructions_by_row

# A program, its glob of cases, and what divides their counts of samples.
SHORT_RUNS = [
    ("codecs", "f*", 1),
    ("numerics", "codes*", 10),
    ("numerics", "scales*", 10),
    ("short_cuts", "every_code*", 1),
    ("short_cuts", "every_number*", 1),
    *(("equal", cases, 20) for cases in ("cast", "*quantize", "given_scales", "search*")),
    *(("equal", cases, 20) for cases in ("stochastic", "swiglu", "calibrated", "merge", "scan")),
    ("equal", "compare", 20),
]
# With vectorising turned off, no row gains this much.
LEAST_GAIN = 2.5


def assert_passed(tap):
    assert "\nok 1 " in tap
    assert "SKIP" not in tap


def test_every_kernel_needs_far_fewer_instructions_than_scalar(tmp_path):
    scalar, neon = (instructions_by_row(name, tmp_path / "log") for name in ("scalar", "portable"))
    gains = {row: scalar[row] / neon[row] for row in scalar}
    assert gains
    assert {row: gain for row, gain in gains.items() if gain < LEAST_GAIN} == {}


@pytest.mark.parametrize(("program", "cases", "divisor"), SHORT_RUNS)
def test_kernels(program, cases, divisor):
    assert_passed(emulate(BUILD / f"tests/kernels/test_{program}", "neon", cases, divisor))


@pytest.mark.parametrize("program", ["base_test_base", "command_test_job"])
def test_the_hosts_float_modes_and_the_library(program):
    assert_passed(emulate(BUILD / "tests/unit" / program))
