"""fp8conv-calibrate: its figures, what fp8conv makes of them, and its manners."""

import functools
import json
import os
import signal
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import fp8conv
from fp8conv.calibrate import CalibrationError, CalibrationWarning, calibrate, method
from tests.interop.architectures import ARCHITECTURES, DECODER, EXPERTS, VOCABULARY, Architecture
from tests.interop.calibration_oracle import Oracle, Statistics
from tests.interop.loading import load, logits
from tests.support.measure import measure
from tests.support.terminal import run_on_terminal
from tests.support.tool import Tool, assert_mentions, default_executable, read_report

DEEP = DECODER | {"num_hidden_layers": 3, "num_key_value_heads": 2}
MODELS = ARCHITECTURES | {
    "llama": Architecture("LlamaForCausalLM", lambda: hf.LlamaConfig(**DEEP)),
    # Biases, and a width that leaves a short block and a short tile.
    "qwen2": Architecture(
        "Qwen2ForCausalLM", lambda: hf.Qwen2Config(**DEEP | {"intermediate_size": 1100})
    ),
    # Scaled embeddings, sliding masks and capped logits.
    "gemma2": Architecture(
        "Gemma2ForCausalLM",
        lambda: hf.Gemma2Config(**DEEP, sliding_window=16, final_logit_softcapping=1.0),
    ),
    "mixtral": Architecture("MixtralForCausalLM", lambda: hf.MixtralConfig(**DEEP, **EXPERTS)),
    # Projections outside the layers, and a second input for each layer.
    "gemma4": Architecture(
        "Gemma4ForCausalLM",
        lambda: hf.Gemma4TextConfig(
            **DEEP, vocab_size_per_layer_input=VOCABULARY, hidden_size_per_layer_input=32
        ),
    ),
    "many-experts": Architecture(
        "MixtralForCausalLM",
        lambda: hf.MixtralConfig(**DECODER, num_local_experts=16, num_experts_per_tok=1),
    ),
}


def windows_of(count, length=64, seed=1):
    """Some tokens are much commoner than others, as in text."""
    odds = 1 / torch.arange(1.0, VOCABULARY + 1) ** 1.5
    generator = torch.Generator().manual_seed(seed)
    return torch.multinomial(odds, count * length, True, generator=generator).view(count, length)


WINDOWS = windows_of(20)  # a micro-batch and a part of one


@pytest.fixture(autouse=True)
def _executable(monkeypatch):
    monkeypatch.setenv("FP8CONV", str(default_executable()))
    monkeypatch.setenv("PYTHONPATH", str(Path(fp8conv.__file__).parents[1]))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def folder_of(name):
        folder = MODELS[name].save(tmp_path_factory.mktemp(name))
        words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, "w0"))
        words.pre_tokenizer = pre_tokenizers.Whitespace()
        hf.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
        return folder

    return folder_of


@pytest.fixture
def measured(tmp_path):
    def run(folder, windows=WINDOWS, device="cpu", **options):
        path = tmp_path / "stats.safetensors"
        calibrate(folder, path, windows=windows, device=device, force=True, **options)
        return Statistics(path)

    return run


@pytest.fixture
def command(tmp_path):
    (tmp_path / "text.txt").write_text(" ".join(f"w{i}" for i in WINDOWS.flatten().tolist()))
    return Tool(Path(sys.executable), tmp_path)


def edited(folder, to, edit):
    to.mkdir()
    (to / "config.json").write_bytes((folder / "config.json").read_bytes())
    weights = load_file(folder / "model.safetensors")
    edit(weights)
    save_file(weights, to / "model.safetensors")
    return to


def test_pickled_weights_give_the_same_figures(saved, measured, tmp_path):
    expected = measured(saved("llama"), WINDOWS[:2]).tensors
    expected = {name: tensor.clone() for name, tensor in expected.items()}
    folder = edited(saved("llama"), tmp_path / "pickled", lambda _: None)
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    torch.testing.assert_close(measured(folder, WINDOWS[:2]).tensors, expected, rtol=0, atol=0)


def near(value, rel=None, abs=None):
    return pytest.approx(float(value), rel=rel, abs=abs)


