"""A config's rotary positions, and the ways of stretching them over a longer context."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxpriv.errors import require
from jaxpriv.language.architecture import Architecture
from jaxpriv.language.hf.families.family import Config
from jaxpriv.language.hf.unsupported import RESTORE_CONFIG, require_supported

ORIGINAL_CONTEXT = "original_max_position_embeddings"


class Rotation(NamedTuple):
    """One layer's rotary positions.

    Attributes:
        frequencies, scale: As in `Architecture`.
        context: The most tokens for which they hold, if a longer text would get others.
    """

    frequencies: np.ndarray
    scale: float = 1.0
    context: int | None = None


def rope_of(config: Config) -> Config:
    """The settings of the rotary positions. The older key wins."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    require_supported(
        not any(key.endswith("attention") for key in rope),
        "its 'rope_parameters' are given for each type of layer",
    )
    # Unlike the other keys, this one wins at the top level.
    on_top = config.get(ORIGINAL_CONTEXT)
    return Config(rope if on_top is None else {**rope, ORIGINAL_CONTEXT: on_top})


def rope_type(rope: Config) -> str:
    return rope.get("rope_type", rope.get("type", "default"))


def read_rotation(config: Config, rope: Config, rotated: int, *, theta: float) -> Rotation:
    """For the first `rotated` entries of a head. `theta` applies unless `rope` gives one."""
    kind = rope_type(rope)
    require_supported(kind in _TYPES, f"its rotary positions are of the type '{kind}'")
    context = config.size("max_position_embeddings")
    filled = {
        "rope_theta": rope.number("rope_theta", theta),
        "max_position_embeddings": context,
        ORIGINAL_CONTEXT: rope.get(ORIGINAL_CONTEXT, context),
    }
    plain = filled["rope_theta"] ** -(np.arange(0, rotated, 2) / rotated)
    return _TYPES[kind](Config({**rope.values, **filled}), plain)


def with_partial_rotation(architecture: Architecture, config: Config, rope: Config, usual_share: float) -> Architecture:
    """For a family that rotates the share of each head that its config gives."""
    share = rope.number("partial_rotary_factor", config.number("partial_rotary_factor", usual_share))
    rotated = int(architecture.head_width * share)
    require(
        0 < rotated + rotated % 2 <= architecture.head_width,
        f"its rotary positions turn {rotated} entries of a head of {architecture.head_width}. Check 'head_dim' and "
        "'partial_rotary_factor'.",
    )
    return with_rotations(architecture, [read_rotation(config, rope, rotated, theta=config.number("rope_theta", 1e4))])


def with_rotations(architecture: Architecture, rotations: Sequence[Rotation]) -> Architecture:
    """`rotations` holds one for all layers, or one for each."""
    return replace(
        architecture,
        frequencies=tuple(tuple(each.frequencies.tolist()) for each in rotations),
        rotary_scales=tuple(each.scale for each in rotations),
        context=min([architecture.context, *(each.context for each in rotations if each.context)]),
    )


def _unchanged(rope: Config, plain: np.ndarray) -> Rotation:
    return Rotation(plain)


def _linear(rope: Config, plain: np.ndarray) -> Rotation:
    return Rotation(plain / rope.number("factor"))


def _llama3(rope: Config, plain: np.ndarray) -> Rotation:
    low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    require(low < high, f"'low_freq_factor' must be below 'high_freq_factor'. {RESTORE_CONFIG}")
    kept = np.clip((rope.number(ORIGINAL_CONTEXT) * plain / (2 * math.pi) - low) / (high - low), 0, 1)
    return Rotation(plain * (kept + (1 - kept) / rope.number("factor")))


def _yarn(rope: Config, plain: np.ndarray) -> Rotation:
    """Peng et al., arXiv 2309.00071: fast pairs stay, slow ones are stretched, and a ramp lies between."""
    factor, pairs = _stretch(rope), len(plain)

    def pair_that_turns(times: float) -> float:
        """Which pair turns so many times over the original context."""
        return pairs * math.log(rope.number(ORIGINAL_CONTEXT) / (2 * math.pi * times), rope.number("rope_theta"))

    def sharpening(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    first, last = pair_that_turns(rope.get("beta_fast") or 32), pair_that_turns(rope.get("beta_slow") or 1)
    if rope.values.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    stretched = np.clip((np.arange(pairs) - first) / (last - first or 0.001), 0, 1)
    scale = sharpening(1)
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        scale = sharpening(rope.number("mscale")) / sharpening(rope.number("mscale_all_dim"))
    return Rotation(plain * (1 - stretched + stretched / factor), rope.number("attention_factor", scale))


def _longrope(rope: Config, plain: np.ndarray) -> Rotation:
    """Its short factors. Past the original context, transformers gives the long ones to a whole batch."""
    divisors = np.array(rope.get("short_factor", ()), float)
    require(
        divisors.shape == plain.shape and (divisors > 0).all(),
        f"'short_factor' must list {len(plain)} numbers above 0. {RESTORE_CONFIG}",
    )
    original = rope.size(ORIGINAL_CONTEXT)
    scale = math.sqrt(1 + math.log(max(_stretch(rope), 1), original))
    return Rotation(plain / divisors, rope.number("attention_factor", scale), context=original)


def _stretch(rope: Config) -> float:
    """How many times longer the context was made."""
    return rope.number("factor", rope.size("max_position_embeddings") / rope.number(ORIGINAL_CONTEXT))


_TYPES: dict[str, Callable[[Config, np.ndarray], Rotation]] = {
    "default": _unchanged,
    "dynamic": _unchanged,  # It stretches only for a text that is longer than the context.
    "linear": _linear,
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
}
