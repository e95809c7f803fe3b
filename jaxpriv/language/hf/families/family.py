"""What describes a family, and the parts of a config that several share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxpriv.errors import require, shortened
from jaxpriv.language.hf.unsupported import SCORE_ELSEWHERE
from jaxpriv.language.transformer import Architecture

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
        """A whole number above 0. Without a default, the key must be there."""
        value = self.get(key, default)
        require(type(value) is int and value > 0, f"'{key}' must be a whole number above 0, and is {value}.")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        require(type(value) in (int, float) and value > 0, f"'{key}' must be a number above 0, and is {value}.")
        return float(value)

    def aliased(self, **aliases: str) -> "Config":
        """Maps each alias to the key that it stands for. As in transformers, an alias wins over that key."""
        given = {key: self.values[alias] for alias, key in aliases.items() if alias in self.values}
        return Config({**self.values, **given})

    def require_only(self, key: str, supported: Any) -> None:
        """Refuses any other value."""
        value = self.get(key, supported)
        require(value == supported, f"'{key}' is {shortened(repr(value))}, which is not supported. {SCORE_ELSEWHERE}")

    def activation(self, key: str, default: str) -> str:
        name = str(self.get(key, default))
        require(name in _ACTIVATIONS, f"'{key}' is '{name}', which is not supported. {SCORE_ELSEWHERE}")
        return _ACTIVATIONS[name]


@dataclass(frozen=True)
class Family:
    """How a checkpoint maps onto `Transformer`.

    Attributes:
        names: The checkpoint's path for each of our modules. `{}` stands for a layer's number.
        prefix: What a checkpoint of the bare model leaves out of its keys.
        heads: The paths that the head goes by. The first is that of its module in transformers.
        ignored: Matches the keys that hold no weights of this model, such as stored masks.
        transposed: Whether the layers' matrices are stored as [in, out].
        usual_targets: The modules that PEFT adapts if an adapter's config names none.
        cache_windows: The keys that make transformers' cache forget early tokens, though one pass attends to them.
    """

    architecture: Callable[[Config], Architecture]
    names: Mapping[str, str]
    prefix: str
    heads: tuple[str, ...] = ("lm_head",)
    ignored: str = r".*\.((attn|attention)\.(bias|masked_bias)|rotary_emb\.inv_freq)"
    transposed: bool = False
    usual_targets: tuple[str, ...] = ("q_proj", "v_proj")
    cache_windows: tuple[str, ...] = ("sliding_window", "attention_chunk_size")

    def paths(self, module: str, depth: int) -> list[tuple[str, ...]]:
        """For each layer of a module, or for the one that it is, the paths that it may go by."""
        if module == "head":
            return [(*self.heads, f"{self.prefix}{self.heads[0]}")]
        pattern = self.names[module]
        paths = [pattern.format(layer) for layer in range(depth)] if "{}" in pattern else [pattern]
        return [(path, path.removeprefix(self.prefix)) for path in paths]

    def tail(self, module: str) -> str:
        """The end of a module's path that is the same in every layer, such as `attn.c_proj`."""
        pattern = self.names[module]
        return pattern.rpartition("{}." if "{}" in pattern else ".")[2]


def in_layers(container: str, **names: str) -> dict[str, str]:
    """Entries of `Family.names`, for modules that each layer in the list `container` has."""
    return {f"layers/{ours}": f"{container}.{{}}.{theirs}" for ours, theirs in names.items()}


def check_layer_types(config: Config, *supported: str) -> None:
    """`attention` is an older spelling of `full_attention`."""
    for kind in config.get("layer_types", ()):
        require(
            kind in (*supported, "attention"),
            f"'layer_types' holds {shortened(repr(kind))}, which is not supported. {SCORE_ELSEWHERE}",
        )


def rope_of(config: Config) -> Config:
    """The settings of the rotary positions. The older key wins."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    require(
        not any(key.endswith("attention") for key in rope),
        f"its 'rope_parameters' are given for each type of layer, which is not supported. {SCORE_ELSEWHERE}",
    )
    return Config(rope)


def rope_type(rope: Config) -> str:
    kind = rope.get("rope_type", rope.get("type", "default"))
    require(
        kind in ("default", "linear", "llama3"),
        f"its rotary positions are of the unsupported type '{kind}'. {SCORE_ELSEWHERE}",
    )
    return kind


def rotary_frequencies(config: Config, rotated: int, *, theta: float) -> tuple[float, ...]:
    """For the first `rotated` entries of a head. `theta` applies unless the rope's own settings give one."""
    rope = rope_of(config)
    frequencies = rope.number("rope_theta", theta) ** -(np.arange(0, rotated, 2) / rotated)
    if rope_type(rope) == "linear":
        frequencies /= rope.number("factor")
    if rope_type(rope) == "llama3":
        low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
        require(low < high, "'low_freq_factor' must be below 'high_freq_factor'.")
        key = "original_max_position_embeddings"  # Unlike the other keys, it wins at the top level.
        original = config.number(key, rope.number(key, config.size("max_position_embeddings")))
        kept = np.clip((original * frequencies / (2 * math.pi) - low) / (high - low), 0, 1)
        frequencies *= kept + (1 - kept) / rope.number("factor")
    return tuple(frequencies.tolist())
