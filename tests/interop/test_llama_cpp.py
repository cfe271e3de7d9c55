"""The route to llama.cpp: its own converter turns fp8conv's output into a GGUF file."""

import importlib
import io
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import sentencepiece

from tests.engines.folders import CACHE, environment_for
from tests.support.model_folder import read_folder
from tests.support.tiny_llama import SIZES, TINY_LLAMA

SOURCES = CACHE / "engines" / "llama_cpp" / "llama.cpp"
# With the type that the linear layers get.
RECIPES = {
    "--scale=row": "F32",
    "--scale=tensor": "F32",
    "--scale=block": "F32",
    "--layout=fp8": "F32",
    "--format=nvfp4": "NVFP4",
}
# In one process, since the imports take far longer than the conversions.
CONVERT_EACH = """
import runpy, sys
sources, *folders = sys.argv[1:]
sys.path.insert(0, sources)
for folder in folders:
    sys.argv[1:] = folder, "--outfile", f"{folder}.gguf", "--outtype", "f32"
    runpy.run_path(f"{sources}/convert_hf_to_gguf.py", run_name="__main__")
"""


@pytest.fixture(scope="module")
def gguf():
    """The package that comes with the converter."""
    environment_for("llama_cpp")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(SOURCES / "gguf-py")
        yield importlib.import_module("gguf")
    del sys.modules["gguf"]  # transformers and diffusers would take it for installed


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The converter insists on a tokenizer."""
    folder = shutil.copytree(TINY_LLAMA, tmp_path_factory.mktemp("llama") / "model")
    tokenizer = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the quick brown fox jumps over the lazy dog"]),
        model_writer=tokenizer,
        model_type="char",
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(tokenizer.getvalue())
    return folder


def convert(folders):
    result = subprocess.run(
        [sys.executable, "-c", CONVERT_EACH, SOURCES, *folders],
        env=os.environ | {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


def interleave_halves(matrix, heads):
    """llama.cpp rotates neighbouring rows of a head, and transformers rows half a head apart."""
    return matrix.reshape(heads, 2, -1, matrix.shape[1]).swapaxes(1, 2).reshape(matrix.shape)


def assert_holds(gguf, path, expected, stored_type):
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, SIZES.layers)
    for name, tensor in expected.items():
        stem = names.get_name(name.removesuffix(".weight"))
        found = stored.pop(f"{stem}.weight")
        values = gguf.dequantize(found.data, found.tensor_type)
        if scale := stored.pop(f"{stem}.scale", None):
            values = values * scale.data
        wanted = tensor.values()
        if heads := {"q_proj": SIZES.heads, "k_proj": SIZES.kv_heads}.get(name.split(".")[-2]):
            wanted = interleave_halves(wanted, heads)
        assert found.tensor_type.name == (stored_type if "_proj" in name else "F32"), name
        # It multiplies by the inverse of NVFP4's global scale, which costs a rounding or two.
        tolerance = 3e-7 if found.tensor_type.name == "NVFP4" else 0
        np.testing.assert_allclose(values, wanted, rtol=tolerance, err_msg=f"{path}: {name}")
    assert not stored


def test_the_gguf_holds_what_dequantize_gives(tool, gguf, model):
    folders = [tool.quantize(model, option, to=option.strip("-")) for option in RECIPES]
    convert(folders)
    for folder, stored_type in zip(folders, RECIPES.values(), strict=True):
        expected = read_folder(tool.dequantize(folder, "--to=f32", to=f"{folder.name}-wide"))
        assert_holds(gguf, f"{folder}.gguf", expected, stored_type)
