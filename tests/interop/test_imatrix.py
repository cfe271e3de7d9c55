"""What llama-imatrix writes, against the inputs that hooks see in transformers on the same tokens.

llama.cpp's programs must be on the PATH. scripts/test installs them if it finds micromamba.
"""

import io
import json
import shutil
import subprocess

import numpy as np
import pytest
import sentencepiece
import torch
import transformers

from tests.engines.folders import environment_for
from tests.interop.test_llama_cpp import convert
from tests.support.model_folder import read_folder
from tests.support.statistics import Statistics
from tests.support.tool import by_name, read_report

pytestmark = pytest.mark.skipif(
    not (shutil.which("llama-imatrix") and shutil.which("llama-tokenize")),
    reason="llama-imatrix and llama-tokenize are not on the PATH; scripts/test needs micromamba",
)

CONTEXT, EXPERTS = 32, 24
TEXT = "the quick brown fox jumps over the lazy dog and five boxing wizards jump quickly"
# Equal widths, so that statistics under a wrong name would still fit.
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 64,
    "initializer_range": 0.1,
}
CONFIGS = {
    "dense": lambda: transformers.LlamaConfig(**SIZES),
    "moe": lambda: transformers.MixtralConfig(**SIZES, num_local_experts=EXPERTS),
}


def build(kind, folder):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(CONFIGS[kind]()).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            # Columns of unequal importance, in every input.
            if "norm" in name or "v_proj" in name:
                weight.mul_(
                    torch.randn(len(weight)).mul(0.5).exp().view(-1, *[1] * (weight.ndim - 1))
                )
    model.save_pretrained(folder)
    tokenizer = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([TEXT]), model_writer=tokenizer, model_type="char", minloglevel=2
    )
    (folder / "tokenizer.model").write_bytes(tokenizer.getvalue())
    return model


def llama_cpp(program, *arguments):
    result = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def hooked_inputs(model, tokens):
    """By the checkpoint's names. An expert that saw no token gets those of all together."""
    seen = {}

    def keep(name):
        return lambda _, inputs: seen.update({name: inputs[0].reshape(-1, inputs[0].shape[-1])})

    def keep_experts(layer):
        def hook(module, inputs):
            states, chosen = inputs[:2]
            own = [states[(chosen == n).any(dim=-1)] for n in range(EXPERTS)]
            halves = [(x @ module.gate_up_proj[n].T).chunk(2, dim=-1) for n, x in enumerate(own)]
            inner = [module.act_fn(gate) * up for gate, up in halves]
            for part, each in ("w1", own), ("w3", own), ("w2", inner):
                for n, x in enumerate(each):
                    name = f"{layer}.block_sparse_moe.experts.{n}.{part}.weight"
                    seen[name] = x if len(x) else torch.cat(each)
                    if not len(x):
                        unseen.add(name)

        return hook

    unseen = set()
    for name, module in model.named_modules():
        if name.endswith("_proj"):
            module.register_forward_pre_hook(keep(f"{name}.weight"))
        elif name.endswith(".experts"):
            module.register_forward_pre_hook(keep_experts(name.removesuffix(".mlp.experts")))
    with torch.no_grad():
        model(torch.tensor([tokens]))
    return {name: x.double().numpy() for name, x in seen.items()}, unseen


@pytest.fixture(scope="module")
def models(module_tool):
    environment_for("llama_cpp")
    built = {kind: build(kind, module_tool.cwd / kind) for kind in CONFIGS}
    convert([module_tool.cwd / kind for kind in CONFIGS])
    text, results = module_tool.cwd / "text", {}
    text.write_text(TEXT)
    for kind, model in built.items():
        folder = module_tool.cwd / kind
        listed = llama_cpp("llama-tokenize", "-m", f"{folder}.gguf", "-f", text, "--ids")
        results[kind] = folder, text, *hooked_inputs(model, json.loads(listed)[:CONTEXT])
    return results


@pytest.mark.parametrize("file_format", ["gguf", "dat"])
@pytest.mark.parametrize("kind", CONFIGS)
def test_importance_lands_on_the_right_columns(tool, models, kind, file_format):
    folder, text, inputs, unseen = models[kind]
    assert bool(unseen) == (kind == "moe")
    imatrix = tool.cwd / f"imatrix.{file_format}"
    llama_cpp(
        "llama-imatrix",
        *("-m", f"{folder}.gguf", "-f", text, "-o", imatrix, "--output-format", file_format),
        *("-c", CONTEXT, "-b", CONTEXT, "--chunks", 1, "-t", 1, "--no-ppl"),
        *("-ctk", "f32", "-ctv", "f32", "-fa", "off"),
    )
    assert imatrix.read_bytes().startswith(b"GGUF") == (file_format == "gguf")
    weights, statistics = read_folder(folder), Statistics(span=0)
    for name, each in inputs.items():
        statistics.add(name, weights[name], each)
    found, hooked, searched = (
        tool.quantize(folder, "--format=nvfp4", *options, to=f"out{number}")
        for number, options in enumerate(
            [
                ["--calibration", imatrix],
                ["--calibration", statistics.write(tool.cwd / "stats")],
                ["--search"],
            ]
        )
    )
    counts = read_report(found)["calibration"]["tensors"]
    assert counts == {"mean_squares": len(inputs), "feedback": 0, "none": 0}
    entries = by_name(read_report(found))
    restored = read_folder(tool.dequantize(found, "--to=f32"))
    scales = [read_folder(output) for output in (found, hooked, searched)]
    for name, each in inputs.items():
        if name in unseen and file_format == "dat":
            continue  # without counts, the experts that are pooled weigh the same
        squares, weight = (each**2).mean(axis=0), weights[name].values()
        error = ((restored[name].values() - weight) ** 2 * squares).sum()
        expected = np.sqrt(error / (weight**2 * squares).sum())
        assert entries[name]["output_rel_l2"] == pytest.approx(expected, rel=1e-3), name
        ours, wanted, unweighted = (tensors[f"{name}_scale"].stored for tensors in scales)
        assert (ours == wanted).mean() > 0.98 > (ours == unweighted).mean(), name
