"""Quantizations that fp8conv does not know are refused, and what only resembles one is not."""

import numpy as np
import pytest

from tests.support import dialects
from tests.support.model_folder import read_model, write_folder, write_json
from tests.support.safetensors_file import write_file
from tests.support.tensor import Tensor, assert_same_tensors
from tests.support.tool import CHECK_FAILED, assert_mentions

LAYERS = [f"model.layers.{number}.mlp.down_proj" for number in range(5)]
BAD_ADVICE = ("download", "remove it", '""')


def ones(dtype, *shape):
    return Tensor.of(dtype, np.ones(shape))


def in_each_layer(parts):
    return dialects.NORM | {f"{layer}.{p}": t for layer in LAYERS for p, t in parts.items()}


CODES, BYTES, WORDS = ones("F8_E4M3", 64, 64), ones("U8", 64, 32), ones("I32", 64, 8)
PER_ROW, VECTOR = ones("F16", 64, 1), ones("F16", 64)
SCALED = {"weight": CODES, "weight_scale": PER_ROW}

# A layer's tensors, and what the refusal must name.
TENSORS = {
    "mlx": ({"weight": WORDS, "scales": PER_ROW, "biases": PER_ROW}, "MLX"),
    "hqq": ({"W_q": BYTES, "scale": PER_ROW, "zero": PER_ROW}, "HQQ"),
    "hqq-in-floats": ({"W_q": ones("F16", 64, 16), "nbits": ones("I32")}, "HQQ"),
    "gptq": ({"qweight": WORDS, "qzeros": WORDS, "scales": PER_ROW}, "GPTQ"),
    "exl2": ({"q_weight": WORDS, "q_invperm": ones("I32", 64)}, "EXL2"),
    "exl3": ({"trellis": WORDS, "suh": VECTOR, "svh": VECTOR}, "EXL3"),
    "aqlm": ({"codes": ones("I8", 64, 8, 2), "codebooks": ones("F16", 2, 256, 1, 8)}, "AQLM"),
    "bitsandbytes": ({"weight": ones("U8", 2048, 1), "weight.absmax": VECTOR}, "bitsandbytes"),
    "bitsandbytes-in-floats": (
        {"weight": Tensor.of("BF16", [[np.nan]]), "weight.quant_state.bitsandbytes__nf4": BYTES},
        "bitsandbytes",
    ),
    "nunchaku": ({"qweight": ones("I8", 64, 32), "wscales": PER_ROW}, "nunchaku"),
    "bitnet": ({"weight": BYTES, "weight_scale": ones("BF16", 1)}, "integers"),
    "marlin": ({"B": WORDS, "s": PER_ROW}, "integers"),
    "short-names": ({"w": ones("I8", 64, 64), "s": PER_ROW}, "integers"),
    "kernel": ({"kernel": CODES, "multiplier": PER_ROW}, "multiplier"),
    "dfloat11": ({"encoded_exponent": ones("U8", 99), "sign_mantissa": ones("U8", 99)}, "DFloat11"),
    "spqr": ({"dense_weights": ones("I64", 99), "col_vals": ones("I32", 9)}, "SpQR"),
    "fp-quant": ({"dqweight": ones("BF16", 64, 64)}, "FP-Quant"),
    "vptq": ({"indices": WORDS, "weight_scale": VECTOR}, "integers"),
    "bare-integers": ({"weight": ones("I8", 64, 64)}, "integers"),
    "unknown-codes": ({"data": CODES, "data_scales": PER_ROW}, "data_scales"),
    "unknown-names": ({"w": CODES, "scale": PER_ROW}, "down_proj.scale"),
    "long-words": ({"weight": ones("I64", 64, 4), "step_scale": PER_ROW}, "integers"),
    "signs": ({"weight": ones("BOOL", 64, 64), "row_scale": PER_ROW}, "integers"),
    "unknown-factor": ({"weight": CODES, "factor": PER_ROW}, "factor"),
    "scale-in-a-child": ({"weight": CODES, "quantizer.scale": PER_ROW}, "quantizer.scale"),
    "low-rank-branch": (SCALED | {"svd_up": PER_ROW, "svd_down": PER_ROW}, "SVDQuant"),
    "rotation": (SCALED | {"hadamard": ones("F16", 16, 16)}, "hadamard"),
    "offset": (SCALED | {"weight_offset": PER_ROW}, "weight_offset"),
    "zero-point": (SCALED | {"weight_zero_point": ones("F8_E4M3", 64, 1)}, "weight_zero_point"),
    "six-bits": (
        {"weight_packed": ones("U8", 64, 48), "weight_scale": ones("U8", 64, 2)},
        "config",
    ),
}


def check_refused(tool, source, fact):
    for arguments in (
        ("quantize", source, "-o", "out"),
        ("dequantize", source, "-o", "out"),
        ("convert", source, "--to", "f32", "-o", "out"),
        ("compare", source, source),
    ):
        assert_mentions(tool.refuse(*arguments), fact)
    assert not (tool.cwd / "out").exists()
    assert_mentions(tool.run("inspect", source).stderr, "warning", fact)
    (error,) = tool.json("verify", source, status=CHECK_FAILED)["errors"]
    assert_mentions(f"{error['tensor']} {error['message']}", fact)
    assert not any(advice in error["message"] for advice in BAD_ADVICE), error


