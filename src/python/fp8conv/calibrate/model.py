"""The model's own transformers code, with weights only in the parts that are running."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import nn

from fp8conv.calibrate import method
from fp8conv.calibrate.checkpoint import Checkpoint
from fp8conv.calibrate.errors import CalibrationError, first_line
from fp8conv.calibrate.naming import Conversion, find_conversions

Part = Sequence[str]  # the names of parameters and buffers that are loaded together


@dataclass(frozen=True)
class Source:
    """A tensor of the checkpoint."""

    name: str
    shape: tuple[int, ...]
    sample: torch.Tensor
    mean_square: torch.Tensor


def _source(name: str, tensor: torch.Tensor) -> Source:
    sample = tensor.flatten()[: min(tensor.shape[-1], method.SAMPLE_LENGTH)].clone()
    # By rows, so that no wider copy of the whole is made.
    norms = torch.linalg.vector_norm(tensor if tensor.is_floating_point() else 1.0 * tensor, dim=-1)
    return Source(name, tuple(tensor.shape), sample, norms.double().square().sum() / tensor.numel())


@dataclass(frozen=True)
class Weight:
    """A loaded matrix, or stack of matrices."""

    name: str
    values: torch.Tensor
    sources: list[Source]
    # If it has several sources: which of them each row and each column came from.
    origins: tuple[torch.Tensor, torch.Tensor] | None


def _without_storage(_module: nn.Module, _name: str, parameter: Any) -> nn.Parameter | None:
    return None if parameter.is_meta else nn.Parameter(parameter.to("meta"), requires_grad=False)


def _read_config(checkpoint: Checkpoint, trust_remote_code: bool) -> Any:
    try:
        config = transformers.AutoConfig.from_pretrained(
            checkpoint.folder, trust_remote_code=trust_remote_code
        )
    except Exception as error:
        reason = first_line(error)
        if "trust_remote_code" in str(error):
            reason = "it needs its own Python code; read that, then give --trust-remote-code"
        raise CalibrationError(f"{checkpoint.folder}: {reason}") from error
    for part in (config, config.get_text_config()):
        vars(part).pop("quantization_config", None)
    return config


def _build(checkpoint: Checkpoint, config: Any, dtype: torch.dtype, trust: bool) -> Any:
    factory: Any = transformers.AutoModelForCausalLM
    if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        factory = transformers.AutoModelForImageTextToText
    elif type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        factory = factory if factory.__name__ in getattr(config, "auto_map", {}) else None
    is_masked = any(
        kind in name for name in config.architectures or () for kind in ("MaskedLM", "PreTraining")
    )
    if factory is None or is_masked or getattr(config, "is_encoder_decoder", False):
        raise CalibrationError(
            f"{checkpoint.folder}: only causal language models can be calibrated, and this "
            f"{config.model_type} is none"
        )
    # Unlike on the meta device, buffers such as rotary tables are computed.
    with nn.modules.module.register_module_parameter_registration_hook(_without_storage):
        return factory.from_config(config, dtype=dtype, trust_remote_code=trust).eval()


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


class Model:
    def __init__(self, checkpoint: Checkpoint, trust_remote_code: bool) -> None:
        self.checkpoint = checkpoint
        self.device = checkpoint.device
        self.trust_remote_code = trust_remote_code
        config = _read_config(checkpoint, trust_remote_code)
        self.text_config = config.get_text_config()
        self.dtype = torch.float32
        if self.device.type == "cuda":
            stated = config.dtype or self.text_config.dtype
            self.dtype = stated if stated in (torch.float16, torch.float32) else torch.bfloat16
        self.module = _build(checkpoint, config, self.dtype, trust_remote_code)
        self.parameter_count = _size(self.module)
        self._conversions = find_conversions(self.module, checkpoint.names)
        self._divide()
        self._blanks: dict[str, torch.Tensor] = {}
        self._stand_ins: dict[str, str] = {}
        self._prepare_tensors()

    def _divide(self) -> None:
        """Finds the decoder layers, the trunk that runs them, and the parts that get loaded."""
        names = {module: name for name, module in self.module.named_modules()}
        lists = [m for m in self.module.get_decoder().modules() if isinstance(m, nn.ModuleList)]
        if not lists:
            raise CalibrationError(f"{self.checkpoint.folder}: it has no list of decoder layers")
        layers = max(lists, key=_size)
        models = [m for m in names if isinstance(m, transformers.PreTrainedModel)]
        self.trunk = [m for m in models if layers in m.modules()][-1]
        state = list(self.module.state_dict())

        def within(module: nn.Module) -> list[str]:
            return [name for name in state if name.startswith(names[module] + ".")]

        self.layers = {names[layer]: layer for layer in layers}
        self.layer_parts = [within(layer) for layer in layers]
        in_layers, in_trunk = set(within(layers)), within(self.trunk)
        self.trunk_part = [name for name in in_trunk if name not in in_layers]
        towers = [m for m in models if self.trunk not in m.modules()]
        elsewhere = {*in_trunk, *(name for tower in towers for name in within(tower))}
        self.head_part = [name for name in state if name not in elsewhere]

    def _prepare_tensors(self) -> None:
        tied: dict[int, list[str]] = {}
        wide = getattr(self.module, "_keep_in_fp32_modules_strict", None) or ()
        for name, parameter in list(self.module.named_parameters(remove_duplicate=False)):
            tied.setdefault(id(parameter), []).append(name)
            dtype = torch.float32 if any(part in name for part in wide) else parameter.dtype
            # A weight that is not loaded takes no memory, and spoils whatever uses it.
            fill = torch.nan if dtype.is_floating_point else 0
            blank = torch.full((), fill, dtype=dtype, device=self.device)
            self._blanks[name] = blank.expand(parameter.shape)
        for names in tied.values():
            stored = [name for name in names if name in self._conversions]
            self._stand_ins |= {name: stored[0] for name in names if stored and name not in stored}
        self.free(list(self._blanks))
        for name, buffer in list(self.module.named_buffers(remove_duplicate=False)):
            self._set(name, buffer.to(self.device))

    def _set(self, name: str, tensor: torch.Tensor) -> None:
        owner, _, leaf = name.rpartition(".")
        value = nn.Parameter(tensor, requires_grad=False) if name in self._blanks else tensor
        setattr(self.module.get_submodule(owner), leaf, value)

    def _conversions_for(self, part: Part) -> list[Conversion]:
        targets = dict.fromkeys(self._stand_ins.get(name, name) for name in part)
        return [self._conversions[name] for name in targets if name in self._conversions]

    def _sources(self, part: Part) -> list[str]:
        return [name for conversion in self._conversions_for(part) for name in conversion.sources]

    def _fit(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        is_parameter = name in self._blanks
        like = self._blanks[name] if is_parameter else self.module.get_buffer(name)
        if tensor.shape != like.shape or tensor.is_floating_point() < like.is_floating_point():
            raise CalibrationError(
                f"{self.checkpoint.folder}: {name} is {tensor.dtype} {list(tensor.shape)}, and "
                f"config.json calls for {like.dtype} {list(like.shape)}"
            )
        # Buffers such as a router's bias are stored wide for a reason.
        dtype = like.dtype if is_parameter else torch.promote_types(like.dtype, tensor.dtype)
        return tensor.to(dtype).contiguous()

    def load(self, part: Part, then: Part = (), describe: bool = False) -> list[Weight]:
        """`then` is the part that comes next. With `describe`, returns the weights to measure."""
        tensors = self.checkpoint.read(self._sources(part))
        self.checkpoint.read_ahead(self._sources(then))
        made: dict[str, torch.Tensor] = {}
        weights: list[Weight] = []
        for conversion in self._conversions_for(part):
            own = {name: tensors.pop(name) for name in conversion.sources}
            results = {n: self._fit(n, t) for n, t in conversion.apply(self.module, own).items()}
            made |= results
            if describe and conversion.target in part:
                weights += self._describe(conversion, own, results)
        for name in part:
            tensor = made.get(self._stand_ins.get(name, name))
            if tensor is not None:
                self._set(name, tensor)
            elif name in self._blanks and part is not self.head_part:
                raise self._lacks(name)
        head = self.module.get_output_embeddings()
        if part is self.head_part and head is not None and not any(head.weight.stride()):
            raise self._lacks("the output head")
        return weights

    def _lacks(self, what: str) -> CalibrationError:
        return CalibrationError(f"{self.checkpoint.folder}: it has no tensor for {what}")

    def _describe(
        self,
        conversion: Conversion,
        tensors: dict[str, torch.Tensor],
        results: dict[str, torch.Tensor],
    ) -> list[Weight]:
        matrices = {name: t for name, t in results.items() if t.ndim in (2, 3) and t.numel()}
        if not matrices:
            return []
        sources = [_source(name, tensor) for name, tensor in tensors.items()]
        if len(sources) == 1:
            return [Weight(name, values, sources, None) for name, values in matrices.items()]
        marks = conversion.trace(self.module, tensors)
        return [
            Weight(
                name, values, sources, (marks[name][..., 0].clone(), marks[name][..., 0, :].clone())
            )
            for name, values in matrices.items()
        ]

    def free(self, part: Part) -> None:
        for name in part:
            if name in self._blanks:
                self._set(name, self._blanks[name])

    @contextlib.contextmanager
    def loaded(self, part: Part, then: Part = (), describe: bool = False) -> Iterator[list[Weight]]:
        weights = self.load(part, then, describe)
        try:
            yield weights
        finally:
            weights.clear()
            self.free(part)
