"""Other tools' integer checkpoints: compressed-tensors, GPTQ and AWQ."""

import gzip
import json
from dataclasses import replace

import numpy as np
import pytest

from tests.support.dialects import MODULE, NORM, Checkpoint
from tests.support.integers import Layer, words
from tests.support.model_folder import read_config, read_folder, write_folder, write_json
from tests.support.safetensors_file import from_bytes
from tests.support.tensor import Tensor, assert_same_tensors
from tests.support.tool import CHECK_FAILED, MISUSE, assert_mentions, by_name, read_report

WEIGHT = f"{MODULE}.weight"
OTHER = "model.layers.1.mlp.down_proj"
RAGGED = 37, 203
READABLE = {
    **{f"gptq-{bits}": Layer(bits, reordered=True).gptq() for bits in (2, 3, 4, 8)},
    **{f"gptqmodel-{bits}": Layer(bits).gptq("gptqmodel") for bits in (2, 4, 8)},
    "gptq-v2": Layer(3, 64).gptq("v2"),
    "gptq-rows": Layer(group=-1, symmetric=True).gptq(),
    **{
        f"{writer}-symmetric-{bits}": Layer(bits, symmetric=True).gptq(writer)
        for writer, bits in (("autogptq", 3), ("gptqmodel", 8), ("v2", 2), ("v2", 3))
    },
    "gptq-no-order": Layer().gptq().changed("g_idx", lambda _: None),
    "gptq-tiny-groups": Layer(group=2, reordered=True).gptq(),
    "awq": Layer(shape=(104, 160)).awq(),
    **{f"packed-{bits}": Layer(bits).compressed_tensors() for bits in range(1, 9)},
    "packed-ragged": Layer(shape=RAGGED).compressed_tensors(),
    "packed-tiny-groups": Layer(group=3, shape=RAGGED).compressed_tensors(),
    "packed-byte-zeros": Layer().compressed_tensors(packs_zeros=False),
    "packed-symmetric": Layer(symmetric=True).compressed_tensors(),
    "packed-symmetric-ragged": Layer(symmetric=True, shape=RAGGED).compressed_tensors(),
    "packed-symmetric-8": Layer(8, -1, symmetric=True).compressed_tensors(),
    "packed-reordered": Layer(symmetric=True, reordered=True).compressed_tensors(),
    "bytes": Layer(8, -1, RAGGED).compressed_tensors(packed=False),
    "bytes-symmetric": Layer(8, -1, symmetric=True).compressed_tensors(packed=False),
    "bytes-4": Layer(symmetric=True).compressed_tensors(packed=False),
}
GPTQ, AWQ, PACKED = READABLE["gptq-4"], READABLE["awq"], READABLE["packed-4"]


def configured(checkpoint, **changes):
    return replace(checkpoint, config=checkpoint.config | changes)


def joined(first, second):
    return Checkpoint(first.tensors | second.tensors, first.values | second.values, first.config)


def assert_restores(tool, source, checkpoint, *options):
    restored = tool.dequantize(source, "--to", "f32", "-f", *options)
    assert_same_tensors(read_folder(restored), checkpoint.expected("F32"))
    return restored


@pytest.mark.parametrize("name", READABLE)
def test_values_are_exact(tool, name):
    source = READABLE[name].write(tool.cwd / "model")
    tool.run("verify", source)
    restored = assert_restores(tool, source, READABLE[name])
    assert "quantization_config" not in read_config(restored)
    tool.run("compare", restored, source, "--max-error", 0)
    assert_same_tensors(read_folder(tool.convert(source)), read_folder(source))


@pytest.mark.parametrize("method", ["gptq", "awq", "compressed_tensors"])
@pytest.mark.parametrize("shape", [(296, 1120), (8, 70016)], ids=["tall", "long"])
def test_small_buffers_give_the_bytes_of_the_dequantized_model(tool, method, shape):
    checkpoint = getattr(Layer(shape=shape, reordered=method == "gptq"), method)()
    source = checkpoint.write(tool.cwd / "model")
    small = "--memory", "256K", "--threads", 1
    restored = assert_restores(tool, source, checkpoint, *small)
    for recipe in "--scale tensor", "--scale block", "--format nvfp4", "--scale row":
        options = *recipe.split(), "-f", *([] if "nvfp4" in recipe else ["--scale-type", "f32"])
        direct = tool.quantize(source, *options, *small, to="direct")
        assert_same_tensors(read_folder(direct), read_folder(tool.quantize(restored, *options)))


def test_inspect_tells_the_weight(tool):
    row = by_name(tool.json("inspect", READABLE["gptq-3"].write(tool.cwd / "model")))[WEIGHT]
    told = row["dtype"], row["layout"], row["scale"], row["shape"]
    assert told == ("int3", "gptq", "group:32", [96, 160])


