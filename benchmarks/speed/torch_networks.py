"""jaxpriv's built-in classifiers in PyTorch, from their weights by Flax's names."""

import itertools
from collections.abc import Mapping

import numpy as np
import torch
from torch import nn
from torch.nn import functional

_LEAVES = {"kernel": "weight", "scale": "weight", "bias": "bias"}
# From Flax's order of axes to PyTorch's, by their number.
_AXES = {1: (0,), 2: (1, 0), 4: (3, 2, 0, 1)}


class Network(nn.ModuleDict):
    """An MLP, the CNN or ResNet-18, as its layers show."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        self.start = weights
        for name in sorted({path.partition("/")[0] for path in weights}):
            self[name] = _layer(weights, name)
        for path, values in weights.items():
            self.leaf(path).data.copy_(torch.tensor(values).permute(_AXES[values.ndim]))
        self.dense = [layer for name, layer in self.items() if name.startswith("Dense")]

    def leaf(self, path: str) -> torch.Tensor:
        return self.get_parameter(torch_name(path))

    def movement(self) -> np.ndarray:
        return np.concatenate([as_flax(self.leaf(path)) - self.start[path].ravel() for path in sorted(self.start)])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if "BatchNorm_0" in self:
            x = self._residual_stages(x).mean((2, 3))
        elif "Conv_0" in self:
            for name in ("Conv_0", "Conv_1"):
                x = functional.max_pool2d(self[name](x), 2).relu()
            x = x.permute(0, 2, 3, 1).flatten(1)
        for layer in self.dense[:-1]:
            x = layer(x).relu()
        return self.dense[-1](x)

    def _residual_stages(self, x: torch.Tensor) -> torch.Tensor:
        numbers = itertools.count()

        def convolve(x: torch.Tensor, stride: int) -> torch.Tensor:
            number = next(numbers)
            kernel = self[f"Conv_{number}"].weight
            return self[f"BatchNorm_{number}"](functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2))

        x = convolve(x, 1).relu_()
        for stride in (1, 1, 2, 1, 2, 1, 2, 1):
            branch = convolve(convolve(x, stride).relu_(), 1)
            x = (branch + (convolve(x, stride) if stride > 1 else x)).relu_()
        return x


def torch_name(path: str) -> str:
    layer, _, leaf = path.partition("/")
    return f"{layer}.{_LEAVES[leaf]}"


def as_flax(tensor: torch.Tensor) -> np.ndarray:
    """Its entries in Flax's order."""
    return tensor.detach().numpy().transpose(np.argsort(_AXES[tensor.ndim])).ravel()


def _layer(weights: Mapping[str, np.ndarray], name: str) -> nn.Module:
    if name.startswith("BatchNorm"):
        return nn.BatchNorm2d(len(weights[f"{name}/scale"]))
    *window, inputs, outputs = weights[f"{name}/kernel"].shape
    if not window:
        return nn.Linear(inputs, outputs)
    return nn.Conv2d(inputs, outputs, window[0], padding=window[0] // 2, bias=f"{name}/bias" in weights)
