"""What describes a family, and the parts of a config that several share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxpriv.errors import require
from jaxpriv.models.transformer import Architecture

_ACTIVATIONS = {
    "gelu": "gelu", "gelu_new": "gelu_tanh", "gelu_fast": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu", "silu": "silu", "swish": "silu",
}  # fmt: skip


@dataclass(frozen=True)
class Config:
    """A `config.json`. A null counts as absent."""

    values: Mapping[str, Any]

    def get(self, key: str, default: Any = None) -> Any:
        return default if self.values.get(key) is None else self.values[key]

    def size(self, key: str, default: int | None = None) -> int:
        value = self.get(key, default)
        require(type(value) is int and value > 0, f"'{key}' must be a whole number above 0, and is {value}.")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        require(type(value) in (int, float) and value > 0, f"'{key}' must be a number above 0, and is {value}.")
        return float(value)

    def activation(self, key: str, default: str) -> str:
        name = str(self.get(key, default))
        require(name in _ACTIVATIONS, f"'{key}' is '{name}', which is not supported.")
        return _ACTIVATIONS[name]


@dataclass(frozen=True)
class Family:
    """How a checkpoint maps onto `Transformer`.

    Attributes:
        names: The checkpoint's path for each of our modules. `{}` stands for a layer's number.
        prefix: What a checkpoint of the bare model leaves out of its keys.
        heads: The paths that the head goes by.
        ignored: Matches the keys that hold no weights of this model, such as stored masks.
        transposed: Whether the layers' matrices are stored as [in, out].
    """

    architecture: Callable[[Config], Architecture]
    names: Mapping[str, str]
    prefix: str
    heads: tuple[str, ...] = ("lm_head",)
    ignored: str = r".*\.((attn|attention)\.(bias|masked_bias)|rotary_emb\.inv_freq)"
    transposed: bool = False

    def paths(self, module: str, depth: int) -> list[tuple[str, ...]]:
        """For each layer of a module, or for the one that it is, the paths that it may go by."""
        if module == "head":
            return [(*self.heads, *(f"{self.prefix}{head}" for head in self.heads))]
        paths = [self.names[module].format(layer) for layer in range(depth if "{}" in self.names[module] else 1)]
        return [(path, path.removeprefix(self.prefix)) for path in paths]

    def tail(self, module: str) -> str:
        """The end of a module's path that is the same in every layer, such as `attn.c_proj`."""
        return self.names[module].rpartition("{}." if "{}" in self.names[module] else ".")[2]


def in_layers(container: str, **names: str) -> dict[str, str]:
    return {f"layers/{ours}": f"{container}.{{}}.{theirs}" for ours, theirs in names.items()}


def rotary_frequencies(config: Config, head_width: int, *, theta: float, share: float) -> tuple[float, ...]:
    """`theta` and `share` apply unless the rope's own settings give them."""
    rope = Config(config.get("rope_scaling") or config.get("rope_parameters") or {})
    rotated = int(head_width * rope.number("partial_rotary_factor", share))
    frequencies = rope.number("rope_theta", theta) ** -(np.arange(0, rotated, 2) / rotated)
    kind = rope.get("rope_type", rope.get("type", "default"))
    require(kind in ("default", "linear", "llama3"), f"its rotary positions are of the unsupported type '{kind}'.")
    if kind == "linear":
        frequencies /= rope.number("factor")
    if kind == "llama3":
        low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
        turns = rope.number("original_max_position_embeddings") * frequencies / (2 * math.pi)
        kept = np.clip((turns - low) / (high - low), 0, 1)
        frequencies *= kept + (1 - kept) / rope.number("factor")
    return tuple(frequencies.tolist())