def test_streams_and_selected_rows(tool):
    source = GPTQ.write(tool.cwd / "model")
    zipped = source / "model.safetensors.gz"
    zipped.write_bytes(gzip.compress((source / "model.safetensors").read_bytes()))
    tool.run("verify", zipped)
    options = "dequantize", zipped, "-o", "-", "--to", "f32"
    assert_same_tensors(from_bytes(tool.pipe(b"", *options)), GPTQ.expected("F32"))
    rows = from_bytes(tool.pipe(b"", *options, "--only", WEIGHT, "--select", "70,3-4"))
    assert_same_tensors(rows, {WEIGHT: Tensor.of("F32", GPTQ.values[WEIGHT][[70, 3, 4]])})


def test_parts_with_a_weight_spread_over_shards(tool):
    both = joined(GPTQ, Layer(reordered=True, module=OTHER, shape=(64, 96)).gptq())
    tensors = list((NORM | both.tensors).items())
    shards = [dict(tensors[:3]), dict(tensors[3:7]), dict(tensors[7:])]
    source = write_folder(tool.cwd / "model", shards, {"quantization_config": both.config})
    for part in "1/2", "2/2":
        tool.dequantize(source, "--to", "f32", "--part", part)
    restored = tool.dequantize(source, "--to", "f32", "--resume")
    assert_same_tensors(read_folder(restored), both.expected("F32"))


def test_resume_notices_another_zero_rule(tool):
    both = joined(Layer().gptq("v2"), Layer(module=OTHER).gptq("v2"))
    shards = [
        {n: t for n, t in both.tensors.items() if m in n} | e
        for m, e in ((MODULE, NORM), (OTHER, {}))
    ]
    wrong = both.config | {"checkpoint_format": "gptq"}
    source = write_folder(tool.cwd / "model", shards, {"quantization_config": wrong})
    tool.dequantize(source, "--to", "f32", "--part", "1/2")
    write_json(source / "config.json", {"quantization_config": both.config})
    assert_restores(tool, source, both, "--resume")


@pytest.mark.parametrize(
    ("checkpoint", "name", "config"),
    [
        (GPTQ, "quantize_config.json", {"bits": 4, "group_size": 32}),
        (AWQ, "quant_config.json", {"w_bit": 4, "q_group_size": 32, "version": "GEMM"}),
    ],
)
def test_a_config_of_its_own_is_read_and_dropped(tool, checkpoint, name, config):
    source = write_folder(tool.cwd / "model", [NORM | checkpoint.tensors], {})
    write_json(source / name, config)
    assert not (assert_restores(tool, source, checkpoint) / name).exists()


def test_dynamic_overrides(tool):
    both = joined(GPTQ, Layer(8, 64, module=OTHER).gptq())
    assert_mentions(tool.refuse("dequantize", both.write(tool.cwd / "bare")), OTHER, "misshapen")
    dynamic = {r"+:.*\.1\..*": {"bits": 8, "group_size": 64}, "-:lm_head": {}}
    assert_restores(tool, configured(both, dynamic=dynamic).write(tool.cwd / "model"), both)


def test_a_dynamic_entry_may_give_up_symmetry(tool):
    both = joined(Layer(symmetric=True).gptq(), Layer(module=OTHER).gptq())
    source = configured(both, dynamic={r"+:.*\.1\..*": {"sym": False}}).write(tool.cwd / "model")
    assert_restores(tool, source, both)
    tool.run("verify", source)


@pytest.mark.parametrize(
    ("option", "fact"), [("--recipe=*=keep", "cannot hold"), ("--target-size=1G", "dequantized")]
)
def test_codes_that_no_layout_holds_are_not_said_to_be_kept(tool, option, fact):
    output = tool.quantize(GPTQ.write(tool.cwd / "model"), option)
    warnings = str(read_report(output)["warnings"])
    assert_mentions(warnings, fact)
    assert "--layout native" not in warnings


def test_conv1d_layers_get_their_own_shape_back(tool):
    checkpoint = Layer(module="h.0.mlp.c_fc").gptq()
    config = {"model_type": "gpt2", "quantization_config": checkpoint.config}
    source = write_folder(tool.cwd / "model", [NORM | checkpoint.tensors], config)
    dense = replace(checkpoint, values={n: v.T for n, v in checkpoint.values.items()})
    tool.run("compare", assert_restores(tool, source, dense), source, "--max-error", 0)
    assert_mentions(tool.refuse("quantize", source), "Conv1D", "dequantize")


def test_partial_outputs(tool):
    other = Layer(module=OTHER)
    source = joined(PACKED, other.compressed_tensors()).write(tool.cwd / "packed")
    partial = tool.dequantize(source, "--to", "f32", "--exclude", f"{OTHER}.*")
    kept = other.compressed_tensors().tensors
    assert_same_tensors(read_folder(partial), PACKED.expected("F32") | kept)
    assert read_config(partial)["quantization_config"]["ignore"] == [MODULE]
    tool.run("verify", partial)

    source = joined(GPTQ, other.gptq()).write(tool.cwd / "gptq")
    message = tool.refuse("dequantize", source, "--exclude", f"{OTHER}.*", status=MISUSE)
    assert_mentions(message, "gptq", "--only")
    restored = assert_restores(tool, source, GPTQ, "--only", WEIGHT, "--only", "*norm*")
    assert "quantization_config" not in read_config(restored)


