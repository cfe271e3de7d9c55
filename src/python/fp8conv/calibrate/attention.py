"""The largest keys and values, as a cache would hold them."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from fp8conv.calibrate.model import Weight


def _eager(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    return sys.modules[type(module).__module__].eager_attention_forward(module, *args, **kwargs)


@contextlib.contextmanager
def watching_attention(
    prefix: str, layer: nn.Module, weights: list[Weight]
) -> Iterator[dict[str, torch.Tensor]]:
    """Yields a dictionary that gains [key amax, value amax] by the checkpoint's module names."""
    stored = {weight.name: weight.sources[0].name for weight in weights}
    names: dict[nn.Module, str] = {}
    for name, module in layer.named_modules(prefix=prefix):
        children = [f"{name}.{child}.weight" for child in ("k_proj", *module._modules)]
        source = next((stored[child] for child in children if child in stored), None)
        # Latent attention caches neither the keys nor the values.
        if source and not hasattr(module, "kv_b_proj"):
            names[module] = source.rsplit(".", 2)[0]
    amaxes: dict[str, torch.Tensor] = {}

    def attend(
        inner: Any, module: Any, query: Any, key: Any, value: Any, *rest: Any, **kw: Any
    ) -> Any:
        if module in names:
            seen = torch.stack([t.detach().abs().max().float() for t in (key, value)])
            amaxes[names[module]] = torch.maximum(seen, amaxes.get(names[module], seen))
        return inner(module, query, key, value, *rest, **kw)

    # Models choose their masks by these two names, so a new name would change their results.
    before = {name: ALL_ATTENTION_FUNCTIONS.get(name) for name in ("sdpa", "eager")}
    for name, function in before.items():
        ALL_ATTENTION_FUNCTIONS[name] = functools.partial(attend, function or _eager)
    try:
        yield amaxes
    finally:
        for name, function in before.items():
            del ALL_ATTENTION_FUNCTIONS[name]
            if ALL_ATTENTION_FUNCTIONS.get(name) is not function:
                ALL_ATTENTION_FUNCTIONS[name] = function
