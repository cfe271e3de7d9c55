"""What the modules of every model class of diffusers tell, built without their weights."""

import inspect
import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import diffusers
import torch
from diffusers.loaders.single_file_model import SINGLE_FILE_LOADABLE_CLASSES

from tests.engines.catalog import Profile
from tests.engines.diffusion.derive import quantized_names
from tests.engines.diffusion.engine import pattern_of
from tests.support.safetensors_file import frame_header
from tests.support.tool import Tool

DEPTHS = "num_layers", "num_single_layers", "n_layers"


def empty_models() -> Iterator[tuple[str, Any]]:
    """Those classes whose defaults make a model, with few blocks."""
    for name in sorted(dir(diffusers.models)):
        model_class = getattr(diffusers.models, name)
        if not inspect.isclass(model_class) or not issubclass(model_class, diffusers.ModelMixin):
            continue
        parameters = inspect.signature(model_class.__init__).parameters
        depths = [key for key in DEPTHS if key in parameters]
        for config in {key: 2 for key in depths if isinstance(parameters[key].default, int)}, {}:
            try:
                with torch.device("meta"):
                    model: Any = model_class(**config)
            except Exception:
                continue
            if model.state_dict():
                yield name, model
            break


def write_hollow(folder: Path, name: str, state: Mapping[str, Any]) -> Path:
    """A folder whose weights are a hole in their file, which is enough for a dry run."""
    header, end = {}, 0
    for key, tensor in state.items():
        start, end = end, end + 2 * tensor.numel()
        header[key] = {"dtype": "BF16", "shape": list(tensor.shape), "data_offsets": [start, end]}
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"_class_name": name}))
    with (folder / "diffusion_pytorch_model.safetensors").open("wb") as file:
        file.truncate(file.write(frame_header(header)) + end)
    return folder


@cache
def weights_read_by(module_class: type) -> set[str]:
    """The paths to the layers whose weights it reads without calling them, as for their dtype."""
    if not module_class.__module__.startswith("diffusers."):
        return set()
    methods = inspect.getmembers(module_class, inspect.isfunction)
    sources = [
        inspect.getsource(method)
        for name, method in methods
        if not re.search("init|fuse|reset|load|from_", name)
        and method.__module__.startswith("diffusers.models")
    ]
    paths = re.findall(r"self((?:\.\w+|\[\d+\])+)\.weight\b", "\n".join(sources))
    return {re.sub(r"\[(\d+)\]", r".\1", path)[1:] for path in paths}


def needs_wide(model: Any, names: list[str]) -> set[str]:
    modules = dict(model.named_modules())
    read = {
        f"{name}.{path}".lstrip(".")
        for name, module in modules.items()
        for path in weights_read_by(module.__class__)
    }
    layers = [name.removesuffix(".weight") for name in names]
    # sdnq goes by the name of a module's class, and so passes over subclasses.
    return {
        pattern_of(layer)
        for layer in layers
        if layer in read or type(modules.get(layer)).__name__ != "Linear"
    }


def survey(tool: Tool) -> list[Profile]:
    """No profile lists a linear layer, so fp8conv still calls these models untested."""
    single_files = tuple(getattr(diffusers, name) for name in SINGLE_FILE_LOADABLE_CLASSES)
    profiles = []
    for name, model in empty_models():
        folder = write_hollow(tool.cwd / "hollow", name, model.state_dict())
        if tool.attempt("quantize", folder, "--dry-run", "--layout", "sdnq").returncode:
            continue  # it has no linear layer
        profile = Profile(name, "diffusers")
        names = quantized_names(tool, folder, "--layout", "sdnq")
        wide = needs_wide(model, names)
        # Pipelines cast their inputs to the type of the first parameter, unless sdnq steps in.
        first = {
            pattern_of(key) for key in list(dict(model.named_parameters()))[:1] if key in names
        }
        lists = {"sdnq-e4m3": wide, "sdnq-e5m2": wide, "bfl": wide | first}
        profile.loads = {key: layers for key, layers in lists.items() if layers}
        if not isinstance(model, single_files):
            profile.loads.pop("bfl", None)
            profile.fails["bfl"] = "error"
        profiles += [profile] if profile.loads or profile.fails else []
    return profiles
