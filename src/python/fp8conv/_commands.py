"""A function for each command. Each runs the executable, and returns its report."""

from collections.abc import Iterable, Mapping

from fp8conv._errors import Report, UsageError, conclude
from fp8conv._locations import executable
from fp8conv._options import AnyPath, as_arguments, each, spell
from fp8conv._process import run_to_end

Inputs = AnyPath | Iterable[AnyPath]


def _run(command: str, inputs: Inputs, options: Mapping[str, object]) -> Report:
    paths = [spell(path) for path in each(inputs)]
    if not paths:
        raise UsageError(f"{command} needs an input, and the list is empty")
    words = [command, "--json", "--quiet", *as_arguments(options), "--", *paths]
    return conclude(*run_to_end([executable(), *words]))


def quantize(inputs: Inputs, output: AnyPath | None = None, **options: object) -> Report:
    """Quantizes a file or a model folder, or several, to scaled small floats."""
    return _run("quantize", inputs, {"output": output, **options})


def dequantize(inputs: Inputs, output: AnyPath | None = None, **options: object) -> Report:
    """Restores wide floats. The layout is detected."""
    return _run("dequantize", inputs, {"output": output, **options})


def convert(inputs: Inputs, output: AnyPath | None = None, **options: object) -> Report:
    """Casts without scales, or only changes the container."""
    return _run("convert", inputs, {"output": output, **options})


def swiglu(input: AnyPath, output: AnyPath | None = None, **options: object) -> Report:
    """Computes silu(gate) * up, and quantizes it if given a format."""
    return _run("swiglu", input, {"output": output, **options})


def inspect(input: AnyPath, **options: object) -> Report:
    """Lists tensors, types, layout and sizes, from headers only."""
    return _run("inspect", input, options)


def verify(inputs: Inputs, **options: object) -> Report:
    """Raises CheckFailedError unless the checkpoint is sound, whoever wrote it."""
    return _run("verify", inputs, options)


def compare(original: AnyPath, other: AnyPath, **options: object) -> Report:
    """Measures the error of `other` against `original`, dequantizing either."""
    return _run("compare", [original, other], options)
