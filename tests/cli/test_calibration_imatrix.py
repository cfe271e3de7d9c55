"""An imatrix acts as a statistics file with the same mean squares under the model's own names."""

import struct

import numpy as np
import pytest

from tests.support.llama import random_tensors
from tests.support.model_folder import fingerprint, write_folder
from tests.support.statistics import Statistics, gguf_imatrix, gguf_string, legacy_imatrix
from tests.support.tensor import Tensor
from tests.support.tool import assert_mentions, by_name, read_report

WIDTH = 64
OPTIONS = "--layout=native", "--format=e2m1", "--scale=group:16", "--include=*"
# None where the layer is to have no statistics.
FAMILIES = {
    "model.layers": {
        "self_attn.q_a_proj": "attn_q_a",
        "self_attn.q_b_proj": "attn_q_b",
        "self_attn.kv_a_proj_with_mqa": "attn_kv_a_mqa",
        "self_attn.kv_b_proj": None,
        "self_attn.qkv_proj": "attn_qkv",
        "self_attn.o_proj": "attn_output",
        "mlp.gate_up_proj": "ffn_up",
        "mlp.down_proj": "ffn_down",
        "mlp.shared_experts.gate_proj": "ffn_gate_shexp",
        "mlp.shared_experts.up_proj": "ffn_up_shexp",
        "mlp.shared_experts.down_proj": "ffn_down_shexp",
    },
    "model.language_model.layers": {
        "linear_attn.in_proj_qkv": "attn_qkv",
        "linear_attn.in_proj_z": "attn_gate",
        "linear_attn.out_proj": None,
        "mlp.gate_proj": "ffn_gate",
    },
    "language_model.model.layers": {f"self_attn.{p}_proj": f"attn_{p}" for p in "qkv"},
}
DECOYS = "attn_k_b", "attn_v_b", "ssm_out"
GATE = "model.layers.0.mlp.gate_proj.weight"


@pytest.fixture(params=[gguf_imatrix, legacy_imatrix])
def encode(request):
    return request.param


def squares(seed, rows=1, width=WIDTH):
    """Powers of four, whose roots, sums and means are exact in any order."""
    return 4.0 ** np.random.RandomState(seed).randint(-7, 1, (rows, width))


def save(tool, content):
    (tool.cwd / "imatrix").write_bytes(content)
    return tool.cwd / "imatrix"


def assert_equivalent(tool, model, imatrix, statistics, *options):
    outputs = [
        tool.quantize(model, *options, "--calibration", file, to=f"by-{file.name}")
        for file in (save(tool, imatrix), statistics.write(tool.cwd / "stats"))
    ]
    assert fingerprint(outputs[0]) == fingerprint(outputs[1])
    assert fingerprint(outputs[0]) != fingerprint(tool.quantize(model, *options, "--search"))
    return read_report(outputs[0])


@pytest.mark.parametrize("prefix", FAMILIES)
def test_dense_layers(tool, encode, prefix):
    sources = {
        f"{prefix}.{layer}.{module}.weight": source and f"blk.{layer}.{source}.weight"
        for layer in range(2)
        for module, source in FAMILIES[prefix].items()
    } | {"vision_tower.encoder.layers.0.self_attn.q_proj.weight": None}
    tensors = random_tensors(dict.fromkeys(sources, (32, WIDTH)))
    entries = {f"blk.0.{name}.weight": (squares(99), [8]) for name in DECOYS}
    statistics = Statistics(span=0)
    for seed, (name, source) in enumerate(sources.items()):
        if source:
            entries[source] = squares(seed), [8]
            statistics.add(name, tensors[name], np.sqrt(squares(seed)))
    model = write_folder(tool.cwd / "model", [tensors], {})
    rows = by_name(assert_equivalent(tool, model, encode(entries), statistics, *OPTIONS))
    for name, source in sources.items():
        assert rows[name]["calibration"] == ("mean_squares" if source else "none")


