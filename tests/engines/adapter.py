"""What a module of tests/engines/adapters provides: one engine's own loader, run on a CPU."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from torch import Tensor


@dataclass
class Loaded:
    """What an engine ends up holding."""

    # Every floating-point parameter, under the name and in the shape that it has in the wide
    # model. Codes are decoded as the engine's kernels would, with the scales that it holds.
    # What the loader never filled is NaN.
    values: dict[str, Tensor]
    # The names among those that it holds, or was given, as codes.
    quantized: set[str] = field(default_factory=set)


@dataclass
class Structure:
    """How an engine consults a config's list of the layers that stay wide."""

    # For each parameter that it would build quantized, the names that must all be on the list to
    # prevent that. One that ends in "." stands for that module and all below it.
    listed_as: dict[str, list[str]]
    # What it turns a plain entry of that list into before it compares.
    rename: Callable[[str], str] = str
    # Linear layers that no file stores, in any class of this model type: tied heads.
    unstored: list[str] = field(default_factory=list)


class RunFailed(Exception):
    """The model loaded, but did not run. `stage` is "forward" or "generate"."""

    def __init__(self, stage: str, cause: BaseException) -> None:
        super().__init__(f"{type(cause).__name__}: {cause}")
        self.stage = stage


class Adapter(Protocol):
    VERSION: str

    def supports(self, folder: Path) -> bool:
        """Whether the engine has a class for this architecture. Quick."""

    def load(self, folder: Path) -> Loaded:
        """For a wide or a quantized folder. Raises what the engine raises."""

    def activation_scales(self, folder: Path) -> dict[str, list[float]]:
        """Its parameters for the scales of inputs, keys and values, once it has loaded them."""

    def structure(self, folder: Path) -> Structure:
        """For a wide folder."""