@pytest.mark.parametrize("name", TENSORS)
def test_tensors_give_a_method_away(tool, name):
    parts, fact = TENSORS[name]
    check_refused(tool, tool.write(in_each_layer(parts)), fact)


@pytest.mark.parametrize("space", ["scales", "__scales__", "fp8_scales", "weight_scale"])
def test_scales_in_a_namespace_of_their_own(tool, space):
    source = tool.write({"fc.weight": CODES, f"{space}.fc.weight": PER_ROW})
    check_refused(tool, source, f"{space}.fc.weight")


def compressed(**members):
    return {"quantization_config": {"quant_method": "compressed-tensors"} | members}


# The files of a folder whose tensors would pass for FP8 with a scale per row.
CONFIGS = {
    "quark": ({"config.json": {"quantization_config": {"quant_method": "quark"}}}, "quark"),
    "rotated": ({"config.json": compressed(transform_config={"config_groups": {}})}, "rotated"),
    "new-format": ({"config.json": compressed(format="shuffled-quantized")}, "shuffled"),
    "mlx": ({"config.json": {"quantization": {"group_size": 64, "bits": 8}}}, "mlx"),
    "nameless": ({"config.json": {"quantization_config": {"levels": 3}}}, "quant_method"),
    "nested": (
        {"config.json": {"llm_config": {"quantization_config": {"quant_method": "higgs"}}}},
        "higgs",
    ),
    "own-file": ({"quantize_config.json": {"bits": 8, "desc_act": True}}, "gptq"),
    "modelopt": ({"hf_quant_config.json": {"quantization": {"quant_algo": "INT8"}}}, "INT8"),
}


@pytest.mark.parametrize("named", ["", "model.safetensors"], ids=["folder", "file"])
@pytest.mark.parametrize("name", CONFIGS)
def test_configs_give_a_method_away(tool, name, named):
    files, fact = CONFIGS[name]
    folder = write_folder(tool.cwd / "model", [in_each_layer(SCALED)], {})
    for file, content in files.items():
        write_json(folder / file, content)
    check_refused(tool, folder / named, fact)


def test_scales_of_another_blocking_are_not_called_damage(tool):
    config = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
    parts = {"weight": ones("F8_E4M3", 384, 128), "weight_scale_inv": ones("F32", 4, 1)}
    check_refused(tool, write_folder(tool.cwd / "model", [in_each_layer(parts)], config), "[4, 1]")


@pytest.mark.parametrize("name", ["ct-block", "modelopt-nvfp4"])
def test_a_file_is_read_with_the_config_beside_it(tool, name):
    checkpoint = dialects.all_dialects()[name]
    file = checkpoint.write(tool.cwd / "model") / "model.safetensors"
    tool.run("verify", file)
    assert_same_tensors(read_model(tool.dequantize(file)), checkpoint.expected("BF16"))


def test_a_broken_config_matters_only_beside_codes(tool):
    (tool.cwd / "config.json").write_text('{"quantization_config": {"quant_me')
    tool.quantize(tool.write(in_each_layer({"weight": ones("BF16", 64, 64)})))
    check_refused(tool, tool.write(in_each_layer(SCALED)), "JSON")


def test_other_files_in_a_foreign_folder_are_not_its_model(tool):
    write_json(tool.cwd / "config.json", {"quantization_config": {"quant_method": "gptq"}})
    wide = write_file(tool.cwd / "vae.safetensors", {"fc.weight": ones("BF16", 64, 64)})
    tool.run("verify", tool.quantize(wide))


def test_zero_points_of_zero_change_nothing(tool):
    zeros = {"weight_zero_point": Tensor.of("F8_E4M3", np.zeros((64, 1)))}
    restored = read_model(tool.dequantize(tool.write(in_each_layer(SCALED | zeros)), "--to", "f16"))
    assert_same_tensors(restored, in_each_layer({"weight": ones("F16", 64, 64)}))


def test_buffers_and_learned_scales_are_not_quantization(tool):
    kept = {
        "embeddings.position_ids": ones("I32", 1, 64),
        "attn.bias": ones("U8", 1, 1, 8, 8),
        "attn.logit_scale": ones("F32", 4, 1, 1),
        "attn.relative_position_index": ones("I32", 8, 8),
        "attn.causal_mask": ones("U8", 8, 8),
        "gate.tid2eid": ones("I32", 16, 2),
        "gate.per_expert_scale": VECTOR,
        "bn.num_batches_tracked": ones("I64"),
        "norm.scale": VECTOR,
        "block.layer_scale": VECTOR,
        "quantizer.codebook_usage": ones("I32", 64),
    }
    source = tool.write(kept | {"fc.weight": ones("BF16", 64, 64)})
    for path in (source, tool.convert(source, "--to", "e4m3"), tool.quantize(source)):
        tool.run("verify", path)
    restored = read_model(tool.dequantize(path))
    assert_same_tensors({name: restored[name] for name in kept}, kept)


def test_verify_says_each_kind_of_fault_once(tool):
    source = tool.write(in_each_layer(SCALED | {"weight_scale": Tensor.of("F16", [0])}))
    lines = tool.run("verify", source, status=CHECK_FAILED).stdout.splitlines()
    (line,) = [line for line in lines if "zero or negative" in line]
    assert_mentions(line, *LAYERS[:3], "2 more")
    assert len(tool.json("verify", source, status=CHECK_FAILED)["errors"]) == len(LAYERS)
