"""--shard-size."""

import json
from itertools import pairwise

import pytest

from tests.support.llama import random_tensors
from tests.support.model_folder import INDEX, fingerprint, read_folder, write_folder, write_json
from tests.support.safetensors_file import read_file, write_file
from tests.support.tensor import assert_same_tensors
from tests.support.tiny_llama import TINY_LLAMA
from tests.support.tool import MISUSE, assert_mentions, read_report


def sizes(folder):
    return {path.name: path.stat().st_size for path in sorted(folder.glob("*.safetensors"))}


@pytest.mark.parametrize("limit", [70_000, 99_999, 200_000])
@pytest.mark.parametrize(
    "recipe", ["--format=e4m3", "--format=nvfp4", "--format=int4", "--layout=comfyui"]
)
def test_the_same_tensors_lie_in_shards_within_the_limit(tool, recipe, limit):
    output = tool.quantize(TINY_LLAMA, recipe, f"--shard-size={limit}")
    assert_same_tensors(
        read_folder(output), read_folder(tool.quantize(TINY_LLAMA, recipe, to="plain"))
    )
    names, found = zip(*sizes(output).items(), strict=True)
    assert list(names) == [
        f"model-{n:05}-of-{len(names):05}.safetensors" for n in range(1, len(names) + 1)
    ]
    assert max(found) <= limit
    # No two neighbours would have fitted together.
    assert all(a + b > limit * 0.9 for a, b in pairwise(found))
    tool.run("verify", output)


def test_one_shard_has_no_index_and_can_be_cut_again(tool):
    whole = tool.convert(TINY_LLAMA, "--shard-size=1G")
    assert list(sizes(whole)) == ["model.safetensors"]
    assert not (whole / INDEX).exists()
    cut = tool.convert(whole, "--shard-size=200K", to="cut")
    assert len(sizes(cut)) > 3
    assert_same_tensors(read_folder(cut), read_folder(TINY_LLAMA))


def test_a_lone_file_that_fits_keeps_its_name(tool):
    (tool.cwd / "lora").mkdir()
    write_file(tool.cwd / "lora/adapter_model.safetensors", random_tensors({"a.weight": (4, 4)}))
    output = tool.convert(tool.cwd / "lora", "--shard-size=1G")
    assert list(sizes(output)) == ["adapter_model.safetensors"]


def test_a_weight_over_the_limit_gets_a_shard_and_a_warning(tool):
    output = tool.convert(TINY_LLAMA, "--shard-size=40K")
    for name, size in sizes(output).items():
        assert size <= 40 * 1024 or len(read_file(output / name)) == 1
    assert_mentions(
        " ".join(read_report(output)["warnings"]), "embed_tokens", "larger than --shard-size"
    )


@pytest.mark.parametrize("limit", ["80K", "1G"])
def test_kept_codes_take_their_metadata_along(tool, limit):
    options = "--layout=native", "--format=e3m2", "--recipe=*.layers.1.*=e2m1,group:16"
    stored = tool.quantize(TINY_LLAMA, *options)
    cut = tool.convert(stored, f"--shard-size={limit}")
    restored = {}
    for name in sizes(cut):
        restored |= read_file(tool.dequantize(cut / name, to=name))
    assert_same_tensors(restored, read_folder(tool.dequantize(stored)))


def test_a_stack_is_cut_between_its_experts(tool):
    experts = "model.layers.0.mlp.experts"
    shapes = {f"{experts}.gate_up_proj": (8, 256, 128), f"{experts}.down_proj": (8, 128, 128)}
    source = write_folder(tool.cwd / "model", [random_tensors(shapes)], {"model_type": "qwen3_moe"})
    options = "--format=nvfp4", "--for=vllm"
    output = tool.quantize(source, *options, "--shard-size=32K")
    assert max(sizes(output).values()) <= 32 * 1024
    assert_same_tensors(
        read_folder(output), read_folder(tool.quantize(source, *options, to="plain"))
    )


def test_a_pipelines_component_keeps_its_stem_and_variant(tool):
    unet = tool.cwd / "pipeline" / "unet"
    unet.mkdir(parents=True)
    write_json(unet.parent / "model_index.json", {"unet": ["diffusers", "UNet2DModel"]})
    write_json(unet / "config.json", {"_class_name": "UNet2DModel"})
    tensors = random_tensors({"a.weight": (64, 64), "b.weight": (64, 64)})
    write_file(unet / "diffusion_pytorch_model.fp16.safetensors", tensors)
    output = tool.convert(unet.parent, "--shard-size=10K") / "unet"
    index = json.loads((output / "diffusion_pytorch_model.safetensors.index.fp16.json").read_text())
    names = [f"diffusion_pytorch_model.fp16-0000{n}-of-00002.safetensors" for n in (1, 2)]
    assert list(index["weight_map"].values()) == list(sizes(output)) == names


def test_parts_add_up(tool):
    options = "--format=nvfp4", "--shard-size=70K"
    for ending in "--part=1/2", "--part=2/2", "--resume":
        tool.run("quantize", TINY_LLAMA, "-o", "out", *options, ending)
    assert read_report(tool.cwd / "out")["inputs"][0]["shards_resumed"] == len(
        sizes(tool.cwd / "out")
    )
    assert fingerprint(tool.cwd / "out") == fingerprint(tool.quantize(TINY_LLAMA, *options))


def test_one_file_cannot_be_cut(tool):
    message = tool.refuse(
        "convert", TINY_LLAMA, "-o", "a.safetensors", "--shard-size=1M", status=MISUSE
    )
    assert_mentions(message, "--shard-size", "folder")
