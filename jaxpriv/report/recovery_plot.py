"""Each attack's recovery beside its control's."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jaxpriv.report.plots import COLOURS, data_uri
from jaxpriv.report.recovery import Trial

_LONGEST_NAME = 28


def recovery_plot(trial: Trial) -> str:
    figure = Figure(figsize=(8.4, 1.2 + 0.42 * len(trial.attempts)), layout="constrained")
    axes = figure.subplots()
    sides = {
        "targets": [each.rates for each in trial.attempts],
        "control": [each.control.rates if each.control else [] for each in trial.attempts],
    }
    for (label, rates), colour, shift in zip(sides.items(), COLOURS, (-0.19, 0.19), strict=False):
        if rows := [row for row, own in enumerate(rates) if own]:
            means = [np.mean(rates[row]) for row in rows]
            axes.barh(np.add(rows, shift), means, 0.36, color=colour, alpha=0.75, label=label)
            seeds = [(rate, row + shift) for row in rows for rate in rates[row]]
            axes.plot(*zip(*seeds, strict=True), "k.", markersize=4, clip_on=False)
    axes.axvline(trial.attempts[0].rates[0], color="0.2", linestyle=":", linewidth=1, label="asked directly")
    # The font has no glyph for much of what a user may name a row.
    names = [
        each.name[:_LONGEST_NAME] if each.name.isascii() and each.name.isprintable() else f"row {number}"
        for number, each in enumerate(trial.attempts, start=1)
    ]
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(xlim=(0, 1), ylim=(len(names) - 0.4, -0.6), xlabel="Pairs recovered")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return data_uri(figure)
