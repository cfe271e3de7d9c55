"""How far a model's predictions of a text are from the original's."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

WINDOW_TOKENS = 512
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def cut_windows(model: Path, text: Path, count: int) -> torch.Tensor:
    """Evenly spaced through the text, clear of the matter at its two ends."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    tokens = tokenizer(" ".join(text.read_text(encoding="utf-8").split()), verbose=False).input_ids
    spacing = len(tokens) // (count + 1)
    if spacing < WINDOW_TOKENS:
        sys.exit(f"{text} is too short for {count} windows of {WINDOW_TOKENS} tokens")
    return torch.tensor([tokens[n * spacing :][:WINDOW_TOKENS] for n in range(1, count + 1)])


def load(folder: Path) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).to(DEVICE)


@dataclass(frozen=True)
class Score:
    perplexity: float
    divergence: float  # KL, in nats per token
    spread: float  # its standard error over the windows


class Judge:
    def __init__(self, original: Any, windows: torch.Tensor) -> None:
        self.windows = windows.to(DEVICE)
        self.reference = list(self._predict(original))

    def _predict(self, model: Any) -> Iterator[torch.Tensor]:
        """For each window, the log-probabilities of what follows each token but the last."""
        at_once = 8 if DEVICE == "cuda" else 1
        for some in self.windows.split(at_once):
            with torch.no_grad():
                logits = model(some[:, :-1], use_cache=False).logits
            yield from logits.log_softmax(-1)

    def score(self, model: Any) -> Score:
        losses, divergences = [], []
        for found, wanted, window in zip(
            self._predict(model), self.reference, self.windows, strict=True
        ):
            losses.append(torch.nn.functional.nll_loss(found, window[1:]))
            divergences.append((wanted.exp() * (wanted - found)).sum(-1).mean())
        divergence = torch.stack(divergences)
        return Score(
            float(torch.stack(losses).mean().exp()),
            float(divergence.mean()),
            float(divergence.std()) / len(divergences) ** 0.5,
        )
