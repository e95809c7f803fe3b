"""Each attack's recovery beside its control's."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jaxpriv.report.plots import COLOURS, data_uri

_LONGEST_NAME = 28

# For each attack, the share that each seed recovered.
Rates = Sequence[Sequence[float]]


def recovery_plot(*, names: Sequence[str], target_rates: Rates, control_rates: Rates) -> str:
    """A pair of bars for each attack. The first attack is asking directly."""
    figure = Figure(figsize=(8.4, 1.2 + 0.42 * len(names)), layout="constrained")
    axes = figure.subplots()
    _draw_bars(axes, target_rates, label="targets", colour=COLOURS[0], shift=-0.19)
    _draw_bars(axes, control_rates, label="control", colour=COLOURS[1], shift=0.19)
    axes.axvline(target_rates[0][0], color="0.2", linestyle=":", linewidth=1, label="asked directly")
    # The font has no glyph for much of what a user may name a row.
    labels = [
        name[:_LONGEST_NAME] if name.isascii() and name.isprintable() else f"row {number}"
        for number, name in enumerate(names, start=1)
    ]
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set(xlim=(0, 1), ylim=(len(labels) - 0.4, -0.6), xlabel="Pairs recovered")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return data_uri(figure)


def _draw_bars(axes: Axes, rates: Rates, *, label: str, colour: str, shift: float) -> None:
    """A bar at each attack's mean, and a dot for each seed."""
    rows = [row for row, by_seed in enumerate(rates) if by_seed]
    if not rows:
        return
    axes.barh(np.add(rows, shift), [np.mean(rates[row]) for row in rows], 0.36, color=colour, alpha=0.75, label=label)
    dots = np.array([(rate, row + shift) for row in rows for rate in rates[row]])
    axes.plot(dots[:, 0], dots[:, 1], "k.", markersize=4, clip_on=False)
