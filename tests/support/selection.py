"""Which tensors a run quantized, and which a loader will expect to be wide."""

import re
from pathlib import Path

from tests.support.model_folder import read_config
from tests.support.tool import by_name, read_report


def quantized_names(output: Path) -> set[str]:
    entries = by_name(read_report(output))
    return {name for name, entry in entries.items() if entry["action"] == "quantized"}


def ignored_by(folder: Path, weight_name: str) -> bool:
    """Reads the list as compressed-tensors does, or as vLLM does for the fp8 layout."""
    config, module = read_config(folder)["quantization_config"], weight_name.removesuffix(".weight")
    return any(
        re.match(entry[3:], module) if entry.startswith("re:") else entry == module
        for entry in config["ignore" if "ignore" in config else "ignored_layers"]
    )
