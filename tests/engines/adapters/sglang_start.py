"""The steps of SGLang's start-up, from a folder to models with their weights loaded.

They set up much that is global, so a process can take them only once.
"""

# mypy: disable-error-code="import-not-found"

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from sglang.srt.configs import model_execution as execution
from sglang.srt.configs.device_config import DeviceConfig
from sglang.srt.configs.load_config import LoadConfig
from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.distributed import parallel_state
from sglang.srt.eplb import expert_location
from sglang.srt.layers.dp_attention import initialize_dp_attention
from sglang.srt.layers.moe.utils import initialize_moe_config
from sglang.srt.layers.quantization.fp4_utils import initialize_fp4_gemm_config
from sglang.srt.layers.quantization.fp8_utils import initialize_fp8_gemm_config
from sglang.srt.model_loader.loader import DefaultModelLoader
from sglang.srt.model_loader.utils import set_default_torch_dtype
from sglang.srt.runtime_context import SpawnRanks, install_model_execution_configs, publish
from sglang.srt.server_args import ServerArgs
from sglang.srt.speculative.pp_draft_embedding import resolve_draft_embed_and_head
from torch.testing._internal.distributed.fake_pg import FakeStore

from .sglang_h100 import OnCpu

CPU = torch.device("cpu")


@dataclass
class Built:
    """The served model or its draft, with no weights yet."""

    prefix: str
    model: Any
    config: Any
    loader: Any

    def load_weights(self) -> None:
        weights = self.loader._get_all_weights(self.config, self.model)
        self.loader.load_weights_only(self.model, weights, CPU)

    def prepare_for_kernels(self) -> None:
        self.loader.postprocess_weights(self.model, CPU)

    def share_embeddings(self, served: "Built") -> None:
        shared = resolve_draft_embed_and_head(
            target_model=served.model,
            draft_model=self.model,
            model_path=served.config.model_path,
            revision=None,
            load_config=served.loader.load_config,
        )
        self.model.set_embed_and_head(*shared)


def has_draft(folder: Path) -> bool:
    """Whether the tensors hold an MTP layer; many configs announce one that was left out."""
    config = json.loads((folder / "config.json").read_text())
    text = config.get("text_config") or config
    marks = ["mtp.", "mtp_"]
    if text.get("num_nextn_predict_layers"):
        marks.append(f".layers.{text['num_hidden_layers']}.")
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            names = file.keys()
        if any(mark in name for name in names for mark in marks):
            return True
    return False


def join_world_of_one(args: Any) -> None:
    """With PyTorch's fake backend, which opens no socket."""
    distributed = torch.distributed
    distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    distributed.new_group = lambda *args, **kwargs: distributed.group.WORLD
    parallel_state.init_distributed_environment(1, 0, local_rank=0, backend="fake")
    parallel_state.initialize_model_parallel()
    initialize_dp_attention(args)


def configure(folder: Path, options: dict[str, Any]) -> dict[Any, Any]:
    """The config of the served model, and of its draft if it has one."""
    draft = has_draft(folder)
    if draft:
        options = options | {
            "speculative_algorithm": "EAGLE",
            "speculative_draft_model_path": str(folder),
            "speculative_num_steps": 1,
            "speculative_eagle_topk": 1,
            "speculative_num_draft_tokens": 2,
        }
    args = ServerArgs(model_path=str(folder), model_impl="sglang", **options)
    publish(args, role="scheduler", ranks=SpawnRanks(world_rank=0, gpu_id=0))
    configs = {execution.ModelRole.TARGET: ModelConfig.from_server_args(args)}
    if draft:
        configs[execution.ModelRole.DRAFT] = ModelConfig.from_server_args(args, is_draft_model=True)
    initialize_moe_config()
    initialize_fp8_gemm_config()
    initialize_fp4_gemm_config()
    join_world_of_one(args)
    install_model_execution_configs(execution.resolve_model_execution_configs(configs))
    return configs


def build(folder: Path, **options: Any) -> Iterator[Built]:
    """Each model, within the settings that apply to it. `options` are the server's."""
    with OnCpu(), torch.no_grad():
        for role, config in configure(folder, options).items():
            draft = role is execution.ModelRole.DRAFT
            with execution.model_role_scope(role), set_default_torch_dtype(config.dtype):
                if not draft:
                    expert_location.set_global_expert_location_metadata(
                        expert_location.compute_initial_expert_location_metadata(
                            model_config=config, moe_ep_rank=0
                        )
                    )
                loader = DefaultModelLoader(LoadConfig())
                model = loader.construct_model(
                    model_config=config, device_config=DeviceConfig("cpu")
                )
                yield Built("draft." if draft else "", model, config, loader)
