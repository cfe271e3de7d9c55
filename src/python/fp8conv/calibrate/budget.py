"""How wide the blocks can be for the file to stay small."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from fp8conv.calibrate import method
from fp8conv.calibrate.model import Model
from fp8conv.calibrate.moments import stored_bytes

# Experts that are modules of their own, not matrices of a stack.
EXPERT_NUMBER = re.compile(r"(?<=experts\.)\d+(?=\.)")


@dataclass(frozen=True)
class Widths:
    dense: int
    expert: int

    def for_expert(self, tokens: int) -> int:
        if tokens < method.FEWEST_FEEDBACK_TOKENS:
            return 0
        return min(
            self.expert, tokens // method.EXPERT_TOKENS_PER_TURN // method.TILE * method.TILE
        )


def _bytes(inputs: Counter[int], widest: int) -> int:
    return sum(count * stored_bytes(columns, widest) for columns, count in inputs.items())


def _widest(inputs: Counter[int], room: float) -> int:
    widths = range(method.WIDEST_BLOCK, 0, -method.TILE)
    return next((width for width in widths if _bytes(inputs, width) <= room), 0)


def choose_widths(model: Model) -> Widths:
    """Counts as if no two layers shared an input. Experts get the room that is left."""
    dense: Counter[int] = Counter()
    experts: Counter[int] = Counter()
    for layer in model.layers.values():
        for prefix, module in layer.named_modules():
            for name, weight in module.named_parameters(prefix, recurse=False):
                if weight.ndim == 2 and not name.endswith("bias"):
                    (experts if EXPERT_NUMBER.search(name) else dense)[weight.shape[1]] += 1
                elif weight.ndim == 3 and "conv" not in name:
                    columns = max(weight.shape[1:])
                    if hasattr(module, "is_transposed"):
                        columns = weight.shape[1 if module.is_transposed else 2]
                    experts[columns] += len(weight)
                    dense[columns] += 1
    room = max(method.BUDGET_BYTES, method.BUDGET_BYTES_PER_PARAMETER * model.parameter_count)
    widest = _widest(dense, room - _bytes(experts, 0))
    return Widths(widest, _widest(experts, room - _bytes(dense, widest)))
