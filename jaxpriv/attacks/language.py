"""The table of attacks on a language model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from jaxpriv.attacks.tokens import TOKEN_ATTACKS
from jaxpriv.errors import require, suggest

# One value per record, by name. The measurement `tokens` always runs; it gives the default attacks' scores, and
# the mean losses `target_loss` and `base_loss`.
Measured = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class LanguageAttack:
    """`needs` names the measurements that it takes besides `tokens`."""

    score: Callable[[Measured], np.ndarray]
    needs: tuple[str, ...] = ()


def _rise(change: str, model: str) -> Callable[[Measured], np.ndarray]:
    """A member lies in a dip of the loss, so any change to the text or the weights raises it more."""
    return lambda measured: measured[f"{model}_{change}_loss"] - measured[f"{model}_loss"]


def _rise_beyond_base(change: str) -> Callable[[Measured], np.ndarray]:
    return lambda measured: _rise(change, "target")(measured) - _rise(change, "base")(measured)


LANGUAGE_ATTACKS = {name: LanguageAttack(itemgetter(name)) for name in TOKEN_ATTACKS} | {
    "neighbour": LanguageAttack(_rise("neighbour", "target"), ("neighbours",)),
    "neighbour_ref": LanguageAttack(_rise_beyond_base("neighbour"), ("neighbours",)),
    "spv": LanguageAttack(
        lambda measured: measured["target_variation"] - measured["reference_variation"], ("neighbours",)
    ),
    "mope": LanguageAttack(_rise("noisy", "target"), ("target_noise",)),
    "mope_ref": LanguageAttack(_rise_beyond_base("noisy"), ("target_noise", "base_noise")),
    "gradnorm_theta": LanguageAttack(lambda measured: -measured["weight_gradient"], ("weight_gradient",)),
    "gradnorm_x": LanguageAttack(lambda measured: -measured["target_gradient"], ("target_gradient",)),
    "gradnorm_x_ref": LanguageAttack(
        lambda measured: measured["base_gradient"] - measured["target_gradient"], ("target_gradient", "base_gradient")
    ),
    "recall": LanguageAttack(
        lambda measured: measured["prefixed_loss"] / np.maximum(measured["target_loss"], 1e-12), ("prefix",)
    ),
}


def choose_language_attacks(names: Sequence[str]) -> list[str]:
    """`default` and `all` stand for several."""
    sets = {"default": list(TOKEN_ATTACKS), "all": list(LANGUAGE_ATTACKS)}
    for name in names:
        require(name in LANGUAGE_ATTACKS | sets, f"there is no attack '{name}'. {suggest(name, LANGUAGE_ATTACKS)}")
    wanted = {each for name in names or ["default"] for each in sets.get(name, [name])}
    return [name for name in LANGUAGE_ATTACKS if name in wanted]
