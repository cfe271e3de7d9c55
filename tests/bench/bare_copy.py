"""What FP8 takes if computing is free: reads the shards, and writes as much as the output holds.

Arguments: INPUT OUTPUT. Each thread has a file of its own, so that none waits for another.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CHUNK_BYTES = 2 << 20
OUTPUT_SHARE = 0.565  # of the 16 GB model, whose embedding and head stay wide


def main(source: Path, output: Path) -> None:
    threads = len(os.sched_getaffinity(0))
    chunks = []
    for shard in sorted(source.glob("*.safetensors")):
        descriptor = os.open(shard, os.O_RDONLY)
        chunks += [(descriptor, at) for at in range(0, shard.stat().st_size, CHUNK_BYTES)]
    written = int(CHUNK_BYTES * OUTPUT_SHARE) // 4096 * 4096

    def copy(number: int) -> None:
        own = chunks[number * len(chunks) // threads : (number + 1) * len(chunks) // threads]
        buffer = memoryview(bytearray(CHUNK_BYTES))
        with (output / str(number)).open("wb", buffering=0) as file:
            os.posix_fallocate(file.fileno(), 0, max(1, written * len(own)))
            for descriptor, offset in own:
                os.preadv(descriptor, [buffer], offset)
                file.write(buffer[:written])

    output.mkdir()
    started = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(copy, range(threads)))
    print(f"{time.perf_counter() - started:.3f} s after imports")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
