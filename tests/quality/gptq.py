"""llm-compressor's GPTQ, as the rival of calibrated rounding. It rounds the weights alone."""

import math
from pathlib import Path
from typing import Any

import torch
from compressed_tensors.quantization import preset_name_to_scheme
from datasets import Dataset
from llmcompressor import logger, oneshot
from llmcompressor.modifiers.gptq import GPTQModifier
from tokenizers import Tokenizer, models
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

# By fp8conv's name for the format. The first is llm-compressor's default.
OBSERVERS = {
    "nvfp4": ("memoryless_minmax", "nvfp4_expanded_mse", "imatrix_mse", "nvfp4_expanded_imatrix"),
    "int4": ("memoryless_minmax", "memoryless_mse", "imatrix_mse"),
}
DAMPINGS = 0.01, 0.03, 0.1, 0.3


def gptq(
    folder: Path,
    windows: torch.Tensor,
    dtype: torch.dtype,
    form: str = "nvfp4",
    observer: str = "memoryless_minmax",
    damping: float = DAMPINGS[0],
    is_hurried: bool = True,
) -> Any:
    """The quantized model, ready to run or to save. Hurrying changes only the speed."""
    logger.remove()  # it logs to stdout
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, device_map=device)
    scheme = preset_name_to_scheme("W4A16" if form == "int4" else "NVFP4A16", ["Linear"])
    scheme.weights.observer = observer
    if form == "int4":  # the groups that fp8conv chooses
        sizes = model.config.hidden_size, model.config.intermediate_size
        scheme.weights.group_size = math.gcd(128, *sizes)
    samples = {"input_ids": windows.tolist(), "attention_mask": torch.ones_like(windows).tolist()}
    oneshot(
        model=model,
        # It wants one, though the samples are tokens already.
        processor=PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE())),
        dataset=Dataset.from_dict(samples),
        recipe=GPTQModifier(
            config_groups={"all": scheme}, ignore=["lm_head"], dampening_frac=damping
        ),
        num_calibration_samples=len(windows),
        max_seq_length=windows.shape[1],
        **({"batch_size": 16, "sequential_offload_device": device} if is_hurried else {}),
    )
    return model