def without(checkpoint, suffix):
    return checkpoint.changed(suffix, lambda _: None)


def cut(checkpoint, suffix):
    return checkpoint.changed(suffix, lambda t: Tensor(t.dtype, t.stored[:-1]))


def beside(checkpoint, name, tensor):
    return replace(checkpoint, tensors=checkpoint.tensors | {name: tensor})


REFUSED = {
    "marlin": configured(GPTQ, checkpoint_format="marlin"),
    '"marlin"': configured(GPTQ, is_marlin_format=True),
    "bitblas": configured(GPTQ, format="bitblas"),
    "gptq_p": configured(GPTQ, checkpoint_format="gptq_p"),
    "hadamard": configured(GPTQ, rotation="hadamard"),
    "int16": configured(GPTQ, pack_dtype="int16"),
    "lora": configured(GPTQ, adapter={"name": "lora"}),
    'bits "5"': configured(GPTQ, dynamic={"a": {"bits": 5}}),
    "group_size": configured(GPTQ, group_size=0),
    "gemv": configured(AWQ, version="GEMV"),
    "llm-awq": configured(AWQ, backend="llm-awq"),
    "marlin-24": configured(PACKED, format="marlin-24"),
    "rotated": configured(PACKED, transform_config={"config_groups": {}}),
    "activations that AWQ scales": beside(AWQ, "mlp.act.scales", Tensor.of("F16", [1, 2])),
    "ambiguous": beside(GPTQ, WEIGHT, Tensor.of("F16", [[1]])),
    "no activation order": configured(GPTQ, desc_act=False),
    "correct sym": configured(GPTQ, sym=True),
    "or checkpoint_format": configured(READABLE["v2-symmetric-3"], checkpoint_format="gptq"),
    "not the middle code": configured(READABLE["gptq-rows"], checkpoint_format="gptq_v2"),
    "group 5, which has no scale": GPTQ.changed("g_idx", lambda t: words(t.stored + 1)),
    "group -1": GPTQ.changed("g_idx", lambda t: words(t.stored - 1)),
    "weight_zero_point": beside(
        READABLE["bytes-symmetric"], f"{WEIGHT}_zero_point", Tensor.of("I8", np.ones((96, 1)))
    ),
    **{f"{end} is missing": without(GPTQ, end) for end in (".g_idx", ".qzeros", ".scales")},
    **{f"{end} is missing": without(PACKED, end) for end in ("_shape", "_zero_point")},
}
MISSHAPEN = [
    *(cut(GPTQ, end) for end in ("qweight", "qzeros", "scales", "g_idx")),
    *(cut(PACKED, end) for end in ("_packed", "_zero_point", "_scale", "_shape")),
    *(PACKED.changed("_shape", lambda _, n=n: Tensor.of("I64", [96, n])) for n in (0, -1, 2**62)),
]


@pytest.mark.parametrize(
    ("cause", "checkpoint"),
    [*REFUSED.items(), *(("misshapen", each) for each in MISSHAPEN)],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_their_cause(tool, cause, checkpoint):
    source = checkpoint.write(tool.cwd / "model")
    assert_mentions(tool.refuse("dequantize", source, "-o", "out"), cause)
    assert not (tool.cwd / "out").exists()
    result = tool.attempt("verify", source)
    assert result.returncode == CHECK_FAILED
    assert_mentions(result.stdout + result.stderr, cause)


def test_two_configs_must_agree(tool):
    source = GPTQ.write(tool.cwd / "model")
    for name, cause in ("gptq_v2", "different"), ("marlin", "marlin"):
        write_json(source / "quantize_config.json", GPTQ.config | {"checkpoint_format": name})
        assert_mentions(tool.refuse("dequantize", source), "quantize_config.json", cause)


def test_verify_finds_scales_that_are_not_finite(tool):
    broken = AWQ.changed("scales", lambda t: Tensor.of("F16", np.full(t.shape, np.inf)))
    report = tool.json("verify", broken.write(tool.cwd / "model"), status=CHECK_FAILED)
    assert_mentions(json.dumps(report), "520 of these scales are not finite")


def test_verify_does_not_vouch_for_an_engine(tool):
    source = GPTQ.write(tool.cwd / "model")
    result = tool.run("verify", source, "--for", "vllm")
    assert_mentions(result.stdout + result.stderr, "vLLM", "untested")
    assert_mentions(json.dumps(tool.json("verify", source, "--for", "vllm")), "untested")
    tool.run("inspect", source)