def expert_entries(counts=(8, 0, 8)):
    """The second expert saw no token. Returns also the inputs that each should be given."""
    means = {"gate": squares(0, 3), "up": squares(0, 3), "down": squares(1, 3)}
    entries = {f"blk.0.ffn_{part}_exps.weight": (m, list(counts)) for part, m in means.items()}
    roots = {part: np.sqrt(m) for part, m in means.items()}
    return entries, {part: [r[[0]], r[[0, 2]], r[[2]]] for part, r in roots.items()}


@pytest.mark.parametrize(
    ("module", "names"),
    [("mlp", ("gate_proj", "up_proj", "down_proj")), ("block_sparse_moe", ("w1", "w3", "w2"))],
)
def test_a_weight_for_each_expert(tool, encode, module, names):
    entries, inputs = expert_entries()
    wanted = {
        f"model.layers.0.{module}.experts.{expert}.{name}.weight": inputs[part][expert]
        for expert in range(3)
        for part, name in zip(inputs, names, strict=True)
    }
    tensors, statistics = random_tensors(dict.fromkeys(wanted, (32, WIDTH))), Statistics(span=0)
    for name, each in wanted.items():
        statistics.add(name, tensors[name], each)
    model = write_folder(tool.cwd / "model", [tensors], {})
    assert_equivalent(tool, model, encode(entries), statistics, *OPTIONS)


@pytest.mark.parametrize(
    ("model_type", "transposed", "option"),
    [
        ("qwen3_moe", False, "--format=nvfp4"),
        ("qwen3_vl_moe", True, "--for=vllm"),
        ("gpt_oss", True, "--layout=gpt-oss"),
    ],
)
def test_stacked_experts(tool, encode, model_type, transposed, option):
    entries, inputs = expert_entries()
    tensors, statistics = {}, Statistics(span=0)
    for stack, part, rows in ("gate_up_proj", "up", 2 * WIDTH), ("down_proj", "down", WIDTH):
        name = f"model.layers.0.mlp.experts.{stack}"
        tensors |= random_tensors({name: (3, WIDTH, rows) if transposed else (3, rows, WIDTH)})
        statistics.add_stack(name, tensors[name], inputs[part], transposed)
    model = write_folder(tool.cwd / "model", [tensors], {"model_type": model_type})
    assert_equivalent(tool, model, encode(entries), statistics, option)


def write_layers(tool, depth, **config):
    names = [f"model.layers.{layer}.mlp.gate_proj.weight" for layer in range(depth)]
    return write_folder(
        tool.cwd / "model", [random_tensors(dict.fromkeys(names, (8, WIDTH)))], config
    )


def layer_entries(depth, width=WIDTH):
    return {f"blk.{n}.ffn_gate.weight": (squares(n, width=width), [8]) for n in range(depth)}


def refusal(tool, model, content):
    arguments = "quantize", model, "-o", "out", "--no-report", "--calibration", save(tool, content)
    message = tool.refuse(*arguments, "--dry-run")
    assert tool.refuse(*arguments) == message
    assert not list(tool.cwd.glob("*out*"))
    assert "imatrix: " in message
    return message


@pytest.mark.parametrize(
    ("depth", "width", "fact"),
    [(4, 32, "32 inputs"), (4, 128, "128 inputs"), (5, WIDTH, "5 layers"), (2, WIDTH, "2 layers")],
)
def test_another_model(tool, encode, depth, width, fact):
    message = refusal(tool, write_layers(tool, 4), encode(layer_entries(depth, width)))
    assert_mentions(message, "another model", fact)


@pytest.mark.parametrize("experts", [2, 4])
@pytest.mark.parametrize("stacked", [False, True])
def test_another_number_of_experts(tool, encode, experts, stacked):
    prefix = "model.layers.0.mlp.experts"
    shapes = {f"{prefix}.{n}.down_proj.weight": (8, WIDTH) for n in range(experts)}
    stacks = {
        f"{prefix}.gate_up_proj": (experts, 2 * WIDTH, WIDTH),
        f"{prefix}.down_proj": (experts, WIDTH, WIDTH),
    }
    model = write_folder(tool.cwd / "model", [random_tensors(stacks if stacked else shapes)], {})
    assert_mentions(refusal(tool, model, encode(expert_entries()[0])), "another model", "3 experts")


