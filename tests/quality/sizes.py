"""--target-size against the rule of thumb: NVFP4, with FP8 for the first and last layers."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from tests.quality.divergence import Judge, Score, cut_windows, load
from tests.quality.tables import print_heading, print_row
from tests.support.model_folder import weight_file_bytes
from tests.support.tool import Tool

SHARES_IN_FP8 = 0.25, 0.5, 0.75


def outer_layers(model: Path, share: float) -> list[int]:
    depth = json.loads((model / "config.json").read_text())["num_hidden_layers"]
    inwards = sorted(range(depth), key=lambda layer: min(layer, depth - 1 - layer))
    return inwards[: round(share * depth)]


def print_sizes_table(
    tool: Tool, model: Path, statistics: Path, test_texts: Sequence[Path], windows: int
) -> None:
    """Each cell is a KL divergence, and its share of the rule's. All rows round with statistics."""
    original = load(model)
    judges = [Judge(original, cut_windows(model, text, windows)) for text in test_texts]

    def measure(*options: object) -> tuple[int, list[Score]]:
        quantized = tool.quantize(model, *options, "--calibration", statistics, "--no-report")
        restored = tool.dequantize(quantized, "--to", "f32", "--no-report")
        size, loaded = weight_file_bytes(quantized), load(restored)
        scores = [judge.score(loaded) for judge in judges]
        shutil.rmtree(quantized)
        shutil.rmtree(restored)
        return size, scores

    def show(method: str, size: int, scores: Sequence[Score], by_rule: Sequence[Score]) -> None:
        cells = (
            f"{own.divergence:.5f} ± {own.spread:.5f} ({own.divergence / rule.divergence:.2f})"
            for own, rule in zip(scores, by_rule, strict=True)
        )
        print_row(f"{size / 1e6:.2f}", method, *cells)

    print_heading("MB", "Choice", *(text.name for text in test_texts))
    for share in SHARES_IN_FP8:
        layers = outer_layers(model, share)
        recipes = (f"--recipe=*.layers.{layer}.*=e4m3" for layer in layers)
        limit, by_rule = measure("--format=nvfp4", *recipes)
        show(f"FP8 for the outer {len(layers)} layers", limit, by_rule, by_rule)
        for engines in [], ["--for", "vllm"]:
            size, scores = measure(f"--target-size={limit}", *engines)
            assert size <= limit
            show(f"`{' '.join(['--target-size', *engines])}`", size, scores, by_rule)
