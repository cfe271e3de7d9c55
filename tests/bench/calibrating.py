"""To NVFP4 from the same random tokens.

Arguments: fp8conv|gptq|statistics INPUT OUTPUT EXECUTABLE
"""

import importlib
import json
import os
import sys
import time
from pathlib import Path

import torch

import fp8conv
from fp8conv.calibrate import calibrate

WINDOWS = 128, 512


def main(way: str, source: Path, output: Path) -> None:
    vocabulary = json.loads((source / "config.json").read_text())["vocab_size"]
    windows = torch.randint(vocabulary, WINDOWS, generator=torch.Generator().manual_seed(0))
    rival = importlib.import_module("tests.quality.gptq") if way == "gptq" else None
    for module in "fp8conv.calibrate.layerwise", "transformers.models.llama.modeling_llama":
        importlib.import_module(module)
    started = time.perf_counter()
    if rival:
        rival.gptq(source, windows, torch.bfloat16, is_hurried=False).save_pretrained(output)
    elif way == "statistics":
        calibrate(source, output, windows=windows)
    else:
        statistics = calibrate(source, output.with_suffix(".safetensors"), windows=windows).output
        fp8conv.quantize(source, output=output, format="nvfp4", calibration=statistics)
    print(f"{time.perf_counter() - started:.3f} s after imports")


if __name__ == "__main__":
    os.environ["FP8CONV"] = sys.argv[4]
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