def assert_figures(statistics, entry, oracle, name):
    x = oracle.inputs[name]
    assert entry["input_amax"] == near(x.abs().max(), rel=1e-4)
    assert entry["output_mean_square"] == near(oracle.outputs[name].square().mean(), 1e-3)
    # Rounding can change a label whose draw falls on a boundary.
    assert entry["sensitivity"] == near(
        0.5 * oracle.gradients[name].sum() / oracle.tokens, rel=1e-2
    )
    squares = statistics.tensors[entry["input"] + ".mean_squares"].double()
    torch.testing.assert_close(squares, x.square().mean(0), rtol=1e-3, atol=0)
    assert_moments(statistics, entry["input"], oracle.damped_moments(name))


def assert_moments(statistics, name, expected):
    order = statistics.tensors[f"{name}.order"].long()
    assert sorted(order.tolist()) == list(range(len(expected)))
    diagonal = expected.diagonal()[order]
    assert (diagonal[1:] <= diagonal[:-1] * 1.001).all()
    for columns, block in statistics.blocks(name):
        roots = expected.diagonal()[columns].sqrt()
        # The factors have eight bits.
        assert ((block - expected[columns][:, columns]) / roots / roots[:, None]).abs().max() < 0.01


@pytest.mark.parametrize("name", ["llama", "qwen2", "gemma2", "gemma4", "mixtral"])
def test_figures_are_those_of_hooks_and_autograd(saved, measured, name):
    statistics, oracle = measured(saved(name), seed=5), Oracle(saved(name), WINDOWS, seed=5)
    weights = load_file(saved(name) / "model.safetensors")
    assert statistics.tokens == WINDOWS.numel()
    for layer in oracle.inputs.keys() & weights.keys():
        entry = statistics.layers[layer]
        assert entry["shape"] == list(weights[layer].shape)
        assert torch.equal(statistics.tensors[f"{layer}.sample"], weights[layer][0, :256].float())
        assert_figures(statistics, entry, oracle, layer)
        pivots = statistics.tensors[entry["input"] + ".pivots"]
        noise = (
            weights[layer].double().square().mean() * pivots.clamp(max=2 * pivots.median()).sum()
        )
        assert entry["noise_mean_square"] == near(noise, rel=1e-2)
    assert oracle.inputs.keys() - weights.keys() <= {"lm_head.weight"}
    assert (
        len(
            {statistics.layers[f"model.layers.0.self_attn.{p}_proj.weight"]["input"] for p in "qkv"}
        )
        == 1
    )


def test_attention_figures_are_those_of_the_cache(saved, measured):
    statistics, oracle = measured(saved("llama")), Oracle(saved("llama"), WINDOWS)
    assert statistics.attention == {
        f"model.layers.{i}.self_attn": {
            "key_amax": near(layer.keys.abs().max().item(), rel=1e-4),
            "value_amax": near(layer.values.abs().max().item(), rel=1e-4),
        }
        for i, layer in enumerate(oracle.cache.layers)
    }


def test_stacked_experts_get_the_figures_of_separate_ones(saved, measured):
    apart, stacked = measured(saved("qwen3-moe")), measured(saved("qwen3-moe-fused"))
    prefix = "model.layers.0.mlp.experts"
    for stack, parts in (("gate_up_proj", ["gate_proj", "up_proj"]), ("down_proj", ["down_proj"])):
        experts = stacked.layers[f"{prefix}.{stack}"]["experts"]
        assert len(experts) == EXPERTS["num_local_experts"]
        for number, entry in enumerate(experts):
            own = [apart.layers[f"{prefix}.{number}.{part}.weight"] for part in parts]
            assert entry["sensitivity"] == near(sum(e["sensitivity"] for e in own))
            assert torch.equal(
                stacked.tensors[entry["input"] + ".pivots"],
                apart.tensors[own[0]["input"] + ".pivots"],
            )


def test_experts_that_run_one_by_one_measure_the_same(saved, measured, tmp_path):
    folder = edited(saved("mixtral"), tmp_path / "eager", lambda _: None)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"experts_implementation": "eager"}))
    statistics, oracle = measured(folder, seed=5), Oracle(folder, WINDOWS, seed=5)
    for name in oracle.inputs:
        assert_figures(statistics, statistics.layers[name], oracle, name)


