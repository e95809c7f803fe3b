"""The table of attacks, and the choice of those that a set of signals allows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxpriv.attacks import label_only, lira, ratio, threshold
from jaxpriv.attacks.settings import AttackSettings
from jaxpriv.errors import listing, require, suggest
from jaxpriv.signals.table import Signals

_NEEDS = {
    "untrained": "shadow models that did not train on the audited records",
    "trained": "shadow models that trained on the audited records",
    "population": "a population of held-out records",
    "gradnorm": "the model's weights",
}


@dataclass(frozen=True)
class Attack:
    """`score` gives [targets, audited records]. `needs` holds keys of `_NEEDS`."""

    score: Callable[[Signals, AttackSettings], np.ndarray]
    needs: tuple[str, ...] = ()
    by_default: bool = True


ATTACKS = {
    "loss": Attack(threshold.loss),
    "entropy": Attack(threshold.entropy),
    "modified_entropy": Attack(threshold.modified_entropy),
    "lira_online": Attack(lira.online, ("untrained", "trained")),
    "lira_offline": Attack(lira.offline, ("untrained",)),
    "rmia_online": Attack(ratio.rmia_online, ("untrained", "trained", "population")),
    "rmia_offline": Attack(ratio.rmia_offline, ("untrained", "population")),
    "base_online": Attack(ratio.base_online, ("untrained", "trained")),
    "base_offline": Attack(ratio.base_offline, ("untrained",)),
    "gradnorm": Attack(threshold.gradnorm, ("gradnorm",)),
    "label_only": Attack(label_only.label_only, ("untrained", "trained"), by_default=False),
}


def choose_attacks(
    settings: AttackSettings, member: np.ndarray, population: np.ndarray, *, paired: bool, has_weights: bool
) -> tuple[list[str], list[str]]:
    """Returns the attacks to run, and notes on those that cannot. One that was asked for by name must run.

    `member` and `population` are as in `Signals`, so that this can be settled before anything is trained.
    """
    everything = settings.names == ("all",)
    named = () if everything else settings.names
    for name in named:
        require(name in ATTACKS, f"there is no attack '{name}'. {suggest(name, ATTACKS)}")
    wanted = [name for name, attack in ATTACKS.items() if (name in named if named else attack.by_default or everything)]

    shadows = member[2 if paired else 1 :, ~population]
    covered: dict[str, Any] = {"trained": shadows.any(axis=0), "untrained": (~shadows).any(axis=0)}
    available = {side: records.any() for side, records in covered.items()}
    available |= {"population": population.any(), "gradnorm": has_weights}
    chosen: list[str] = []
    skipped: dict[str, list[str]] = {}
    for name in wanted:
        lacking = next((_NEEDS[need] for need in ATTACKS[name].needs if not available[need]), None)
        require(not (lacking and named), f"the attack {name} needs {lacking}. Add that, or leave the attack out.")
        (skipped.setdefault(lacking, []) if lacking else chosen).append(name)
    for side, records in covered.items():
        needy = [name for name in chosen if side in ATTACKS[name].needs]
        require(
            records.all() or not needy,
            f"{(~records).sum()} of {len(records)} records have no {'IN' if side == 'trained' else 'OUT'} model "
            f"among the {len(shadows)} shadows (one that {'trained' if side == 'trained' else 'did not train'} on "
            f"them), which {listing(needy, 8)} need. Train the shadows on the table that `jaxpriv plan` writes, "
            "or name other attacks.",
        )
    return chosen, [f"Not run, for lack of {lack}: {listing(names, 12)}." for lack, names in skipped.items()]
