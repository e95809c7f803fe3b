"""Lower bounds on ε from an attack's guesses. A bound of 0 means that nothing was shown."""

import math
from collections.abc import Iterable

import numpy as np
from scipy import optimize, special

# Fixed beforehand, as shares of the records. The significance is divided among all that is tried.
_GUESSED_SHARES = (0.005, 0.02, 0.1, 0.5)


def one_run_p_value(epsilon: float, canaries: int, attack_scores: int, correct: int, delta: float) -> float:
    """The most that (ε, δ)-DP allows the chance of so many right guesses to be (Steinke et al., arXiv 2305.08846)."""
    fewer = np.arange(1, correct + 1)
    at_least = special.bdtrc(correct - 1 - np.arange(correct + 1), attack_scores, special.expit(epsilon))
    return min(at_least[0] + 2 * canaries * delta * ((at_least[1:] - at_least[0]) / fewer).max(initial=0), 1.0)


def one_run_bound(canaries: int, attack_scores: int, correct: int, delta: float, significance: float = 0.05) -> float:
    """For one model that included each of `canaries` by its own coin."""

    def excess(epsilon: float) -> float:
        return one_run_p_value(epsilon, canaries, attack_scores, correct, delta) - significance

    return float(optimize.brentq(excess, 0, 40, xtol=1e-6)) if excess(0) < 0 else 0.0


def clopper_pearson_bound(
    members: int, non_members: int, found: int, false_alarms: int, delta: float, significance: float = 0.05
) -> float:
    """Takes every guess as a trial of its own, so for the records of one model it is only an estimate."""

    def upper(count: int, trials: int) -> float:
        return 1.0 if count == trials else float(special.betaincinv(count + 1, trials - count, 1 - significance / 2))

    errors = upper(false_alarms, non_members), upper(members - found, members)
    return math.log(max(1, *((1 - delta - one) / other for one, other in (errors, errors[::-1]))))


def best_bounds(attacks: Iterable[np.ndarray], member: np.ndarray, delta: float) -> dict[str, float]:
    """The highest of each bound over the attacks' scores [N], and over a grid of how many records to guess on."""
    # Shuffled, so that ties are broken without a look at membership, and even, as a fair coin would leave the sides.
    random = np.random.default_rng(0)
    sides = [random.permutation(np.flatnonzero(side)) for side in (member, ~member)]
    kept = random.permutation(np.concatenate([side[: min(map(len, sides))] for side in sides]))
    records, truths = len(kept), [member[kept[np.argsort(-scores[kept], kind="stable")]] for scores in attacks]
    tried = [
        (truth, count) for truth in truths for count in {int(share * records) for share in _GUESSED_SHARES} if count
    ]
    significance, one_run, trials = 0.05 / max(len(tried), 1), 0.0, 0.0
    for truth, count in tried:
        found, cleared, members = int(truth[:count].sum()), int((~truth[-count:]).sum()), int(truth.sum())
        counts = members, records - members, found, count - found
        trials = max(trials, clopper_pearson_bound(*counts, delta, significance))
        for attack_scores, correct in ((count, found), (2 * count, found + cleared)):
            if one_run_p_value(one_run, records, attack_scores, correct, delta) < significance / 2:
                one_run = one_run_bound(records, attack_scores, correct, delta, significance / 2)
    return {"one_run": one_run, "clopper_pearson": trials, "delta": delta}
