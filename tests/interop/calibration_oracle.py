"""The calibrator's figures the plain way: the whole model in memory, hooks and autograd."""

import json
from collections import defaultdict
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file
from torch import nn

from fp8conv.calibrate import method
from tests.interop.loading import load


class Statistics:
    """A statistics file, read as docs/calibration.md describes it."""

    def __init__(self, path: Path):
        self.tensors = load_file(path)
        with safe_open(path, "pt") as file:
            vars(self).update(json.loads(file.metadata()["fp8conv_calibration"]))

    def blocks(self, name):
        """Each block's columns, and its A D A'."""
        width = self.inputs[name]["block"]
        tiles = iter(self.tensors[f"{name}.factors"].double())
        order, pivots = (self.tensors[f"{name}.{s}"].split(width) for s in ("order", "pivots"))
        for columns, d in zip(order, pivots, strict=True):
            a = torch.eye(width, dtype=torch.float64)
            for across in range(0, len(columns), 32):
                for down in range(0, across + 1, 32):
                    a[down : down + 32, across : across + 32] += next(tiles)
            a = a[: len(columns), : len(columns)]
            yield columns.long(), a * d @ a.T
        assert next(tiles, None) is None


class PlainExperts(nn.Module):
    """Mixtral's experts as its checkpoint has them."""

    def __init__(self, weights, prefix, count):
        super().__init__()
        for expert in range(count):
            layers = nn.ModuleDict()
            for name in ("w1", "w2", "w3"):
                weight = weights[f"{prefix}.{expert}.{name}.weight"].float()
                layers[name] = nn.Linear(*weight.shape[::-1], bias=False)
                layers[name].weight.data = weight
            self.add_module(str(expert), layers)

    def forward(self, states, chosen, shares):
        total = torch.zeros_like(states)
        for number, expert in enumerate(self.children()):
            token, place = torch.where(chosen == number)
            x = states[token]
            y = expert["w2"](F.silu(expert["w1"](x)) * expert["w3"](x))
            total = total.index_add(0, token, y * shares[token, place, None])
        return total


class Oracle:
    """Each linear layer's inputs, outputs and gradients, by its name in the checkpoint."""

    def __init__(self, folder: Path, windows: torch.Tensor, seed: int = 0):
        model = load(folder, dtype=torch.float32)
        is_mixtral = model.config.model_type == "mixtral"
        if is_mixtral:
            weights = load_file(folder / "model.safetensors")
            for i, layer in enumerate(model.model.layers):
                prefix = f"model.layers.{i}.block_sparse_moe.experts"
                layer.mlp.experts = PlainExperts(weights, prefix, model.config.num_local_experts)
        self.tokens = windows.numel()
        self.inputs, self.outputs, results = {}, {}, {}
        readers = defaultdict(list)

        def see(name, module, x, y):
            y.retain_grad()
            results[name] = y
            self.inputs[name] = x.detach().flatten(0, -2).double()
            self.outputs[name] = self.inputs[name] @ module.weight.detach().double().T
            readers[self.inputs[name].numpy().tobytes()].append(name)

        for name, module in model.named_modules():
            if isinstance(module, nn.Linear):
                name = name.replace(".mlp.", ".block_sparse_moe.") if is_mixtral else name
                module.register_forward_hook(lambda m, x, y, n=name: see(f"{n}.weight", m, x[0], y))
        result = model(windows, use_cache=True)
        self.cache = result.past_key_values
        logits = result.logits.flatten(0, 1)
        chances = torch.rand(len(logits), generator=torch.Generator().manual_seed(seed))
        labels = (logits.detach().double().softmax(-1).cumsum(-1) <= chances[:, None]).sum(-1)
        F.cross_entropy(logits, labels, reduction="sum").backward()
        self.gradients = {
            n: y.grad.flatten(0, -2).double().square().sum(-1) for n, y in results.items()
        }
        self.importance = {
            name: sum(self.gradients[other] for other in names) ** method.GRADIENT_POWER
            for names in readers.values()
            for name in names
        }

    def damped_moments(self, name):
        x, g = self.inputs[name], self.importance[name]
        h = (x * g[:, None]).T @ x / g.sum()
        d = h.diagonal()
        share = torch.tensor(method.DAMPING * (method.DAMPED_TOKENS / len(x)) ** 0.5)
        return h + share.clamp(*method.DAMPING_LIMITS) * torch.diag(d + d.median())
