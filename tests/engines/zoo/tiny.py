"""Tiny random models of every type that transformers has. A case is TYPE or TYPE+VARIANT."""

import copy
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from tests.engines.zoo.tiny_config import shrink
from tests.engines.zoo.tiny_names import save_as_published
from tests.engines.zoo.tiny_overrides import CHANGES, CLASSES, LEFT_OUT, PARTS, STACKED

# A type takes the first of these heads that it has.
HEADS = """IMAGE_TEXT_TO_TEXT MULTIMODAL_LM SPEECH_SEQ_2_SEQ SEQ_TO_SEQ_CAUSAL_LM MASKED_LM
    CAUSAL_LM CTC RNNT TDT ZERO_SHOT_IMAGE_CLASSIFICATION IMAGE_CLASSIFICATION OBJECT_DETECTION
    ZERO_SHOT_OBJECT_DETECTION VIDEO_CLASSIFICATION AUDIO_CLASSIFICATION DEPTH_ESTIMATION
    UNIVERSAL_SEGMENTATION SEMANTIC_SEGMENTATION TEXT_TO_WAVEFORM TEXT_TO_SPECTROGRAM RETRIEVAL
    TEXT_RECOGNITION TABLE_RECOGNITION KEYPOINT_MATCHING KEYPOINT_DETECTION IMAGE_TO_IMAGE
    IMAGE_MATTING POSE_ESTIMATION TIME_SERIES_PREDICTION VISUAL_QUESTION_ANSWERING PRETRAINING
    TOKEN_CLASSIFICATION"""
MOST_PARAMETERS = 40_000_000


def published_classes() -> dict[str, str]:
    tables = [getattr(modeling_auto, f"MODEL_FOR_{head}_MAPPING_NAMES") for head in HEADS.split()]
    tables += [modeling_auto.MODEL_MAPPING_NAMES, modeling_auto.MODEL_FOR_BACKBONE_MAPPING_NAMES]
    found: dict[str, str] = {}
    for table in tables:
        for model_type, names in table.items():
            found.setdefault(model_type, names if isinstance(names, str) else names[0])
    return found | CLASSES


CLASS_NAMES = published_classes()
CASES: tuple[str, ...] = tuple(
    sorted(
        {*CLASS_NAMES, *PARTS, *CHANGES, *(f"{name}+stacked" for name in STACKED.split())}
        - set(LEFT_OUT.split())
    )
)


def tiny_config(case: str) -> Any:
    config_class = transformers.CONFIG_MAPPING[case.partition("+")[0]]
    return shrink(config_class(**copy.deepcopy(PARTS.get(case, {}))), CHANGES.get(case, {}), {})


def randomize(model: Any) -> None:
    """Constant tensors, such as fresh biases and norms, would hide a loader's mix-ups."""
    for parameter in model.parameters():
        if not parameter.is_floating_point() or not parameter.numel():
            continue
        values = parameter.data
        if not (values.abs() < 1e6).all():
            values.zero_()
        if values.min() == values.max() or values.abs().max() < 1e-4:
            values.add_(torch.randn_like(values), alpha=0.02)
        elif values.ndim == 2 and not values.any(1).all():
            empty = ~values.any(1)
            values[empty] = 0.02 * torch.randn_like(values[empty])


def build(case: str, folder: Path) -> None:
    name = CLASS_NAMES.get(case) or CLASS_NAMES[case.partition("+")[0]]
    model_class, config = getattr(transformers, name), tiny_config(case)
    with torch.device("meta"):
        count = sum(p.numel() for p in model_class(copy.deepcopy(config)).parameters())
    if count > MOST_PARAMETERS:
        raise ValueError(f"{case} still has {count} parameters")
    torch.manual_seed(0)
    # Some classes leave parameters as torch.empty gave them. This has them filled with NaN.
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        model = model_class(config)
    finally:
        torch.use_deterministic_algorithms(was_deterministic)
    randomize(model)
    save_as_published(model.to(torch.bfloat16), folder, stacked=case.endswith("+stacked"))
