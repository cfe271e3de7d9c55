"""Takes out of a load the costs that do not bear on its result."""

import functools
import gc
import os
import re
from collections.abc import Callable
from typing import Any

import torch
import tqdm  # type: ignore[import-untyped]
import transformers
from torch import Tensor, nn


def skip_init_on_meta() -> None:
    """Drawing random numbers for a tensor without data still goes through much Python."""
    reset = nn.Linear.reset_parameters

    def reset_parameters(self: nn.Linear) -> None:
        if not self.weight.is_meta:
            reset(self)

    nn.Linear.reset_parameters = reset_parameters


def in_float32(operation: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Most CPUs are many times slower in bfloat16. Mixed types still reach torch, and raise."""

    def widened(input: Tensor, weight: Tensor, bias: Any = None, *rest: Any, **more: Any) -> Tensor:
        tensors = [input, weight] if bias is None else [input, weight, bias]
        narrow = all(getattr(tensor, "dtype", None) == torch.bfloat16 for tensor in tensors)
        if not narrow:
            return operation(input, weight, bias, *rest, **more)
        bias = None if bias is None else bias.float()
        return operation(input.float(), weight.float(), bias, *rest, **more).bfloat16()

    return widened


def apply() -> None:
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # Else each load starts a pool of threads.
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    # compressed-tensors has no switch for its bars, and tqdm reads TQDM_DISABLE only on import.
    start = tqdm.tqdm.__init__
    tqdm.tqdm.__init__ = functools.wraps(start)(
        lambda *args, **options: start(*args, **options | {"disable": True})
    )
    skip_init_on_meta()
    for name in ("linear", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d"):
        setattr(nn.functional, name, in_float32(getattr(nn.functional, name)))
    # Each tensor's name becomes a pattern, which soon overflows the usual cache.
    vars(re)["_MAXCACHE"] = 50_000
    # A full collection walks all that torch and transformers have imported.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
