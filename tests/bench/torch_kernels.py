"""Prints, as JSON, the bytes a second that PyTorch's kernels read and write on 2^28 elements."""

import json
import statistics
from collections.abc import Callable
from typing import Any

import torch

SIDE = 1 << 14
E4M3_MAX = 448.0
WARM_UPS, RUNS = 3, 15


def scaled(values: Any, dimensions: tuple[int, ...]) -> tuple[Any, Any]:
    values = values.float()
    scale = (values.abs().amax(dimensions, keepdim=True) / E4M3_MAX).clamp(min=1e-30)
    return (values / scale).clamp(-E4M3_MAX, E4M3_MAX).to(torch.float8_e4m3fn), scale


def swiglu(values: Any) -> Any:
    gate, up = values.chunk(2)
    return torch.nn.functional.silu(gate) * up


# The name, the input's type, and the operation.
KERNELS: tuple[tuple[str, Any, Callable[[Any], Any]], ...] = (
    ("cast to E4M3", torch.bfloat16, lambda x: x.to(torch.float8_e4m3fn)),
    ("cast from E4M3", torch.float8_e4m3fn, lambda x: x.to(torch.bfloat16)),
    ("E4M3 per row", torch.bfloat16, lambda x: scaled(x.view(-1, 4096), (1,))),
    ("E4M3 per block", torch.bfloat16, lambda x: scaled(x.view(128, 128, 128, 128), (1, 3))),
    ("E4M3, group 128", torch.bfloat16, lambda x: scaled(x.view(-1, 128), (1,))),
    ("SwiGLU", torch.bfloat16, swiglu),
)


def gb_per_s(operation: Callable[[Any], Any], source: Any) -> float:
    for _ in range(WARM_UPS):
        result = operation(source)
    moved = sum(t.nbytes for t in (source, *(result if isinstance(result, tuple) else [result])))
    # Queued back to back, so that the GPU does not wait for Python between two events.
    events = [torch.cuda.Event(enable_timing=True) for _ in range(RUNS + 1)]
    for event in events:
        operation(source)
        event.record()
    torch.cuda.synchronize()
    milliseconds = statistics.median(events[n].elapsed_time(events[n + 1]) for n in range(RUNS))
    return float(moved / milliseconds / 1e6)


def main() -> None:
    values = torch.randn(SIDE, SIDE, device="cuda", dtype=torch.bfloat16)
    rows = []
    for name, dtype, operation in KERNELS:
        source, compiled = values.to(dtype), torch.compile(operation, dynamic=False)
        rates = {"eager": gb_per_s(operation, source), "compiled": gb_per_s(compiled, source)}
        rows.append({"name": name, **rates})
    print(json.dumps({"copy_gb_per_s": gb_per_s(torch.clone, values), "rows": rows}))


if __name__ == "__main__":
    main()
