"""`rate: auto`: a pair of pilot models try each rate, and records that are never audited say what it costs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxpriv.classifiers.entries import Entry, undefended
from jaxpriv.classifiers.stages import Stages, at_rate
from jaxpriv.sweep.plan import ModelRequest, Sweep

RATES = (0.001, 0.003, 0.01, 0.03, 0.05, 0.1)

_DEFAULT_BUDGET = 0.02


@dataclass(frozen=True)
class Choice:
    """The accuracies are the pilots' on the validation records: before CWRF, and at each of `rates`."""

    rate: float
    accuracy_budget: float
    within_budget: bool
    undefended_accuracy: float
    rates: Sequence[float]
    accuracies: Sequence[float]


def choose_rate(undefended_accuracy: float, accuracies: Sequence[float], budget: float) -> Choice:
    """The highest rate within the budget or, if there is none, the most accurate."""
    within = [
        rate
        for rate, accuracy in zip(RATES, accuracies, strict=True)
        if accuracy >= undefended_accuracy - budget - 1e-9
    ]
    rate = max(within, default=RATES[int(np.argmax(accuracies))])
    return Choice(rate, budget, bool(within), undefended_accuracy, RATES, accuracies)


def pilot_requests(stages: Stages, entry: Entry) -> list[ModelRequest]:
    """Each pilot undefended, and then at each rate. A random mask is a control, so it gets the rate of the real one."""
    assert entry.config.cwrf
    real = replace(entry, config=replace(entry.config, cwrf=replace(entry.config.cwrf, mask="pve")))
    logits = stages.measurements(entry.config.model, entry.config.train).logits
    finals = [
        stages.final(variant, for_target=False)
        for variant in (undefended(entry.config), *(at_rate(real, rate) for rate in RATES))
    ]
    return [ModelRequest(job, stage, [logits], entry.name) for stage in finals for job in stages.splits.pilots]


def read_choice(sweep: Sweep, requests: Sequence[ModelRequest], validation: np.ndarray, entry: Entry) -> Choice:
    assert entry.config.cwrf
    predicted = np.array([sweep.measured(request, "logits")[validation, 0].argmax(axis=1) for request in requests])
    before, *after = (predicted == sweep.examples.y[validation]).reshape(len(RATES) + 1, -1).mean(axis=1).tolist()
    budget = entry.config.cwrf.accuracy_budget
    return choose_rate(before, after, _DEFAULT_BUDGET if budget is None else budget)
