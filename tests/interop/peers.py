"""Published models, and llm-compressor as the converter to compare with."""

from pathlib import Path
from typing import Any

from compressed_tensors.quantization import QuantizationScheme
from huggingface_hub import snapshot_download
from llmcompressor import model_free_ptq

SMOLLM, FLAN_T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"
GPT2 = "openai-community/gpt2"

FP8 = {"num_bits": 8, "type": "float"}
# Presets by name, and the weights of the schemes that have no preset without calibration.
SCHEMES: dict[str, Any] = {
    name: name for name in ("FP8_DYNAMIC", "FP8_BLOCK", "MXFP8A16", "MXFP4A16", "NVFP4A16")
} | {
    "FP8_TENSOR": FP8 | {"strategy": "tensor"},
    "FP8_GROUP_64": FP8 | {"strategy": "group", "group_size": 64},
    "FP8_GROUP_128": FP8 | {"strategy": "group", "group_size": 128},
}
# model_free_ptq leaves nothing wide unless told to.
WIDE = ["lm_head", "shared", "re:.*embed_tokens", "re:.*relative_attention_bias", r"re:.*\.gate$"]


def download(name: str) -> Path:
    """The model's folder in the Hugging Face cache, which holds symbolic links."""
    wanted = ["*.json", "*.txt", "*.model", "model.safetensors"]
    return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["*/*"]))


def compress(source: Path, output: Path, scheme_name: str) -> Path:
    scheme = SCHEMES[scheme_name]
    if not isinstance(scheme, str):
        scheme = QuantizationScheme(targets=["Linear"], weights=scheme)
    model_free_ptq(source, output, scheme=scheme, ignore=WIDE, max_workers=1, device="cpu")
    return output
