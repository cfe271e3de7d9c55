"""Prints the tables of docs/accuracy.md: what each format does to a real model.

Run it with the Python of the interop tests. $FP8CONV names the executable.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from llmcompressor import logger

from tests.interop import peers
from tests.interop.checkpoints import (
    projections,
    read_weights,
    total_error,
    trained_like,
    write_weights,
)
from tests.quality.calibrated import FORMATS as CALIBRATED_FORMATS
from tests.quality.calibrated import Table
from tests.quality.divergence import WINDOW_TOKENS, Judge, cut_windows, load
from tests.quality.sizes import print_sizes_table
from tests.quality.tables import print_heading, print_row
from tests.support.llama import Llama
from tests.support.model_folder import weight_file_bytes
from tests.support.tool import Tool, default_executable

CALIBRATED_ROWS = ["uncalibrated", "text", "own", "gptq"]
PLAIN, SEARCHED, RIVAL = "plain", "`--search`", "llm-compressor"
# fp8conv's options, and llm-compressor's scheme where it has the format.
FORMATS = {
    "--format e4m7": None,
    "--scale row": "FP8_DYNAMIC",
    "--scale tensor": "FP8_TENSOR",
    "--scale block": "FP8_BLOCK",
    "--scale group:128": "FP8_GROUP_128",
    "--scale group:64": "FP8_GROUP_64",
    "--format mxfp8": "MXFP8A16",
    "--format e5m2": None,
    "--format int8": None,
    "--format int4": None,
    "--format mxfp6": None,
    "--format e3m2": None,
    "--format nvfp4": "NVFP4A16",
    "--format mxfp4": "MXFP4A16",
}
ONE_LAYER_OF_8B = Llama(hidden=4096, intermediate=14336, layers=1, heads=32, kv_heads=8, vocab=128)


@dataclass(frozen=True)
class Conversion:
    method: str
    size_bytes: int
    weight_error: float
    restored: Path  # in f32, and gone once the next conversion is asked for


def conversions(tool: Tool, source: Path, options: str, scheme: str | None) -> Iterator[Conversion]:
    original = read_weights(source)
    for method in [PLAIN, SEARCHED] + [RIVAL] * bool(scheme):
        if scheme and method == RIVAL:
            quantized = peers.compress(source, tool.cwd / "quantized", scheme)
        else:
            search = ["--search"] * (method == SEARCHED)
            quantized = tool.quantize(source, *options.split(), *search, "--no-report")
        restored = tool.dequantize(quantized, "--to", "f32", "--no-report")
        error = total_error(read_weights(restored), original, projections(original))
        yield Conversion(method, weight_file_bytes(quantized), error, restored)
        shutil.rmtree(quantized)
        shutil.rmtree(restored)


def print_model_table(tool: Tool, model: Path, windows: torch.Tensor) -> None:
    print_heading("Recipe", "Scales", "MB", "Weight error", "Perplexity", "KL divergence")
    original = load(model)
    judge = Judge(original, windows)
    perplexity = judge.score(original).perplexity
    print_row("original", "", f"{weight_file_bytes(model) / 1e6:.1f}", 0, f"{perplexity:.2f}", 0)
    for options, scheme in FORMATS.items():
        if options == "--scale group:128":  # does not divide SmolLM2's rows of 576
            continue
        for result in conversions(tool, model, options, scheme):
            score = judge.score(load(result.restored))
            print_row(
                f"`{options}`" if result.method == PLAIN else "",
                result.method,
                f"{result.size_bytes / 1e6:.1f}",
                f"{result.weight_error:.5f}",
                f"{score.perplexity:.2f}",
                f"{score.divergence:.5f} ± {score.spread:.5f}",
            )


def print_calibrated_table(tool: Tool, model: Path, arguments: argparse.Namespace) -> None:
    table = Table(tool, model, arguments.tests, arguments.windows, arguments.formats)
    if "uncalibrated" in arguments.rows:
        table.add_uncalibrated()
    for tokens in arguments.tokens:
        if "text" in arguments.rows:
            table.add_calibrated(arguments.text, tokens)
        if "own" in arguments.rows:
            table.add_calibrated(None, tokens)
        if "gptq" in arguments.rows:
            table.add_gptq(arguments.text, tokens)


def print_generated_table(tool: Tool) -> None:
    source, shapes = tool.cwd / "generated", ONE_LAYER_OF_8B.shapes()
    source.mkdir()
    weights = {name: trained_like(*shapes[name], seed=seed) for seed, name in enumerate(shapes)}
    write_weights(source / "model.safetensors", weights, format="pt")
    (source / "config.json").write_text(json.dumps(ONE_LAYER_OF_8B.config()))

    print_heading("Recipe", PLAIN, SEARCHED, "Gain", RIVAL)
    for options, scheme in FORMATS.items():
        plain, searched, *rival = (
            result.weight_error for result in conversions(tool, source, options, scheme)
        )
        gain = f"{1 - searched / plain:.1%}"
        theirs = f"{rival[0]:.5f}" if rival else ""
        print_row(f"`{options}`", f"{plain:.5f}", f"{searched:.5f}", gain, theirs)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.quality", description=__doc__)
    tables = parser.add_subparsers(dest="table", required=True)
    real = tables.add_parser("model", help="size, weight error, perplexity and KL divergence")
    real.add_argument("text", type=Path, help="a UTF-8 text file")
    gains = tables.add_parser("calibrated", help="KL divergence with statistics, and GPTQ's")
    gains.add_argument("text", type=Path, help="the text to calibrate on")
    gains.add_argument("tests", type=Path, nargs="+", help="the texts to measure on")
    gains.add_argument("--tokens", type=int, nargs="+", default=[6144, 65536])
    gains.add_argument("--formats", nargs="+", default=CALIBRATED_FORMATS)
    gains.add_argument("--rows", nargs="+", choices=CALIBRATED_ROWS, default=CALIBRATED_ROWS)
    sizes = tables.add_parser("sizes", help="KL divergence of --target-size, and of a rule's mix")
    sizes.add_argument("statistics", type=Path, help="the model's, from fp8conv-calibrate")
    sizes.add_argument("tests", type=Path, nargs="+", help="the texts to measure on")
    for table, windows in (real, 12), (gains, 32), (sizes, 32):
        table.add_argument("--model", default=peers.SMOLLM, help="a Llama-like model or folder")
        table.add_argument(
            "--windows", type=int, default=windows, help=f"of {WINDOW_TOKENS} tokens"
        )
    tables.add_parser("generated", help="the search's gain on weights like the benchmark's")
    arguments = parser.parse_args()
    logger.remove()  # it logs to stdout, where the table goes

    with tempfile.TemporaryDirectory() as work:
        tool = Tool(default_executable(), Path(work))
        if arguments.table == "generated":
            print_generated_table(tool)
            return
        folder = Path(arguments.model)
        model = folder.resolve() if folder.is_dir() else peers.download(arguments.model)
        if arguments.table == "calibrated":
            print_calibrated_table(tool, model, arguments)
        elif arguments.table == "sizes":
            statistics = arguments.statistics.resolve()
            print_sizes_table(tool, model, statistics, arguments.tests, arguments.windows)
        else:
            print_model_table(tool, model, cut_windows(model, arguments.text, arguments.windows))


if __name__ == "__main__":
    main()
