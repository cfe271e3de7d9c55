"""Generates the sample model: python3 -m tests.support.tiny_llama data/tiny-llama"""

import argparse
from pathlib import Path

from tests.support.llama import Llama, random_tensors
from tests.support.model_folder import split_evenly, write_folder, write_json

TINY_LLAMA = Path(__file__).resolve().parents[2] / "data" / "tiny-llama"

# Multiples of 128, so that loaders take the block layouts too.
SIZES = Llama(hidden=128, intermediate=256, layers=2, heads=4, kv_heads=4, vocab=256)
# Three shards part a gate_proj from its up_proj, which a shared scale has to bridge.
SHARD_COUNT = 3


def generate(folder: Path) -> None:
    tensors = random_tensors(SIZES.shapes())
    shards = split_evenly({name: t.stored.nbytes for name, t in tensors.items()}, SHARD_COUNT)
    write_folder(folder, [{name: tensors[name] for name in s} for s in shards], SIZES.config())
    write_json(folder / "generation_config.json", {"bos_token_id": 1, "eos_token_id": 2})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    generate(parser.parse_args().folder)
