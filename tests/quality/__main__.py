"""Prints the tables of docs/accuracy.md: what each format does to a real model.

Run it with the Python of the interop tests. $FP8CONV names the executable.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from llmcompressor import logger

from tests.interop import peers
from tests.interop.checkpoints import (
    projections,
    read_weights,
    total_error,
    trained_like,
    write_weights,
)
from tests.support.llama import Llama
from tests.support.tool import Tool, default_executable

WINDOW_TOKENS = 512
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


def size_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.glob("*.safetensors"))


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
        yield Conversion(method, size_bytes(quantized), error, restored)
        shutil.rmtree(quantized)
        shutil.rmtree(restored)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))


def cut_windows(model: Path, text: Path, count: int) -> torch.Tensor:
    """Evenly spaced through the text, clear of the matter at its two ends."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokens = tokenizer(" ".join(text.read_text(encoding="utf-8").split()), verbose=False).input_ids
    spacing = len(tokens) // (count + 1)
    if spacing < WINDOW_TOKENS:
        sys.exit(f"{text} is too short for {count} windows of {WINDOW_TOKENS} tokens")
    return torch.tensor([tokens[n * spacing :][:WINDOW_TOKENS] for n in range(1, count + 1)])


def predict(folder: Path, windows: torch.Tensor) -> Iterator[torch.Tensor]:
    """For each window, the log-probabilities of what follows each token but the last."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.requires_grad_(False)
    for window in windows:
        yield model(window[None, :-1], use_cache=False).logits[0].log_softmax(-1)


def judge(
    predictions: Iterator[torch.Tensor], reference: list[torch.Tensor], windows: torch.Tensor
) -> tuple[str, str]:
    """Perplexity, and the mean KL divergence per token with its standard error over the windows."""
    losses, divergences = [], []
    for predicted, wanted, window in zip(predictions, reference, windows, strict=True):
        losses.append(torch.nn.functional.nll_loss(predicted, window[1:]))
        divergences.append((wanted.exp() * (wanted - predicted)).sum(-1).mean())
    perplexity, divergence = torch.stack(losses).mean().exp(), torch.stack(divergences)
    spread = divergence.std() / len(windows) ** 0.5
    return f"{perplexity:.2f}", f"{divergence.mean():.5f} ± {spread:.5f}"


def print_model_table(tool: Tool, model: Path, windows: torch.Tensor) -> None:
    print_heading("Recipe", "Scales", "MB", "Weight error", "Perplexity", "KL divergence")
    reference = list(predict(model, windows))
    perplexity, _ = judge(iter(reference), reference, windows)
    print_row("original", "", f"{size_bytes(model) / 1e6:.1f}", 0, perplexity, 0)
    for options, scheme in FORMATS.items():
        if options == "--scale group:128":  # does not divide SmolLM2's rows of 576
            continue
        for result in conversions(tool, model, options, scheme):
            print_row(
                f"`{options}`" if result.method == PLAIN else "",
                result.method,
                f"{result.size_bytes / 1e6:.1f}",
                f"{result.weight_error:.5f}",
                *judge(predict(result.restored, windows), reference, windows),
            )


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
    real.add_argument("--model", default=peers.SMOLLM, help="a Llama-like model's name or folder")
    real.add_argument("--windows", type=int, default=12, help=f"of {WINDOW_TOKENS} tokens each")
    tables.add_parser("generated", help="the search's gain on weights like the benchmark's")
    arguments = parser.parse_args()
    logger.remove()  # it logs to stdout, where the table goes

    with tempfile.TemporaryDirectory() as work:
        tool = Tool(default_executable(), Path(work))
        if arguments.table == "generated":
            print_generated_table(tool)
        else:
            folder = Path(arguments.model)
            model = folder.resolve() if folder.is_dir() else peers.download(arguments.model)
            print_model_table(tool, model, cut_windows(model, arguments.text, arguments.windows))


if __name__ == "__main__":
    main()
