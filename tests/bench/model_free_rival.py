"""Per-row FP8 by llm-compressor. Arguments: INPUT OUTPUT DEVICE WORKERS."""

import contextlib
import io
import sys
import time

from llmcompressor import model_free_ptq


def main(source: str, output: str, device: str, workers: str) -> None:
    started = time.perf_counter()
    with contextlib.redirect_stderr(io.StringIO()):  # progress bars
        model_free_ptq(
            source,
            output,
            scheme="FP8_DYNAMIC",
            ignore=["lm_head", "model.embed_tokens"],
            max_workers=int(workers),
            device=device,
        )
    print(f"{time.perf_counter() - started:.3f} s after imports")


if __name__ == "__main__":
    main(*sys.argv[1:])
