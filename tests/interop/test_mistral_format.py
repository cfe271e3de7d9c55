"""vLLM's own loader on quantized weights in Mistral's format, with params.json."""

import json
import subprocess
import sys

from tests.engines.folders import environment_for
from tests.support.llama import random_tensors
from tests.support.model_folder import read_config, write_json
from tests.support.safetensors_file import write_file

PARAMS = {
    "dim": 256,
    "hidden_dim": 256,
    "n_layers": 1,
    "n_heads": 4,
    "n_kv_heads": 4,
    "head_dim": 64,
    "norm_eps": 1e-5,
    "rope_theta": 1e6,
    "vocab_size": 256,
    "max_position_embeddings": 128,
}
MATRICES = [f"layers.0.attention.w{part}" for part in "qkvo"] + [
    *(f"layers.0.feed_forward.w{part}" for part in "123"),
    "tok_embeddings",
    "output",
]
NORMS = ["layers.0.attention_norm", "layers.0.ffn_norm", "norm"]
ANNOUNCED = {
    "blocks": ["--layout=fp8"],
    "tensor": ["--scale=tensor"],
    "chosen": ["--for=vllm"],
    "partly": ["--for=vllm", "--exclude=*.wo.*", "--exclude=*.w1.*"],
    "partly-fp8": ["--layout=fp8", "--exclude=*.wq.*"],
}

# Prints the parameters that vLLM holds otherwise than it does for the dequantized folder.
COMPARE_EACH = """
import json, sys, torch
from pathlib import Path
from tests.engines.adapters import vllm, vllm_loading
vllm_loading._has_draft = lambda folder: False
for folder in sys.argv[1:]:
    found, wanted = vllm.load(Path(folder)), vllm.load(Path(f"{folder}-wide")).values
    assert found.quantized
    close = lambda name: torch.allclose(found.values[name].float(), wanted[name].float(), 0.01, 0)
    Path(f"{folder}.json").write_text(json.dumps([name for name in wanted if not close(name)]))
"""


def test_params_json_is_announced_just_where_vllm_reads_rightly(tool):
    model = tool.cwd / "model"
    model.mkdir()
    shapes = {f"{name}.weight": (256, 256) for name in MATRICES}
    tensors = random_tensors(shapes | {f"{name}.weight": (256,) for name in NORMS})
    write_file(model / "consolidated.safetensors", tensors)
    write_json(model / "params.json", PARAMS)
    folders = [tool.quantize(model, *options, to=name) for name, options in ANNOUNCED.items()]

    # What fp8conv does not announce, announced all the same.
    write_json(model / "config.json", {})
    rows = tool.quantize(model, "--scale=row", to="rows")
    write_json(rows / "params.json", PARAMS | read_config(rows))
    (rows / "config.json").unlink()

    for folder in *folders, rows:
        tool.dequantize(folder, to=f"{folder.name}-wide")
    command = [sys.executable, "-c", COMPARE_EACH, *folders, rows]
    result = subprocess.run(command, env=environment_for("vllm"), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for folder in folders:
        assert json.loads(folder.with_suffix(".json").read_text()) == [], folder.name
    misread = json.loads(rows.with_suffix(".json").read_text())
    assert misread == ["model.layers.0.self_attn.qkv_proj.weight"]
