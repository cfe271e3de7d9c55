"""The tensors and the config of a Llama of any size, and random weights that look trained."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.support.tensor import Tensor

# Trained weights are heavy-tailed: a normal value times a log-normal gain per row and per column.
WEIGHT_SIGMA, ROW_SIGMA, COLUMN_SIGMA, NORM_SIGMA = 0.02, 0.3, 0.4, 0.1


@dataclass(frozen=True)
class Llama:
    hidden: int
    intermediate: int
    layers: int
    heads: int
    kv_heads: int
    vocab: int

    def shapes(self) -> dict[str, tuple[int, ...]]:
        hidden, kv = self.hidden, self.hidden // self.heads * self.kv_heads
        shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens.weight": (self.vocab, hidden)}
        for number in range(self.layers):
            layer = f"model.layers.{number}"
            shapes[f"{layer}.input_layernorm.weight"] = (hidden,)
            for part, rows in ("q", hidden), ("k", kv), ("v", kv), ("o", hidden):
                shapes[f"{layer}.self_attn.{part}_proj.weight"] = (rows, hidden)
            shapes[f"{layer}.post_attention_layernorm.weight"] = (hidden,)
            for part in "gate", "up":
                shapes[f"{layer}.mlp.{part}_proj.weight"] = (self.intermediate, hidden)
            shapes[f"{layer}.mlp.down_proj.weight"] = (hidden, self.intermediate)
        shapes["model.norm.weight"] = (hidden,)
        shapes["lm_head.weight"] = (self.vocab, hidden)
        return shapes

    def config(self) -> dict[str, Any]:
        return {
            "architectures": ["LlamaForCausalLM"],
            "hidden_size": self.hidden,
            "intermediate_size": self.intermediate,
            "model_type": "llama",
            "num_attention_heads": self.heads,
            "num_hidden_layers": self.layers,
            "num_key_value_heads": self.kv_heads,
            "rms_norm_eps": 1e-05,
            "tie_word_embeddings": False,
            "torch_dtype": "bfloat16",
            "vocab_size": self.vocab,
        }


def random_weights(shape: tuple[int, ...], seed: int = 0) -> NDArray[np.float64]:
    # NumPy promises the same stream in every release only for RandomState.
    normal = np.random.RandomState(seed).standard_normal
    if len(shape) == 1:
        return 1 + NORM_SIGMA * normal(shape)
    *rows, columns = shape
    gains = np.exp(ROW_SIGMA * normal((*rows, 1))) * np.exp(COLUMN_SIGMA * normal((1, columns)))
    return np.asarray(WEIGHT_SIGMA * normal(shape) * gains)


def random_tensors(shapes: Mapping[str, tuple[int, ...]], dtype: str = "BF16") -> dict[str, Tensor]:
    return {
        name: Tensor.of(dtype, random_weights(shape, seed))
        for seed, (name, shape) in enumerate(shapes.items())
    }
