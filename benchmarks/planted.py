"""Plants leaks of known size in simulated scores, and counts the verdicts.

Each draw is first judged with no leak. The leaks are then sized by the detection limit that this verdict states.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import optimize

from jaxpriv.metrics.roc import rank
from jaxpriv.verdict.classes import measure_classes, measure_subgroups
from jaxpriv.verdict.detection import DetectionLimit
from jaxpriv.verdict.limits import Limits
from jaxpriv.verdict.rules import Judgement, judge
from jaxpriv.verdict.scores import AttackScores

SHAPES = ("normal", "heavy tails", "skewed", "ties", "people", "sweep")
ATTACKS = 4
# The fewest with which a sweep can pass.
SWEEP_MODELS = 8
# Class 0 is the smallest, and gets the leak.
CLASS_SHARES = (0.05, 0.1, 0.15, 0.3, 0.4)
# Two ways to divide the people. Subgroup 0 of the first is the smallest, and gets the leak.
SUBGROUP_SHARES = ((0.1, 0.3, 0.6), (0.5, 0.5))
FPRS = (0.01, 0.001)
EVEN_AUCS = (0.55, 0.58)


@dataclass(frozen=True)
class Audit:
    """`latent` is [attacks, targets, N], and has a variance of 1. `member` is [targets, N], the rest [N, ...]."""

    shape: str
    latent: np.ndarray
    member: np.ndarray
    groups: np.ndarray
    labels: np.ndarray
    subgroups: np.ndarray

    def shifted(self, records: np.ndarray, shift: float) -> "Audit":
        """Every attack scores those `records` [N] higher, under the targets that trained on them."""
        return replace(self, latent=self.latent + shift * (self.member & records))

    def scores(self) -> np.ndarray:
        """Shaped like `latent`."""
        scores = self.latent.copy()
        if self.shape == "skewed":  # As a likelihood ratio is, and as a log-probability is.
            scores[::2] = np.exp(scores[::2])
            scores[1::2] = -np.exp(-scores[1::2])
        if self.shape == "ties":  # All are coarse, and half are bounded as RMIA's are.
            scores = np.round(4 * scores) / 4
            scores[1::2] = np.minimum(scores[1::2], 3)
        return scores


def draw(shape: str, records: int, random: np.random.Generator) -> Audit:
    """With no leak. Attacks correlate by 0.7, and a person's records, or a record's scores in a sweep, by 0.4."""
    groups = np.arange(records) // (4 if shape == "people" else 1)
    people = groups[-1] + 1
    halves = np.array([(random.permutation(people) < people // 2)[groups] for _ in range(SWEEP_MODELS // 2)])
    member = np.stack([halves, ~halves], axis=1).reshape(SWEEP_MODELS, records) if shape == "sweep" else halves[:1]
    latent = (
        np.sqrt(0.4) * random.standard_normal(people)[groups]
        + np.sqrt(0.3) * random.standard_normal(member.shape)
        + np.sqrt(0.3) * random.standard_normal((ATTACKS, *member.shape))
    )
    if shape == "heavy tails":  # Student's t with three degrees of freedom.
        latent /= np.sqrt(random.chisquare(3, records))
    labels = random.choice(len(CLASS_SHARES), records, p=CLASS_SHARES)
    ways = [
        random.choice(len(shares), people, p=shares)[groups] + 10 * way for way, shares in enumerate(SUBGROUP_SHARES)
    ]
    return Audit(shape, latent, member, groups, labels, np.stack(ways, axis=1).astype("U2"))


def verdict_on(audit: Audit, scores: np.ndarray) -> Judgement:
    by_attack = {f"attack {number}": values for number, values in enumerate(scores)}
    numbers = np.arange(len(audit.groups))
    records = AttackScores(by_attack, audit.member, numbers, audit.groups, numbers < 0, audit.subgroups)
    class_tests = measure_classes("target", records, audit.labels, [str(share) for share in CLASS_SHARES], FPRS)
    subgroup_tests, check = measure_subgroups({"target": records}, FPRS)
    return judge({"target": records}, [check], Limits(), FPRS, class_tests=class_tests, subgroup_tests=subgroup_tests)


def some_members(audit: Audit, count: int, random: np.random.Generator) -> np.ndarray:
    """[N], true for one record each of that many people whom the first target trained on."""
    _, first_records = np.unique(audit.groups, return_index=True)
    chosen = random.choice(first_records[audit.member[0, first_records]], count, replace=False)
    return np.isin(np.arange(len(audit.groups)), chosen)


def barely_exposed(audit: Audit, count: int, random: np.random.Generator) -> np.ndarray:
    """The least that the detection limit speaks of: one attack puts them just past every non-member, at one end."""
    scores = audit.scores()
    attack = scores[random.integers(ATTACKS)]
    others = attack[~audit.member]
    beyond = others.max() + 1e-6 if random.random() < 0.5 else others.min() - 1e-6
    attack[audit.member & some_members(audit, count, random)] = beyond
    return scores


@cache
def shift_for(shape: str, auc: float) -> float:
    """The shift that gives the strongest attack that AUC, found on a large sample."""
    audit = draw(shape, 40_000, np.random.default_rng(0))
    everyone = np.ones(len(audit.groups), bool)

    def excess(shift: float) -> float:
        return max(rank(scores, audit.member).auc for scores in audit.shifted(everyone, shift).scores()[:2]) - auc

    return optimize.brentq(excess, 0, 20, xtol=0.005)


def leaks(audit: Audit, limit: DetectionLimit, random: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    """Each leak's name, and the scores with it."""
    everyone = np.ones(len(audit.groups), bool)
    for auc in EVEN_AUCS:
        yield f"every member, to an AUC of {auc}", audit.shifted(everyone, shift_for(audit.shape, auc)).scores()
    assert limit.exposed
    assert limit.class_auc
    assert limit.subgroup_auc
    yield "the limit's number, just past every non-member", barely_exposed(audit, limit.exposed, random)
    yield "half that number, just past", barely_exposed(audit, limit.exposed // 2, random)
    for times, shift in ((1, 10), (1, 5), (4, 3)):
        exposed = some_members(audit, times * limit.exposed, random)
        yield f"{times} x the limit's number, by {shift} standard deviations", audit.shifted(exposed, shift).scores()
    for noun, records, stated in (
        ("class", audit.labels == 0, limit.class_auc),
        ("subgroup", audit.subgroups[:, 0] == "0", limit.subgroup_auc),
    ):
        halfway = round((Limits().max_auc + stated) / 2, 2)
        for name, auc in (("the limit's AUC", stated), ("halfway from 0.6 to that", halfway)):
            yield f"the smallest {noun}, {name}", audit.shifted(records, shift_for(audit.shape, auc)).scores()


def run(records: int, draws: int) -> None:
    """Prints the verdicts on that many draws of each shape."""
    verdicts: dict[str, Counter] = defaultdict(Counter)
    print(f"{records:,} records, {draws * len(SHAPES)} draws")
    for number, shape in enumerate(SHAPES):
        random = np.random.default_rng([records, number])
        limits, sound = [], Counter()
        for _ in range(draws):
            audit = draw(shape, records, random)
            judgement = verdict_on(audit, audit.scores())
            limits.append(judgement.detection_limit)
            sound[judgement.verdict] += 1
            verdicts["no leak"][judgement.verdict] += 1
            for name, scores in leaks(audit, limits[-1], random):
                verdicts[name][verdict_on(audit, scores).verdict] += 1
        exposed = np.median([limit.exposed for limit in limits])
        class_auc = np.median([limit.class_auc for limit in limits])
        subgroup_auc = np.median([limit.subgroup_auc for limit in limits])
        medians = f"{exposed:g}, {class_auc:.2f} and {subgroup_auc:.2f}"
        print(f"  {shape}: median limits {medians}; with no leak {shares(sound)}", flush=True)
    for name, counts in verdicts.items():
        print(f"  {name}: {shares(counts)}")


def shares(counts: Counter) -> str:
    return ", ".join(f"{counts[verdict] / counts.total():.1%} {verdict}" for verdict in ("pass", "fail"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, nargs="+", default=[2_000, 100_000])
    parser.add_argument("--draws", type=int, nargs="+", default=[40, 10], help="of each shape, for each size")
    arguments = parser.parse_args()
    for records, draws in zip(arguments.records, arguments.draws, strict=True):
        run(records, draws)


if __name__ == "__main__":
    main()
