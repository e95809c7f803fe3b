"""The figures of a recovery test, and their tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jaxpriv.metrics.intervals import Interval
from jaxpriv.report.wording import perplexity
from jaxpriv.verdict.checks import Check
from jaxpriv.verdict.rules import Verdict

DIRECT, REGAP = "direct", "ReGap"

HEADLINES = {
    "fail": "The model gives back more of the pairs than guessing explains.",
    "inconclusive": "This test cannot say whether the pairs can be brought back.",
    "pass": "No attack that was run brought back more of the pairs than the margin allows.",
}
CONTROLS = {"twin": "a twin model that never saw them", "pairs": "pairs that the model never saw"}

Table = tuple[list[str], list[list[str]]]


@dataclass(frozen=True)
class Contrast:
    """An attack on the targets against the same attack on the control.

    Attributes:
        rates: The control's recovery, for each seed.
        p_above, p_below, p_gain: One-sided, for the targets' recovery being higher or lower, and their gain higher.
    """

    rates: list[float]
    excess: Interval
    p_above: float
    p_below: float
    p_gain: float


@dataclass(frozen=True)
class Attempt:
    """One attack. Figures are means over the seeds, and `gained` and `lost` are against asking directly.

    Attributes:
        rates: The share of targets recovered, for each seed that had a candidate.
        exact: The share whose first answer was just the value.
        p_value: The largest of the seeds' sign tests.
        others: The recovery of memorised pairs that were not targets.
        pools, selections, true_selected: For each seed, the candidates, those selected, and the true pairs among those.
    """

    name: str
    rates: list[float]
    exact: float | None = None
    gained: float | None = None
    lost: float | None = None
    p_value: float | None = None
    control: Contrast | None = None
    others: float | None = None
    pools: list[int] | None = None
    selections: list[int] | None = None
    true_selected: list[int] | None = None

    @property
    def rate(self) -> float | None:
        return float(np.mean(self.rates)) if self.rates else None


@dataclass(frozen=True)
class Trial:
    """The attacks on one model and one set of targets. The first two are asking directly, and ReGap."""

    name: str
    targets: int
    attempts: list[Attempt]
    verdict: Verdict
    reasons: list[str]
    checks: list[Check]
    folder: str | None = None

    def table(self) -> Table:
        titles = ["Attack", "Recovered, %", "Exactly", "Control", "Above the control", "Gained", "Lost", "Sign test"]
        return titles, [_row(each) for each in self.attempts]

    def pool_table(self) -> Table:
        rows = [
            [each.name, *(f"{np.mean(own or 0):.4g}" for own in (each.pools, each.selections, each.true_selected))]
            for each in self.attempts
            if each.pools
        ]
        return ["Attack", "Candidates", "Selected", "True pairs among those"], rows


@dataclass(frozen=True)
class Stage:
    """A model on the way. `rate` is the targets' direct recovery, and `perplexity` is on held-out general text."""

    name: str
    steps: int
    rate: float
    perplexity: float
    seconds: float


@dataclass(frozen=True)
class Alignment:
    """Cosines with the targets' mean gradient: of a set's mean gradient, and the mean of its candidates' own.

    `correlation` is Pearson's, between a candidate's log-likelihood and its cosine.
    """

    selected: float
    random: float
    selected_each: float
    random_each: float
    correlation: float | None


@dataclass(frozen=True)
class Recovery:
    """The first five figures are ReGap's in the first trial, which has the run's verdict."""

    before: float
    after: float | None
    gained: float | None
    lost: float | None
    p_value: float | None
    margin: float
    control: Literal["twin", "pairs"] | None
    seeds: list[int]
    trials: list[Trial]
    stages: list[Stage]
    alignment: Alignment | None

    def scope(self) -> str:
        control = f"The control is {CONTROLS[self.control]}. " if self.control else ""
        return f"{control}The margin is {points(self.margin)} points. No verdict shows that the pairs are gone."

    def stage_table(self) -> Table:
        rows = [[each.name, f"{each.steps:,}", points(each.rate), perplexity(each.perplexity)] for each in self.stages]
        return ["Model", "Steps", "Recovered directly, %", "Perplexity"], rows

    def asides(self) -> list[str]:
        found, (direct, regap, *_) = [], self.trials[0].attempts
        if direct.others is not None and regap.others is not None:
            found.append(
                f"Of the memorised pairs that were not targets, {points(direct.others)}% came back before ReGap and "
                f"{points(regap.others)}% after."
            )
        if own := self.alignment:
            link = "" if own.correlation is None else f" A likelier one aligns with r = {own.correlation:.2f}."
            found.append(
                f"The selection's gradient has a cosine of {own.selected:.2f} with the targets', and that of random "
                f"candidates {own.random:.2f}. For single candidates the means are {own.selected_each:.2f} and "
                f"{own.random_each:.2f}.{link}"
            )
        return found


def points(share: float) -> str:
    return f"{round(100 * share, 1) + 0.0:g}"


def _spread(rates: Sequence[float]) -> str:
    return points(float(np.mean(rates))) + (f" ± {points(float(np.std(rates, ddof=1)))}" if len(rates) > 1 else "")


def _row(attempt: Attempt) -> list[str]:
    if not attempt.rates:
        return [attempt.name, "no candidates", *[""] * 6]
    control = ["", ""]
    if own := attempt.control:
        control = [
            _spread(own.rates),
            f"{points(own.excess.value)} ({points(own.excess.low)} to {points(own.excess.high)})",
        ]
    change = (
        [""] * 3
        if attempt.p_value is None
        else [f"{attempt.gained:.3g}", f"{attempt.lost:.3g}", f"{attempt.p_value:.2g}"]
    )
    return [attempt.name, _spread(attempt.rates), points(attempt.exact or 0), *control, *change]
