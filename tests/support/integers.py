"""Integer checkpoints as other tools pack them, built by hand from random codes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.support.dialects import MODULE, Checkpoint
from tests.support.tensor import Tensor

AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def pack(codes: NDArray[Any], bits: int) -> NDArray[np.int32]:
    """Each row as a stream of bits in 32-bit words, the lowest bit first."""
    stream = (codes[..., None] >> np.arange(bits) & 1).astype(np.uint8).reshape(len(codes), -1)
    stream = np.pad(stream, ((0, 0), (0, -stream.shape[1] % 32)))
    return np.ascontiguousarray(np.packbits(stream, axis=1, bitorder="little")).view(np.int32)


def words(values: NDArray[Any]) -> Tensor:
    return Tensor("I32", np.ascontiguousarray(values, np.int32))


@dataclass(frozen=True)
class Layer:
    bits: int = 4
    group: int = 32  # -1 for whole rows
    shape: tuple[int, int] = (96, 160)
    symmetric: bool = False
    reordered: bool = False
    module: str = MODULE

    def draw(self) -> tuple[NDArray[Any], ...]:
        """Unsigned codes and zeros, f16 scales of either sign, each column's group, and values."""
        random = np.random.default_rng([self.bits, *self.shape, len(self.module)])
        rows, cols = self.shape
        groups = np.arange(cols) // (self.group if self.group > 0 else cols)
        size = rows, groups[-1] + 1
        if self.reordered:
            groups = random.permutation(groups)
        codes = random.integers(2**self.bits, size=self.shape)
        zeros = random.integers(2**self.bits, size=size)
        if self.symmetric:
            zeros[:] = 2 ** (self.bits - 1)
        scales = (random.uniform(0.001, 0.01, size) * random.choice([-1, 1], size)).astype("f2")
        values = (codes - zeros[:, groups]).astype("f4") * scales[:, groups].astype("f4")
        return codes, zeros, scales, groups, values

    def _checkpoint(
        self, tensors: dict[str, Tensor], values: NDArray[Any], config: dict[str, Any]
    ) -> Checkpoint:
        named = {f"{self.module}.{name}": tensor for name, tensor in tensors.items()}
        return Checkpoint(named, {f"{self.module}.weight": values}, config)

    def gptq(self, writer: str = "autogptq") -> Checkpoint:
        """`writer` may also be "gptqmodel", or "v2"."""
        codes, zeros, scales, groups, values = self.draw()
        config = {"quant_method": "gptq", "bits": self.bits, "group_size": self.group}
        config |= {"desc_act": self.reordered, "sym": self.symmetric}
        stored = pack(zeros.T - (writer == "autogptq"), self.bits)
        if writer == "gptqmodel":
            stored = stored - np.int32((2**32 - 1) // (2**self.bits - 1))
            config["meta"] = {"quantizer": ["gptqmodel:2.2.0"]}
        if writer == "v2":
            config["checkpoint_format"] = "gptq_v2"
        tensors = {
            "qweight": words(pack(codes, self.bits).T),
            "qzeros": words(stored),
            "scales": Tensor("F16", scales.T.copy()),
            "g_idx": words(groups),
        }
        return self._checkpoint(tensors, values, config)

    def awq(self) -> Checkpoint:
        codes, zeros, scales, _, values = self.draw()
        order = np.arange(self.shape[0]).reshape(-1, 8)[:, AWQ_ORDER].ravel()
        tensors = {
            "qweight": words(pack(codes[order].T, 4)),
            "qzeros": words(pack(zeros[order].T, 4)),
            "scales": Tensor("F16", scales.T.copy()),
        }
        config = {"quant_method": "awq", "bits": 4, "group_size": self.group, "version": "gemm"}
        return self._checkpoint(tensors, values, config)

    def compressed_tensors(self, packed: bool = True, packs_zeros: bool = True) -> Checkpoint:
        codes, zeros, scales, groups, values = self.draw()
        middle = 2 ** (self.bits - 1)
        tensors = {"weight_scale": Tensor("F16", scales)}
        if packed:
            tensors["weight_packed"] = words(pack(codes, self.bits))
            tensors["weight_shape"] = Tensor.of("I64", self.shape)
        else:
            tensors["weight"] = Tensor.of("I8", codes - middle)
        if not self.symmetric:
            tensors["weight_zero_point"] = (
                words(pack(zeros.T, self.bits).T)
                if packed and packs_zeros
                else Tensor.of("I8", zeros - middle)
            )
        if self.reordered:
            tensors["weight_g_idx"] = words(groups)
        weights = {
            "type": "int",
            "num_bits": self.bits,
            "symmetric": self.symmetric,
            "strategy": "group" if self.group > 0 else "channel",
            "group_size": self.group,
            "actorder": "group" if self.reordered else None,
        }
        config = {
            "quant_method": "compressed-tensors",
            "format": "pack-quantized" if packed else "int-quantized",
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        }
        return self._checkpoint(tensors, values, config)
