"""What calibration gains, through the real tools and beside llm-compressor's GPTQ."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from fp8conv.calibrate import calibrate
from fp8conv.calibrate.text import read_windows
from tests.quality.divergence import WINDOW_TOKENS, Judge, Score, cut_windows, load
from tests.quality.tables import print_heading, print_row
from tests.support.tool import Tool

FORMATS = "nvfp4", "e4m3", "mxfp4", "int4", "int8"


class Table:
    """Each cell is a KL divergence, and its share of plain rounding's."""

    def __init__(
        self,
        tool: Tool,
        model: Path,
        test_texts: Sequence[Path],
        windows: int,
        formats: Sequence[str] = FORMATS,
    ) -> None:
        self.tool, self.model, self.formats = tool, model, formats
        original = load(model)
        self.judges = [Judge(original, cut_windows(model, text, windows)) for text in test_texts]
        self.plain: dict[str, list[Score]] = {}
        print_heading("Format", "Method", *(text.name for text in test_texts))

    def _score(self, model: Any) -> list[Score]:
        return [judge.score(model) for judge in self.judges]

    def _score_options(self, *options: object) -> list[Score]:
        quantized = self.tool.quantize(self.model, *options, "--no-report")
        restored = self.tool.dequantize(quantized, "--to", "f32", "--no-report")
        scores = self._score(load(restored))
        shutil.rmtree(quantized)
        shutil.rmtree(restored)
        return scores

    def _print(self, form: str, method: str, scores: Sequence[Score]) -> None:
        if form not in self.plain:
            self.plain[form] = self._score_options("--format", form)
        cells = (
            f"{own.divergence:.5f} ± {own.spread:.5f} ({own.divergence / plain.divergence:.2f})"
            for own, plain in zip(scores, self.plain[form], strict=True)
        )
        print_row(form, method, *cells)

    def add_uncalibrated(self) -> None:
        for form in self.formats:
            self.plain[form] = self._score_options("--format", form)
            self._print(form, "plain", self.plain[form])
            self._print(form, "`--search`", self._score_options("--format", form, "--search"))

    def add_calibrated(self, text: Path | None, tokens: int | None) -> None:
        statistics = self.tool.cwd / "statistics.safetensors"
        summary = calibrate(self.model, statistics, text=text, tokens=tokens, force=True)
        for form in self.formats:
            scores = self._score_options("--format", form, "--calibration", statistics)
            self._print(form, f"{summary.windows.numel():,} tokens of {summary.source}", scores)

    def add_gptq(self, text: Path, tokens: int) -> None:
        """Every observer, then every damping for the best. The test texts choose, in its favour."""
        from tests.quality.gptq import DAMPINGS, OBSERVERS, gptq

        tokenizer = transformers.AutoTokenizer.from_pretrained(self.model)
        windows = torch.tensor(
            read_windows(text, tokenizer, tokens // WINDOW_TOKENS, WINDOW_TOKENS)
        )

        def attempt(form: str, observer: str, damping: float) -> float:
            scores = self._score(gptq(self.model, windows, torch.float32, form, observer, damping))
            self._print(form, f"GPTQ, {tokens:,} tokens, {observer}, damping {damping}", scores)
            return sum(score.divergence for score in scores)

        usual = 0.1
        for form in filter(OBSERVERS.__contains__, self.formats):
            _, best = min((attempt(form, name, usual), name) for name in OBSERVERS[form])
            for damping in DAMPINGS:
                if damping != usual:
                    attempt(form, best, damping)
