"""Builds and fills vLLM's models as its GPU worker does, up to the repacking for kernels."""

import gc
import json
import tempfile
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any
from unittest.mock import patch

from . import vllm_h100  # noqa: F401

# isort: split
import torch
from safetensors import safe_open
from vllm import distributed
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.models import registry
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.worker.gpu.spec_decode.eagle import utils as drafting

from .decoding import poison

# A fresh interpreter for each architecture would take most of a minute, and lack our platform.
registry._run_in_subprocess = lambda inspect: inspect()
registry._LazyRegisteredModel._get_module_hash = lambda self: None  # No cache in the home folder.

# Some models add to their class's table of fused layers while they are built, which would let one
# load see what a fresh process does not. Each table is kept here beside its first contents.
_fusion_tables: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}
_loads = count()
_import_class = registry._LazyRegisteredModel.load_model_cls


def _import_class_and_note_tables(entry: Any) -> Any:
    model_class = _import_class(entry)
    pending = [torch.nn.Module, *model_class.__mro__[:-1]]
    seen = set()
    while pending:
        if (current := pending.pop()) in seen:
            continue
        seen.add(current)
        if issubclass(current, torch.nn.Module):
            pending += current.__subclasses__()
        if isinstance(table := vars(current).get("packed_modules_mapping"), dict):
            _fusion_tables.setdefault(id(table), (table, dict(table)))
    return model_class


registry._LazyRegisteredModel.load_model_cls = _import_class_and_note_tables


def _forget_earlier_loads() -> None:
    for table, first in _fusion_tables.values():
        table.clear()
        table.update(first)
    # Models are full of cycles, and Python's own full collections are too rare for their size.
    if next(_loads) % 32 == 31:
        gc.collect()


def is_registered(architecture: str) -> bool:
    return architecture in registry.ModelRegistry.models


def stored_names(folder: Path) -> list[str]:
    names: list[str] = []
    for path in sorted(folder.glob("*.safetensors")):
        with safe_open(path, "pt") as file:
            names += file.keys()
    return names


def _has_draft(folder: Path) -> bool:
    config = json.loads((folder / "config.json").read_text())
    layers = config.get("text_config", config).get("num_hidden_layers")
    return any(
        name.startswith(("mtp.", f"model.layers.{layers}.")) for name in stored_names(folder)
    )


def _engine_config(folder: Path) -> Any:
    draft = {"method": "mtp", "num_speculative_tokens": 1} if _has_draft(folder) else None
    return EngineArgs(
        model=str(folder),
        dtype="bfloat16",
        max_model_len=128,
        max_num_batched_tokens=128,
        max_num_seqs=1,
        skip_tokenizer_init=True,
        enforce_eager=True,
        distributed_executor_backend="uni",
        use_tqdm_on_load=False,
        speculative_config=draft,
    ).create_engine_config()


@cache
def _rendezvous() -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory()
    distributed.init_distributed_environment(1, 0, f"file://{folder.name}/store", 0, "gloo")
    return folder


def _join_groups(config: Any) -> None:
    """Groups are slow to make, and those of a model with experts include all the others."""
    _rendezvous()
    if config.model_config.is_moe and distributed.parallel_state._EP is None:
        distributed.destroy_model_parallel()
    if not distributed.model_parallel_is_initialized():
        distributed.ensure_model_parallel_initialized(1, 1)


def models(folder: Path, fill: bool = True) -> dict[str, Any]:
    """The model under "", and under "draft." the one for speculative decoding, if it has one."""

    def get_model(*, vllm_config: Any, model_config: Any, **_: Any) -> Any:
        loader = get_model_loader(vllm_config.load_config)
        model = loader.create_model(vllm_config=vllm_config, model_config=model_config)
        if fill:
            for parameter in model.parameters():
                poison(parameter)
            loader.load_weights(model, model_config)
        return model

    _forget_earlier_loads()
    config = _engine_config(folder)
    with set_current_vllm_config(config), set_default_torch_dtype(torch.bfloat16), torch.no_grad():
        _join_groups(config)
        built = {"": get_model(vllm_config=config, model_config=config.model_config)}
        if config.speculative_config:
            with patch.object(drafting, "get_model", get_model):
                built["draft."] = drafting.load_eagle_model(built[""], config)
    return built
