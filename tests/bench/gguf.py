"""A Llama as the GGUF file that llama-quantize starts from. It has no tokenizer, and cannot run."""

import struct
from collections.abc import Iterable
from pathlib import Path

from tests.support.llama import Llama
from tests.support.safetensors_file import read_file
from tests.support.statistics import gguf_string

U32, F32_VALUE, STRING = 4, 6, 8
F32_TENSOR, BF16_TENSOR = 0, 30
ALIGNMENT = 32
NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    "self_attn.": "attn_",
    "mlp.": "ffn_",
    "_proj": "",
}


def _keys(llama: Llama) -> list[bytes]:
    counts = {
        "vocab_size": llama.vocab,
        "context_length": 8192,
        "embedding_length": llama.hidden,
        "feed_forward_length": llama.intermediate,
        "block_count": llama.layers,
        "attention.head_count": llama.heads,
        "attention.head_count_kv": llama.kv_heads,
    }
    return [
        gguf_string("general.architecture") + struct.pack("<I", STRING) + gguf_string("llama"),
        gguf_string("llama.attention.layer_norm_rms_epsilon") + struct.pack("<If", F32_VALUE, 1e-5),
        *(gguf_string(f"llama.{key}") + struct.pack("<II", U32, n) for key, n in counts.items()),
    ]


def write_gguf(path: Path, llama: Llama, shards: Iterable[Path]) -> None:
    entries, arrays, offset = [], [], 0
    for shard in shards:
        for name, tensor in read_file(shard).items():
            theirs = name
            for old, new in NAMES.items():
                theirs = theirs.replace(old, new)
            rank = len(tensor.shape)
            arrays.append(tensor.stored if rank > 1 else tensor.values())
            kind = BF16_TENSOR if rank > 1 else F32_TENSOR
            place = struct.pack(f"<I{rank}QIQ", rank, *reversed(tensor.shape), kind, offset)
            entries.append(gguf_string(theirs) + place)
            offset += arrays[-1].nbytes  # the sizes leave no need for padding
    keys = _keys(llama)
    header = b"GGUF" + struct.pack("<IQQ", 3, len(entries), len(keys)) + b"".join(keys + entries)
    with path.open("wb") as file:
        file.write(header + bytes(-len(header) % ALIGNMENT))
        file.writelines(array.data for array in arrays)
