"""The recipes that engines load, each with its counterpart in llm-compressor."""

from dataclasses import dataclass

# Ceilings on a tensor's relative L2 error. Right scales give about 0.027 and 0.12.
FP8_ERROR, FP4_ERROR = 0.04, 0.16


@dataclass(frozen=True)
class Recipe:
    options: tuple[str, ...]
    error_bound: float
    scheme: str | None  # a key of peers.SCHEMES


RECIPES = {
    "row": Recipe((), FP8_ERROR, "FP8_DYNAMIC"),
    "tensor": Recipe(("--scale", "tensor"), FP8_ERROR, "FP8_TENSOR"),
    "block": Recipe(("--scale", "block"), FP8_ERROR, "FP8_BLOCK"),
    "group": Recipe(("--scale", "group:64"), FP8_ERROR, "FP8_GROUP_64"),
    "mxfp8": Recipe(("--format", "mxfp8"), FP8_ERROR, "MXFP8A16"),
    "mxfp4": Recipe(("--format", "mxfp4"), FP4_ERROR, "MXFP4A16"),
    "nvfp4": Recipe(("--format", "nvfp4"), FP4_ERROR, "NVFP4A16"),
    "fp8": Recipe(("--layout", "fp8"), FP8_ERROR, None),
    "fp8-pow2": Recipe(("--layout", "fp8", "--scale-type", "pow2"), FP8_ERROR, None),
}
SHARED_RECIPES = [name for name, recipe in RECIPES.items() if recipe.scheme]