def test_experts_with_few_tokens_fall_back(saved, measured):
    folder, windows = saved("many-experts"), windows_of(8)
    statistics, oracle = measured(folder, windows), Oracle(folder, windows)
    names = [f"model.layers.0.block_sparse_moe.experts.{i}.w2.weight" for i in range(16)]
    everything = torch.cat([oracle.inputs[name] for name in names])
    kinds = set()
    for name in names:
        entry, count = statistics.layers[name], len(oracle.inputs[name])
        seen = oracle.inputs[name] if count >= method.FEWEST_EXPERT_TOKENS else everything
        assert entry["input_amax"] == near(seen.abs().max(), rel=1e-4)
        squares = statistics.tensors[entry["input"] + ".mean_squares"].double()
        torch.testing.assert_close(squares, seen.square().mean(0), rtol=1e-3, atol=0)
        has_block = "block" in statistics.inputs[entry["input"]]
        if seen is not everything:
            assert has_block == (count >= method.FEWEST_FEEDBACK_TOKENS)
        kinds.add("unseen" if not count else "pooled" if seen is everything else has_block)
    assert kinds == {"unseen", "pooled", False, True}


def test_blocks_narrow_to_fit_the_budget(saved, measured, monkeypatch):
    def size(statistics):
        return sum(t.nbytes for name, t in statistics.tensors.items() if ".sample" not in name)

    budget = size(measured(saved("mixtral"))) * 3 // 4
    monkeypatch.setattr(method, "BUDGET_BYTES", budget)
    narrow = measured(saved("mixtral"))
    assert size(narrow) <= budget
    assert narrow.inputs["model.layers.0.self_attn.o_proj"] == {"block": 128}


def divergence(original, folder):
    tokens = windows_of(8, seed=2)
    p, q = (
        logits(load(f, dtype=torch.float32), tokens).log_softmax(-1) for f in (original, folder)
    )
    return F.kl_div(q, p, log_target=True, reduction="sum")


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        *((name, None) for name in ("llama", "mixtral", "qwen3-moe-fused", "gemma3")),
        ("llama", "fp8"),
        ("mixtral", "compressed-tensors"),
    ],
)
def test_fp8conv_rounds_better_with_them(tool, saved, measured, name, stored):
    source = original = saved(name)
    if stored:
        source = tool.quantize(original, "--layout", stored, to="stored")
        original = tool.dequantize(source, to="original")
    measured(source)
    plain = tool.quantize(source, "--format", "nvfp4", to="plain")
    better = tool.quantize(source, "--format", "nvfp4", "--calibration", "stats.safetensors")
    uses = {t.get("calibration") for t in read_report(better)["tensors"] if "rel_l2" in t}
    assert uses - {None} == {"feedback"}
    plain_kl, better_kl = (
        divergence(original, tool.dequantize(f, to=f"{f.name}-wide")) for f in (plain, better)
    )
    assert better_kl < 0.6 * plain_kl


def test_transposed_stacks_are_measured_down_their_rows(saved, measured):
    statistics = measured(saved("gpt-oss"))
    for stack in ("gate_up_proj", "down_proj"):
        entry = statistics.layers[f"model.layers.0.mlp.experts.{stack}"]
        for expert in entry["experts"]:
            assert len(statistics.tensors[expert["input"] + ".mean_squares"]) == entry["shape"][1]


@pytest.mark.parametrize(("name", "form"), [("llama", "nvfp4"), ("gpt-oss", "mxfp4")])
def test_a_quantized_checkpoint_measures_as_its_values_do(tool, saved, measured, name, form):
    stored = tool.quantize(saved(name), "--format", form)
    assert measured(stored).layers == measured(tool.dequantize(stored, "--to", "f32")).layers


def test_fp8_without_scales_draws_a_warning(saved, measured, tmp_path):
    def cast(weights):
        name = "model.layers.1.mlp.up_proj.weight"
        weights[name] = weights[name].to(torch.float8_e4m3fn)

    with pytest.warns(CalibrationWarning, match="1 FP8 tensors have no scale"):
        measured(edited(saved("llama"), tmp_path / "cast", cast))


@pytest.mark.parametrize(("form", "bound"), [("e4m3", 0.1), ("nvfp4", 0.3)])
def test_measured_scales_run_in_transformers(tool, saved, measured, form, bound):
    measured(saved("llama"))
    options = "--calibration=stats.safetensors", "--activations=static", "--kv-cache=fp8"
    output = tool.quantize(saved("llama"), "--format", form, *options)
    expected, found = (logits(load(folder), WINDOWS[:1]) for folder in (saved("llama"), output))
    assert (found - expected).norm() < bound * expected.norm()


