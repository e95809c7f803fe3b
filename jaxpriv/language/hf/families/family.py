"""What describes a family, and the parts of a config that several share."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jaxpriv.errors import require, shortened
from jaxpriv.language.architecture import Architecture
from jaxpriv.language.hf.unsupported import RESTORE_CONFIG, require_supported

FULL, SLIDING = "full_attention", "sliding_attention"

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
        require(
            type(value) is int and value > 0,
            f"'{key}' must be a whole number above 0, and is {value}. {RESTORE_CONFIG}",
        )
        return value

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        require(
            type(value) in (int, float) and value > 0,
            f"'{key}' must be a number above 0, and is {value}. {RESTORE_CONFIG}",
        )
        return float(value)

    def with_defaults(self, **defaults: Any) -> "Config":
        """For keys that are missing. A null stays, since it often turns off what the default would turn on."""
        return Config({**defaults, **self.values})

    def aliased(self, **aliases: str) -> "Config":
        """Maps each alias to the key that it stands for. As in transformers, an alias wins over that key."""
        given = {key: self.values[alias] for alias, key in aliases.items() if alias in self.values}
        return Config({**self.values, **given})

    def require_only(self, key: str, supported: Any) -> None:
        """Refuses any other value."""
        value = self.get(key, supported)
        require_supported(value == supported, f"'{key}' is {shortened(repr(value))}")

    def activation(self, key: str, default: str) -> str:
        name = str(self.get(key, default))
        require_supported(name in _ACTIVATIONS, f"'{key}' is '{name}'")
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
        other_prefixes: What a checkpoint or an adapter may have in place of `prefix`.
        other_parts: For a model that also reads images, matches the paths and keys of all but its language model.
            Such a model is saved under the first of `other_prefixes`.
        text_config: For such a model, gives the language model's config from the whole one.
    """

    architecture: Callable[[Config], Architecture]
    names: Mapping[str, str]
    prefix: str
    heads: tuple[str, ...] = ("lm_head",)
    ignored: str = r".*\.((attn|attention)\.(bias|masked_bias)|rotary_emb\.inv_freq)"
    transposed: bool = False
    usual_targets: tuple[str, ...] = ("q_proj", "v_proj")
    cache_windows: tuple[str, ...] = ("sliding_window", "attention_chunk_size")
    other_prefixes: tuple[str, ...] = ()
    other_parts: str | None = None
    text_config: Callable[[Config], Config] | None = None

    def pattern(self, module: str) -> str:
        """A module's entry in `names`, whatever its place in a block."""
        return self.names[re.sub(r"/\d+/", "/", module)]

    def paths(self, module: str, architecture: Architecture) -> list[tuple[str, ...]]:
        """For each layer of a module, or for the one that it is, the paths that it may go by."""
        if module == "head":
            return [(*self.heads, f"{self.prefix}{self.heads[0]}")]
        pattern = self.pattern(module)
        paths = [pattern.format(layer) for layer in architecture.layers_of(module)] if "{}" in pattern else [pattern]
        prefixes = self.other_prefixes if self.other_parts else (*self.other_prefixes, "")
        return [(path, *(prefix + path.removeprefix(self.prefix) for prefix in prefixes)) for path in paths]

    def tail(self, module: str) -> str:
        """The end of a module's path that is the same in every layer, such as `attn.c_proj`."""
        pattern = self.pattern(module)
        return pattern.rpartition("{}." if "{}" in pattern else ".")[2]

    def is_other_part(self, key: str) -> bool:
        return self.other_parts is not None and re.fullmatch(self.other_parts, key) is not None

    def under(self, prefix: str) -> "Family":
        """With its modules' paths beginning so."""
        names = {module: prefix + path.removeprefix(self.prefix) for module, path in self.names.items()}
        return replace(self, names=names, prefix=prefix)


def in_layers(container: str, **names: str) -> dict[str, str]:
    """Entries of `Family.names`, for modules that each layer in the list `container` has."""
    return {f"layers/{ours}": f"{container}.{{}}.{theirs}" for ours, theirs in names.items()}


def check_layer_types(config: Config, *supported: str) -> None:
    """`attention` is an older spelling of `full_attention`."""
    for kind in config.get("layer_types", ()):
        require_supported(
            kind in (*supported, "attention"),
            f"'layer_types' holds {shortened(repr(kind))}",
        )


def layer_types(config: Config, usual: Sequence[str], *supported: str) -> list[str]:
    """One for each layer. `usual` applies if the config lists none."""
    check_layer_types(config, *supported)
    kinds = config.get("layer_types") or usual
    require(
        len(kinds) >= len(usual),
        f"'layer_types' must name {len(usual)} layers, and names {len(kinds)}. {RESTORE_CONFIG}",
    )
    return [FULL if kind == "attention" else kind for kind in kinds[: len(usual)]]


def with_windows(architecture: Architecture, config: Config, kinds: Sequence[str]) -> Architecture:
    """With the config's window on the layers that `kinds` call sliding."""
    windows = tuple(config.size("sliding_window") if kind == SLIDING else architecture.context for kind in kinds)
    return replace(architecture, windows=windows)
