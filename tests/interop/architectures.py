"""Tiny random models that transformers builds and saves, so names and axes are the library's.

Every size is a multiple of 128, which all recipes accept.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers as hf

VOCABULARY = 256
DECODER = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "head_dim": 32,
    "vocab_size": VOCABULARY,
}
ENCODER = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
}
EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2}
T5 = {"d_model": 128, "d_ff": 256, "d_kv": 32, "num_heads": 4, "num_layers": 1}


@dataclass(frozen=True)
class Architecture:
    model_class: str
    config: Callable[[], hf.PretrainedConfig]
    original_format: bool = True  # False keeps the names and fused experts of the loaded model

    def save(self, folder: Path, dtype: torch.dtype = torch.bfloat16) -> Path:
        torch.manual_seed(0)
        model = getattr(hf, self.model_class)(self.config())
        for parameter in model.parameters():
            if parameter.ndim > 1:
                # A gain per tensor and per row, so that a scale in the wrong place shows.
                gains = torch.randn(1) + torch.randn(*parameter.shape[:-1], 1)
                parameter.data = 0.05 * torch.randn(parameter.shape) * (0.3 * gains).exp()
        model.to(dtype).save_pretrained(folder, save_original_format=self.original_format)
        return folder


def _gemma3() -> hf.PretrainedConfig:
    return hf.Gemma3Config(
        text_config=DECODER,
        vision_config=ENCODER | {"image_size": 16, "patch_size": 8},
        mm_tokens_per_image=4,
    )


def _qwen3_moe() -> hf.PretrainedConfig:
    return hf.Qwen3MoeConfig(**DECODER, **EXPERTS, moe_intermediate_size=256)


ARCHITECTURES = {
    "llama": Architecture("LlamaForCausalLM", lambda: hf.LlamaConfig(**DECODER)),
    "llama-tied": Architecture(
        "LlamaForCausalLM", lambda: hf.LlamaConfig(**DECODER, tie_word_embeddings=True)
    ),
    "qwen3-moe": Architecture("Qwen3MoeForCausalLM", _qwen3_moe),
    "qwen3-moe-fused": Architecture("Qwen3MoeForCausalLM", _qwen3_moe, original_format=False),
    "mixtral": Architecture("MixtralForCausalLM", lambda: hf.MixtralConfig(**DECODER, **EXPERTS)),
    "gemma3": Architecture("Gemma3ForConditionalGeneration", _gemma3),
    "t5": Architecture(
        "T5ForConditionalGeneration",
        lambda: hf.T5Config(**T5, vocab_size=VOCABULARY, feed_forward_proj="gated-gelu"),
    ),
    "bert": Architecture(
        "BertForPreTraining", lambda: hf.BertConfig(**ENCODER, vocab_size=VOCABULARY)
    ),
    "gpt-oss": Architecture("GptOssForCausalLM", lambda: hf.GptOssConfig(**DECODER, **EXPERTS)),
    "gpt2": Architecture(
        "GPT2LMHeadModel",
        lambda: hf.GPT2Config(n_embd=128, n_layer=1, n_head=4, n_positions=128, vocab_size=256),
    ),
}
