"""Loads folders with from_pretrained, and files with from_single_file."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from torch import Tensor

from tests.engines.diffusion.diffusers_survey import survey
from tests.engines.diffusion.diffusers_zoo import CASES, noise
from tests.engines.diffusion.engine import (
    OUTPUT_TOLERANCE,
    Engine,
    Loaded,
    Recipe,
    is_near,
    random_like,
)
from tests.support.safetensors_file import read_metadata
from tests.support.tool import Tool

diffusers.logging.set_verbosity_error()


def create(case: str, **changes: object) -> Any:
    model = getattr(diffusers, CASES[case].model_class)(**{**CASES[case].config, **changes})
    model.load_state_dict(random_like(dict(model.named_parameters())), strict=False)
    return torch.nn.Module.bfloat16(model)


def build(case: str, folder: Path) -> Path:
    create(case).save_pretrained(folder / case)
    return folder / case


def weight_in_use(layer: Any) -> Tensor:
    """What the layer's own code multiplies by."""
    bias, layer.bias = layer.bias, None
    weight = layer(torch.eye(layer.weight.shape[1], dtype=torch.bfloat16)).T
    layer.bias = bias
    return weight


def load(case: str, source: Path, path: Path) -> Loaded:
    model_class = getattr(diffusers, CASES[case].model_class)
    if path.is_dir():
        model = model_class.from_pretrained(path, dtype=torch.bfloat16)
    elif "fp8conv" in read_metadata(path):
        bfl = diffusers.BFLQuantizationConfig()
        model = model_class.from_single_file(
            str(path), config=str(source), dtype=torch.bfloat16, quantization_config=bfl
        )
    else:
        folder = shutil.copytree(source, path.with_name("wide"), dirs_exist_ok=True)
        shutil.copy(path, folder / diffusers.utils.SAFETENSORS_WEIGHTS_NAME)
        return load(case, source, folder)
    values = dict(model.state_dict())
    for name, layer in model.named_modules():
        if hasattr(layer, "sdnq_dequantizer") or hasattr(layer, "weight_scale"):
            values[f"{name}.weight"] = weight_in_use(layer)

    def run() -> Tensor:
        assert model.dtype.itemsize > 1, "pipelines would cast their latents to FP8"
        return model(**CASES[case].inputs, return_dict=False)[0][0]

    return Loaded(values, run)


def draw(folder: Path) -> Tensor:
    absent = dict.fromkeys(("text_encoder", "tokenizer", "tokenizer_2"))
    pipeline = diffusers.FluxPipeline.from_pretrained(folder, dtype=torch.bfloat16, **absent)
    return pipeline(
        prompt_embeds=pipeline.text_encoder_2(torch.arange(8)[None]).last_hidden_state,
        pooled_prompt_embeds=noise(1, 32),
        height=8,
        width=8,
        num_inference_steps=2,
        generator=torch.Generator().manual_seed(0),
        output_type="latent",
    ).images


def prove_pipeline(tool: Tool) -> Iterator[str]:
    """In shards; as --for writes it, and with the text encoder that its note advises."""
    sizes = {"d_model": 32, "d_ff": 64, "d_kv": 16, "num_heads": 2, "num_layers": 1}
    diffusers.FluxPipeline(
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        vae=diffusers.AutoencoderKL(block_out_channels=(32,), shift_factor=0.0),
        text_encoder=None,
        tokenizer=None,
        text_encoder_2=transformers.T5EncoderModel(transformers.T5Config(**sizes, vocab_size=8)),
        tokenizer_2=None,
        transformer=create("flux"),
    ).to(torch.bfloat16).save_pretrained(source := tool.cwd / "flux", max_shard_size="100KB")
    output = tool.quantize(source, "--for", "diffusers")
    for step in "as written", "with a quantized text encoder":
        tool.run("verify", output, "--for", "diffusers")
        if not is_near(draw(output), draw(tool.dequantize(output, "-f")), OUTPUT_TOLERANCE):
            yield f"{step}, it draws another picture than its dequantized form"
        encoder = "text_encoder_2"
        options = "--for", "transformers", "--no-report", "-f", "-o", output / encoder
        tool.run("quantize", source / encoder, *options)


ENGINE = Engine(
    name="diffusers",
    version=diffusers.__version__,
    recipes={
        "sdnq-e4m3": Recipe("sdnq", "e4m3", one_file=False),
        "sdnq-e5m2": Recipe("sdnq", "e5m2", one_file=False),
        "bfl": Recipe("bfl", "e4m3"),
    },
    cases=list(CASES),
    build=build,
    load=load,
    model_types=lambda case, recipe: [CASES[case].model_class, *[""] * recipe.one_file],
    survey=survey,
    proofs={"pipeline": prove_pipeline},
)