def test_what_may_differ_in_depth(tool, encode):
    imatrix = save(tool, encode(layer_entries(2)))
    for depth, config, missing in (3, {}, 1), (5, {"num_hidden_layers": 2}, 3):
        output = tool.quantize(write_layers(tool, depth, **config), "-f", "--calibration", imatrix)
        assert read_report(output)["calibration"]["tensors"]["none"] == missing
    shard = tool.write(random_tensors({GATE: (8, WIDTH)}), to="shard")
    report = read_report(tool.quantize(shard, "--calibration", imatrix))
    assert report["calibration"]["tensors"]["mean_squares"] == 1


def test_names_that_match_nothing(tool, encode):
    source = tool.write({"fc.weight": Tensor.of("F32", np.ones((8, WIDTH)))})
    assert_mentions(refusal(tool, source, encode(layer_entries(1))), "another model")


@pytest.mark.parametrize("value", [np.nan, np.inf, -1])
def test_an_unsound_value_in_an_unused_entry(tool, encode, value):
    means = squares(0)
    means[0, -1] = value
    entries = layer_entries(1) | {"blk.0.unused.weight": (means, [8])}
    assert_mentions(refusal(tool, write_layers(tool, 1), encode(entries)), "not finite", "unused")


def test_a_cut_file(tool, encode):
    model, content = write_layers(tool, 2), encode(layer_entries(2))
    for size in [*range(9, len(content), 29), len(content) - 1]:
        arguments = "quantize", model, "--dry-run", "--calibration", save(tool, content[:size])
        assert_mentions(tool.refuse(*arguments), "truncated")


def gguf_header(tensors, keys, *rest):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + b"".join(rest)


KIND = gguf_string("general.type") + struct.pack("<I", 8) + gguf_string("imatrix")
SOUND = gguf_imatrix(layer_entries(1))
DAMAGED = [
    (SOUND.replace(b"\3", b"\4", 1), "version 4"),
    (SOUND.replace(b"imatrix", b"adapter", 1), "no imatrix"),
    (SOUND.replace(b".counts", b".counta"), "counts are missing"),
    (SOUND.replace(struct.pack("<f", 8), struct.pack("<f", np.nan), 1), "not finite"),
    (SOUND.replace(struct.pack("<QIQ", 1, 0, 32), struct.pack("<QIQ", 1, 0, 0)), "overlap"),
    (SOUND.replace(struct.pack("<QIQ", 1, 0, 32), struct.pack("<QIQ", 1, 1, 32)), "not f32"),
    (gguf_header(0, 0), "no imatrix"),
    (gguf_header(0, 1, KIND, bytes(32)), "holds no statistics"),
    (gguf_header(2**60, 1, KIND), "limit of 100000"),
    (gguf_header(0, 2**60), "limit of 100000"),
    (gguf_header(0, 1, struct.pack("<Q", 2**63)), "limit of 255"),
    (gguf_header(0, 1, gguf_string("a"), struct.pack("<IIQ", 9, 12, 2**63)), "truncated"),
    (gguf_header(0, 1, gguf_string("a"), struct.pack("<I", 13)), "unknown type"),
    (gguf_header(0, 1, gguf_string("general.alignment"), struct.pack("<II", 4, 0)), "alignment"),
    (gguf_header(1, 1, KIND, gguf_string("a"), struct.pack("<I", 99)), "limit of 4"),
    (struct.pack("<ii", 2**30, 1) + b"a", "limit of 100000"),
    (struct.pack("<iicii", 1, 1, b"a", -1, 0), "negative"),
    (struct.pack("<iicii", 1, 1, b"a", 1, -1), "truncated"),
]


@pytest.mark.parametrize(("content", "fact"), DAMAGED, ids=[fact for _, fact in DAMAGED])
def test_a_damaged_file(tool, content, fact):
    assert_mentions(refusal(tool, write_layers(tool, 1), content), fact)