def test_without_a_gradient_all_tokens_count_alike(saved, measured, monkeypatch):
    oracle = Oracle(saved("llama"), WINDOWS)

    class Opaque(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())

    mlp = hf.models.llama.modeling_llama.LlamaMLP
    forward = mlp.forward
    monkeypatch.setattr(mlp, "forward", lambda self, x: Opaque.apply(forward(self, x)))
    with pytest.warns(CalibrationWarning, match="3 of 3 layers"):
        statistics = measured(saved("llama"))
    name = "model.layers.1.mlp.down_proj.weight"
    oracle.importance[name].fill_(1)
    assert "sensitivity" not in statistics.layers[name]
    assert_moments(statistics, statistics.layers[name]["input"], oracle.damped_moments(name))


def test_the_seed_fixes_the_file(saved, tmp_path):
    def run(name, seed):
        summary = calibrate(saved("mixtral"), tmp_path / name, tokens=128, window=32, seed=seed)
        return summary.windows.tolist(), summary.output.read_bytes()

    first, again, other = run("a", 1), run("b", 1), run("c", 2)
    assert first == again
    assert first[0] != other[0]


def test_own_samples_follow_the_model(saved, tmp_path):
    """Their log-likelihood is minus the entropy; greedy or uniform tokens are far off."""
    folder = edited(saved("llama"), tmp_path / "sharp", lambda w: w["lm_head.weight"].mul_(4))
    ids = calibrate(folder, tmp_path / "stats", tokens=2048, window=32).windows
    predicted = logits(load(folder, dtype=torch.float32), ids)[:, :-1].log_softmax(-1)
    likelihood = predicted.gather(2, ids[:, 1:, None]).mean()
    assert likelihood == near((predicted.exp() * predicted).sum(-1).mean(), abs=0.15)


def test_own_samples_need_room(saved, tmp_path, monkeypatch):
    monkeypatch.setattr("fp8conv.calibrate.samples.free_bytes", lambda _: 1 << 20)
    with pytest.raises(CalibrationError, match="--text"):
        calibrate(saved("llama"), tmp_path / "stats")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda w: w["model.layers.1.mlp.up_proj.weight"][3].fill_(torch.nan), "layers.1.*finite"),
        (lambda w: w["lm_head.weight"][3].fill_(torch.inf), "head.*finite"),
        (lambda w: w.pop("model.layers.2.mlp.up_proj.weight"), "no tensor.*layers.2.mlp.up_proj"),
        (lambda w: w.pop("lm_head.weight"), "no tensor.*head"),
        (lambda w: w.update({"model.norm.weight": torch.ones(5)}), r"norm.weight.*\[5\].*\[128\]"),
    ],
)
def test_a_damaged_model_is_refused(saved, tmp_path, edit, message):
    folder = edited(saved("llama"), tmp_path / "damaged", edit)
    with pytest.raises(CalibrationError, match=message):
        calibrate(folder, tmp_path / "stats", windows=WINDOWS[:1])
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize("name", ["t5", "bert"])
def test_other_kinds_of_model_are_refused(saved, measured, name):
    with pytest.raises(CalibrationError, match="causal"):
        measured(saved(name))


@pytest.mark.parametrize("windows", [[], [[1, 2], [3]], [[VOCABULARY]], [[-1]], [[0.5]]])
def test_bad_windows_are_refused(saved, measured, windows):
    with pytest.raises(CalibrationError, match="token ids"):
        measured(saved("llama"), windows)


OWN_CODE = """
import torch
from transformers import LlamaConfig, LlamaForCausalLM

class Config(LlamaConfig):
    model_type = "custom"

class Experts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = torch.nn.ModuleList(torch.nn.Linear(128, 128, False) for _ in range(2))

    def forward(self, x):
        return self.experts[1](x)

class Model(LlamaForCausalLM):
    config_class = Config

    def __init__(self, config):
        super().__init__(config)
        self.model.layers[0].mlp = Experts()
"""


