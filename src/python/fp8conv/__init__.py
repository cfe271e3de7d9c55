"""Quantizes model weights to FP8 and other small floats, and back. See docs/python.md."""

from fp8conv._arrays import Quantized, TwoLevelScales, dequantize_array, quantize_array
from fp8conv._commands import compare, convert, dequantize, inspect, quantize, swiglu, verify
from fp8conv._errors import (
    CheckFailedError,
    Error,
    FailedError,
    Fp8convWarning,
    Report,
    UsageError,
)
from fp8conv._locations import executable

__all__ = [
    "CheckFailedError",
    "Error",
    "FailedError",
    "Fp8convWarning",
    "Quantized",
    "Report",
    "TwoLevelScales",
    "UsageError",
    "compare",
    "convert",
    "dequantize",
    "dequantize_array",
    "executable",
    "inspect",
    "quantize",
    "quantize_array",
    "swiglu",
    "verify",
]
