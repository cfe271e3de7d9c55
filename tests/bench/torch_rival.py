"""Per-row FP8 as a PyTorch user would write it. Arguments: INPUT OUTPUT DEVICE WORKERS."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

E4M3_MAX = 448.0


def quantize_shard(shard: Path, folder: Path, device: str) -> None:
    tensors = load_file(shard)
    for name in [name for name in tensors if "_proj." in name]:
        weight = tensors[name].to(device).float()
        scale = (weight.abs().amax(dim=-1, keepdim=True) / E4M3_MAX).clamp(min=1e-30)
        codes = (weight / scale).clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn)
        tensors[name], tensors[f"{name}_scale"] = codes.cpu(), scale.cpu()
    save_file(tensors, folder / shard.name, {"format": "pt"})


def main(source: str, output: str, device: str, workers: str) -> None:
    started = time.perf_counter()
    Path(output).mkdir()
    with ThreadPoolExecutor(int(workers)) as pool:
        shards = Path(source).glob("*.safetensors")
        for task in [pool.submit(quantize_shard, shard, Path(output), device) for shard in shards]:
            task.result()
    print(f"{time.perf_counter() - started:.3f} s after imports")


if __name__ == "__main__":
    main(*sys.argv[1:])
