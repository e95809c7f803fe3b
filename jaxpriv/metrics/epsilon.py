"""Lower bounds on ε from an attack's guesses. A bound of 0 means that nothing was shown."""

import itertools
import math
from collections.abc import Iterable

import numpy as np
from scipy import optimize, special

# Fixed beforehand, as shares of the records. The significance is divided among all that is tried.
_GUESSED_SHARES = (0.005, 0.02, 0.1, 0.5)


def one_run_p_value(epsilon: float, canaries: int, guesses: int, correct: int, delta: float) -> float:
    """The most that (ε, δ)-DP allows the chance of so many right guesses to be (Steinke et al., arXiv 2305.08846).

    Args:
        epsilon: The ε to test.
        canaries: How many records were each included by a coin of their own.
        guesses: How many of those the attack guessed on.
        correct: How many of its guesses were right.
        delta: The δ to test.
    """
    shortfalls = np.arange(correct + 1)
    # Under pure ε-DP, the chance of at least `correct - shortfall` right guesses.
    at_least = special.bdtrc(correct - shortfalls - 1, guesses, special.expit(epsilon))
    steepest = ((at_least[1:] - at_least[0]) / shortfalls[1:]).max(initial=0)
    return min(at_least[0] + 2 * canaries * delta * steepest, 1.0)


def one_run_bound(canaries: int, guesses: int, correct: int, delta: float, significance: float = 0.05) -> float:
    """The highest ε that `one_run_p_value` rejects. It holds for a single model."""

    def excess(epsilon: float) -> float:
        return one_run_p_value(epsilon, canaries, guesses, correct, delta) - significance

    return float(optimize.brentq(excess, 0, 40, xtol=1e-6)) if excess(0) < 0 else 0.0


def clopper_pearson_bound(
    members: int, non_members: int, found: int, false_alarms: int, delta: float, significance: float = 0.05
) -> float:
    """The ε shown by flagging `found` of the members, and `false_alarms` of the non-members.

    It takes every guess as a trial of its own, so for the records of one model it is only an estimate.
    """

    def upper_bound(count: int, trials: int) -> float:
        return 1.0 if count == trials else float(special.betaincinv(count + 1, trials - count, 1 - significance / 2))

    fpr = upper_bound(false_alarms, non_members)
    fnr = upper_bound(members - found, members)
    return math.log(max(1, (1 - delta - fpr) / fnr, (1 - delta - fnr) / fpr))


def best_bounds(attacks: Iterable[np.ndarray], member: np.ndarray, delta: float) -> dict[str, float]:
    """The highest of each bound over the attacks, and over a grid of how many records to guess on.

    Args:
        attacks: Each attack's scores, [N], higher for a member.
        member: [N] booleans.
        delta: The δ at which to bound ε.

    Returns:
        `one_run`, `clopper_pearson` and `delta`, as a report stores them. Each bound has 95% confidence.
    """
    kept = _balanced_sample(member)
    records = len(kept)
    counts = {int(share * records) for share in _GUESSED_SHARES} - {0}
    # For each attack, whether each record is a member, from its highest score to its lowest.
    truths = [member[kept[np.argsort(-scores[kept], kind="stable")]] for scores in attacks]
    significance = 0.05 / max(len(truths) * len(counts), 1)
    one_run = clopper_pearson = 0.0
    for truth, count in itertools.product(truths, counts):
        members = int(truth.sum())
        found = int(truth[:count].sum())
        cleared = int((~truth[-count:]).sum())
        estimate = clopper_pearson_bound(members, records - members, found, count - found, delta, significance)
        clopper_pearson = max(clopper_pearson, estimate)
        # The attack guesses on the highest scores alone, or on the lowest too.
        for guesses, correct in ((count, found), (2 * count, found + cleared)):
            if one_run_p_value(one_run, records, guesses, correct, delta) < significance / 2:
                one_run = one_run_bound(records, guesses, correct, delta, significance / 2)
    return {"one_run": one_run, "clopper_pearson": clopper_pearson, "delta": delta}


def _balanced_sample(member: np.ndarray) -> np.ndarray:
    """The indices of as many members as non-members, as a fair coin would leave them.

    They are shuffled, so that ties are broken without a look at membership.
    """
    random = np.random.default_rng(0)
    members = random.permutation(np.flatnonzero(member))
    non_members = random.permutation(np.flatnonzero(~member))
    size = min(len(members), len(non_members))
    return random.permutation(np.concatenate([members[:size], non_members[:size]]))
