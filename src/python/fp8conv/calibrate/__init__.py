"""Measures what a model's layers read, for `fp8conv quantize --calibration`.

PyTorch and transformers are imported by the first call, not by this module.
"""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fp8conv.calibrate.errors import CalibrationError, CalibrationWarning
from fp8conv.calibrate.output import StatisticsFile
from fp8conv.calibrate.progress import Progress

if TYPE_CHECKING:
    import torch

__all__ = ["CalibrationError", "CalibrationWarning", "Summary", "calibrate"]


@dataclass(frozen=True)
class Summary:
    output: Path
    layers: int
    device: str
    source: str
    windows: torch.Tensor  # the token ids that were used, [count, length]


def calibrate(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    text: str | os.PathLike[str] | None = None,
    windows: torch.Tensor | Sequence[Sequence[int]] | None = None,
    tokens: int | None = None,
    window: int | None = None,
    device: str = "auto",
    seed: int = 0,
    force: bool = False,
    trust_remote_code: bool = False,
    progress: bool = False,
) -> Summary:
    """Writes the statistics of `model`, a folder or a Hub id, to `output`.

    The tokens come from the file `text`, or are the ready token ids `windows` (rows of one length,
    used as they are), or else are sampled from the model. The rest are the command's options.
    """
    if windows is not None and (text, tokens, window) != (None, None, None):
        raise ValueError("ready windows go with none of text, tokens and window")
    if any(count is not None and count < 1 for count in (tokens, window)):
        raise ValueError("tokens and window must be positive")
    for package in ("torch", "transformers"):
        if importlib.util.find_spec(package) is None:
            raise CalibrationError(f"{package} is missing: pip install 'fp8conv[calibrate]'")
    text_path = None if text is None else Path(text)
    if text_path and (not text_path.exists() or text_path.is_dir()):
        raise CalibrationError(f"{text_path}: no such file")

    with StatisticsFile(Path(output), force) as file, Progress(progress) as meter:
        meter.start("starting", 1)
        from fp8conv.calibrate import layerwise, samples
        from fp8conv.calibrate.checkpoint import Checkpoint
        from fp8conv.calibrate.device import choose_device, repeatable
        from fp8conv.calibrate.model import Model

        chosen = choose_device(device)
        with Checkpoint(os.fspath(model), chosen) as checkpoint, repeatable(chosen):
            file.spare([*checkpoint.folder.iterdir(), *([text_path] if text_path else [])])
            network = Model(checkpoint, trust_remote_code)
            if windows is not None:
                source, ids = "token windows", samples.given(network, windows)
            elif text_path:
                source, ids = "text", samples.from_text(network, text_path, tokens, window)
            else:
                source, ids = "own samples", samples.own(network, tokens, window, seed, meter)
            layerwise.measure(network, ids, seed, file, meter)
        file.publish(ids.numel(), source)
    return Summary(file.path, len(file.layers), str(chosen), source, ids)
