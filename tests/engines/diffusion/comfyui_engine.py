"""Loads files as ComfyUI's nodes for diffusion models and text encoders do."""

import importlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import diffusers
import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor

from tests.engines.diffusion.comfyui_start import VERSION
from tests.engines.diffusion.comfyui_survey import FORMATS, survey
from tests.engines.diffusion.comfyui_zoo import CASES
from tests.engines.diffusion.diffusers_zoo import noise
from tests.engines.diffusion.engine import (
    Engine,
    Loaded,
    Recipe,
    is_near,
    random_like,
)
from tests.support.tool import CHECK_FAILED, Tool

DEEP_TOLERANCE = 0.1  # rounding grows over 24 blocks of T5; a lost scale gives about 1

loaders = importlib.import_module("comfy.sd")
operations = importlib.import_module("comfy.ops").disable_weight_init


def save(model: Any, path: Path, wrapper: str = "") -> Path:
    save_file({wrapper + name: t for name, t in random_like(model.state_dict()).items()}, path)
    return path


def build(case: str, folder: Path) -> Path:
    module, _, name = CASES[case].model_class.rpartition(".")
    model_class = getattr(importlib.import_module(f"comfy.ldm.{module}"), name)
    model = model_class(**CASES[case].config, device="meta", operations=operations)
    return save(model, folder / f"{case}.safetensors", CASES[case].wrapper)


def step(model: Any, x: Tensor, **conditions: Any) -> Tensor:
    return model.apply_model(x.float(), torch.tensor([0.5]), **conditions) - x


def load(case: str, source: Path, path: Path) -> Loaded:
    model = loaders.load_diffusion_model(str(path)).model
    values = {
        CASES[case].wrapper + name: value.dequantize() if hasattr(value, "_qdata") else value
        for name, value in model.diffusion_model.named_parameters()
    }
    return Loaded(values, lambda: step(model, **CASES[case].inputs))


def compare(
    tool: Tool, source: Path, run: Callable[[Path], Tensor], *options: str, loads: bool
) -> Iterator[str]:
    """ComfyUI and `verify` must both find what is expected."""
    output = tool.quantize(source, "--layout", "comfyui", "-f", *options, to="q.safetensors")
    expected = run(tool.dequantize(output, "-f"))
    try:
        is_right = is_near(run(output), expected, DEEP_TOLERANCE)
    except Exception:
        is_right = False
    if is_right != loads:
        yield f"with {options}, ComfyUI {'loads it' if is_right else 'does not load it'}"
    status = tool.attempt("verify", output, "--for", "comfyui").returncode
    if status != (0 if loads else CHECK_FAILED):
        yield f"with {options}, verify exits with {status}"


def encoder_of(**sizes: int) -> Callable[[Path], Tensor]:
    """ComfyUI takes a text encoder's sizes from its own JSON files, and never from the weights."""

    def encode(path: Path) -> Tensor:
        with mock.patch("comfy.sd1_clip.json", load=lambda file: json.load(file) | sizes):
            clip = loaders.load_clip([str(path)])
        return clip.encode_from_tokens(clip.tokenize("a cat"))

    return encode


def prove_clip(tool: Tool) -> Iterator[str]:
    sizes = {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 2}
    model = transformers.CLIPTextModelWithProjection(
        transformers.CLIPTextConfig(**sizes, num_attention_heads=12, projection_dim=48)
    )
    source, encode = save(model, tool.cwd / "clip.safetensors"), encoder_of(**sizes)
    yield from compare(tool, source, encode, loads=True)
    yield from compare(tool, source, encode, "--include", "*.mlp.fc1.weight", loads=False)


def t5_encoder(tool: Tool, name: str, **sizes: int) -> tuple[Path, Callable[[Path], Tensor]]:
    """ComfyUI tells the sizes of T5 apart by the number of blocks and their inner width."""
    sizes |= {"d_model": 16, "d_kv": 16, "num_heads": 1}
    kind = "gated-gelu" if name == "t5xxl" else "relu"
    model = transformers.T5EncoderModel(transformers.T5Config(**sizes, feed_forward_proj=kind))
    return save(model, tool.cwd / f"{name}.safetensors"), encoder_of(**sizes)


def prove_t5(tool: Tool) -> Iterator[str]:
    yield from compare(tool, *t5_encoder(tool, "t5xxl", num_layers=24, d_ff=10240), loads=True)
    base = t5_encoder(tool, "t5base", num_layers=2, d_ff=32)
    yield from compare(tool, *base, loads=True)
    yield from compare(tool, *base, "--include", "*.wi.weight", loads=False)


def prove_widths(tool: Tool) -> Iterator[str]:
    source = build("sd15", tool.cwd)
    options = "--format", "nvfp4", "--include", "*.attn2.to_k.weight"
    yield from compare(tool, source, lambda p: load("sd15", source, p).run(), *options, loads=False)


def prove_diffusers_names(tool: Tool) -> Iterator[str]:
    model = diffusers.FluxTransformer2DModel(
        num_layers=1, num_single_layers=1, num_attention_heads=1, joint_attention_dim=32
    )
    inputs = {"x": noise(1, 16, 8, 8), "c_crossattn": noise(1, 4, 32), "y": noise(1, 768)}

    def run(path: Path) -> Tensor:
        return step(loaders.load_diffusion_model(str(path)).model, **inputs)

    yield from compare(tool, save(model, tool.cwd / "flux.safetensors"), run, loads=False)


ENGINE = Engine(
    name="comfyui",
    version=VERSION,
    recipes={f"comfyui-{name}": Recipe("comfyui", name) for name in FORMATS},
    cases=list(CASES),
    build=build,
    load=load,
    model_types=lambda case, _: sorted({"", CASES[case].diffusers_class}),
    survey=survey,
    proofs={
        "clip": prove_clip,
        "t5": prove_t5,
        "widths": prove_widths,
        "diffusers_names": prove_diffusers_names,
    },
)