def test_a_models_own_code_needs_consent(saved, tmp_path, measured, monkeypatch):
    """Its experts are modules, as in most such code, and the first is never chosen."""
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", tmp_path / "modules")
    monkeypatch.syspath_prepend(tmp_path / "modules")
    experts = {f"model.layers.0.mlp.experts.{i}.weight": torch.eye(128) for i in range(2)}
    folder = edited(saved("llama"), tmp_path / "custom", lambda weights: weights.update(experts))
    config = json.loads((folder / "config.json").read_text())
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    config |= {"model_type": "custom", "auto_map": classes}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text(f"{OWN_CODE}\nopen({str(tmp_path / 'ran')!r}, 'w').close()")
    with pytest.raises(CalibrationError, match="--trust-remote-code"):
        measured(folder)
    assert not (tmp_path / "ran").exists()

    layers = measured(folder, trust_remote_code=True).layers
    unseen, seen = (layers[name] for name in experts)
    assert unseen["input"] != seen["input"]
    assert unseen["input_amax"] == seen["input_amax"] > 0


def test_force_spares_the_model(saved, tmp_path):
    folder = edited(saved("llama"), tmp_path / "copy", lambda _: None)
    with pytest.raises(CalibrationError, match="is an input"):
        calibrate(folder, folder / "model.safetensors", windows=WINDOWS, force=True)


def test_the_command_on_a_terminal(command, saved):
    words = ("-m", "fp8conv.calibrate", saved("llama"), "-o", "stats", "--text", "text.txt")
    (command.cwd / "stats").write_text("earlier")
    assert_mentions(command.refuse(*words), "stats", "exists", "-f")
    status, _ = run_on_terminal(command, *words, "-f", interrupt_at="starting")
    assert status == -signal.SIGTERM
    assert (command.cwd / "stats").read_text() == "earlier"

    status, screen = run_on_terminal(command, *words, "-f", "--window", 64)
    assert status == 0
    assert_mentions(screen, "backward pass", "warning: text.txt", "1,280 tokens of text")
    assert Statistics(command.cwd / "stats").tokens == 1280
    assert sorted(path.name for path in command.cwd.iterdir()) == ["stats", "text.txt"]


@pytest.mark.parametrize(
    "options", [(), ("-o", "-"), ("-o", "s", "--tokens", "0"), ("-o", "s", "--device", "tpu")]
)
def test_misuse(command, options):
    command.refuse("-m", "fp8conv.calibrate", "model", *options, status=2)


def test_it_needs_no_package_beyond_its_extra(tool, saved, command):
    script = (
        "import sys; sys.modules.update(accelerate=None, compressed_tensors=None)\n"
        "import fp8conv.calibrate.__main__"
    )
    command.run("-c", script, tool.quantize(saved("mixtral")), "-o", "stats", "--tokens=32")
    assert Statistics(command.cwd / "stats").layers


def test_without_torch_there_is_a_hint(command):
    script = "import sys; sys.modules['torch'] = None; import fp8conv.calibrate.__main__"
    message = command.refuse("-c", script, "model", "-o", "stats")
    assert len(message.splitlines()) == 1
    assert "fp8conv[calibrate]" in message


def test_memory_does_not_grow_with_depth(tmp_path):
    wide = DECODER | {"hidden_size": 1024, "intermediate_size": 1024, "num_attention_heads": 4}
    script = (
        "import sys; from fp8conv.calibrate import calibrate\n"
        "calibrate(*sys.argv[1:], windows=[[1, 2] * 32] * 8, device='cpu')"
    )
    peaks = {}
    for depth in (3, 19):
        config = hf.LlamaConfig(**wide | {"num_hidden_layers": depth})
        folder = tmp_path / str(depth)
        hf.LlamaForCausalLM(config).bfloat16().save_pretrained(folder)
        words = [sys.executable, "-c", script, folder, tmp_path / f"{depth}.stats"]
        # Otherwise glibc keeps freed memory, by amounts that vary.
        peaks[depth] = measure([words], os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}).peak_bytes
    # The 16 layers have 230 MB of weights, 80 MB of factors and 32 MB of inputs.
    assert peaks[19] - peaks[3] < 16e6


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")
@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_a_gpu_agrees_with_the_cpu_and_with_itself(saved, measured, name):
    cpu, gpu, again = (measured(saved(name), device=d) for d in ("cpu", "cuda", "cuda"))
    assert all(torch.equal(tensor, again.tensors[key]) for key, tensor in gpu.tensors.items())
    for layer, entry in cpu.layers.items():
        found = gpu.layers[layer]
        assert found["output_mean_square"] == near(entry["output_mean_square"], rel=0.1)
        assert found["sensitivity"] == near(entry["sensitivity"], rel=0.5)
