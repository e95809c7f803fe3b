"""The figures of `defend` and `weights`. Entries and layers go by their numbers in the tables, not by users' names."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from jaxpriv.metrics.shares import percent
from jaxpriv.report.plots import COLOURS, data_uri
from jaxpriv.report.remedies import Remedy
from jaxpriv.report.standings import Standing
from jaxpriv.report.weight_scores import LayerScores
from jaxpriv.verdict.limits import Limits

_STYLES = {
    "fail": ("#b3261e", "o"),
    "inconclusive": ("#8a5a00", "s"),
    "pass": ("#17692f", "D"),
    "useless": ("#6e7781", "X"),
}
# Where a label may sit around its point, in the order of trying.
_OFFSETS = [(reach * x, reach * y) for reach in (9, 19, 29) for x, y in ((1, 0.8), (-1, 0.8), (1, -0.8), (-1, -0.8))]
_LABEL_ROOM = 10


def tradeoff_plot(standings: Sequence[Standing], limits: Limits, fpr: float | None) -> str:
    """Leak against test accuracy or perplexity: by AUC, and by TPR where that can be measured."""
    tuned = isinstance(standings[0].row, Remedy)
    places = [each.row.perplexity if isinstance(each.row, Remedy) else each.accuracy for each in standings]
    figure = Figure(figsize=(8.4, 4.4), layout="constrained")
    panels = figure.subplots(1, 2 if fpr else 1, squeeze=False)[0]
    for axes, by_tpr in zip(panels, (False, True), strict=False):
        for each, place in zip(standings, places, strict=True):
            value, low, high = each.leak(by_tpr)
            colour, marker = _STYLES[each.status]
            axes.plot([place] * 2, [low, high], color=colour, linewidth=1, alpha=0.6)
            axes.plot(place, value, color=colour, marker=marker, markersize=5)
        _leak_axis(axes, limits, fpr if by_tpr else None)
        axes.set(xlabel="Held-out perplexity" if tuned else "Test accuracy")
        if not tuned:
            axes.xaxis.set_major_formatter(PercentFormatter(1))
            axes.locator_params(axis="x", nbins=4)
        elif max(places) > 10 * min(places):
            axes.set(xscale="log")
        axes.margins(0.1)
    handles = [
        Line2D([], [], color=colour, marker=marker, linestyle="", label=status)
        for status, (colour, marker) in _STYLES.items()
        if any(each.status == status for each in standings)
    ]
    figure.legend(
        handles=handles + panels[0].get_legend_handles_labels()[0], loc="outside upper center", ncols=6, frameon=False
    )
    figure.draw_without_rendering()
    for axes, by_tpr in zip(panels, (False, True), strict=False):
        _number_points(axes, [(x, each.leak(by_tpr)[0]) for x, each in zip(places, standings, strict=True)])
    return data_uri(figure)


def pruning_plot(standings: Sequence[Standing], sparsities: Sequence[float], limits: Limits, fpr: float | None) -> str:
    figure = Figure(figsize=(8.4, 2.9), layout="constrained")
    accuracy, *leaks = figure.subplots(1, 3 if fpr else 2)
    accuracy.plot(sparsities, [each.accuracy for each in standings], "o-", color=COLOURS[1])
    accuracy.set(ylabel="Test accuracy", ylim=(0, 1.02))
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))
    accuracy.grid(color="0.9")
    for axes, by_tpr in zip(leaks, (False, True), strict=False):
        value, low, high = np.transpose([each.leak(by_tpr) for each in standings])
        axes.errorbar(sparsities, value, [value - low, high - value], fmt="o-", color=COLOURS[0])
        _leak_axis(axes, limits, fpr if by_tpr else None)
    for axes in (accuracy, *leaks):
        axes.set(xlabel="Weights pruned")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return data_uri(figure)


def layer_plot(layers: Sequence[LayerScores]) -> str:
    """A box per layer and score, from the 5th to the 95th percentile, with a dot at the highest."""
    figure = Figure(figsize=(8.4, 3.8), layout="constrained")
    axes, numbers = figure.subplots(), np.arange(1, len(layers) + 1)
    tables = np.array([[layer.pve for layer in layers], [layer.tfo for layer in layers]])
    # Weights behind a dead unit score exactly 0, which a logarithmic axis cannot show.
    floor = max(tables[tables > 0].min(initial=1.0), tables.max() * 1e-9, 1e-30)
    for table, colour, name, shift in zip(
        np.maximum(tables, floor), COLOURS, ("PVE", "TFO"), (-0.18, 0.18), strict=False
    ):
        low, lower, median, upper, high, top = table.T
        axes.vlines(numbers + shift, low, high, color=colour, linewidth=1)
        axes.bar(numbers + shift, upper - lower, 0.32, lower, color=colour, alpha=0.55, label=name)
        axes.hlines(median, numbers + shift - 0.16, numbers + shift + 0.16, color="0.1", linewidth=1)
        axes.plot(numbers + shift, top, ".", color=colour, markersize=4)
    axes.set(yscale="log", xlabel="Layer, by its number in the table", ylabel="Score", xlim=(0.4, len(layers) + 0.6))
    axes.xaxis.set_major_locator(MaxNLocator(20, integer=True))
    axes.grid(axis="y", color="0.9")
    axes.set_axisbelow(True)
    axes.set_ylim(floor / 2, 2 * max(tables.max(), floor))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return data_uri(figure)


def _leak_axis(axes: Axes, limits: Limits, fpr: float | None) -> None:
    limit = limits.tpr_by_fpr().get(fpr) if fpr else limits.max_auc
    axes.axhline(fpr or 0.5, color="0.2", linestyle=":", linewidth=1, label="guessing")
    if limit:
        axes.axhline(limit, color="0.2", linestyle="--", linewidth=1, label="limit")
    axes.set(ylabel=f"Highest TPR at {percent(fpr)} FPR" if fpr else "Highest AUC")
    if fpr:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(color="0.9")


def _number_points(axes: Axes, points: Sequence[tuple[float, float]]) -> None:
    """Puts each number where it is clear of the points and of the earlier numbers."""
    places = axes.transData.transform(points) * 72 / axes.figure.dpi
    taken = list(places)
    for number, (point, place) in enumerate(zip(points, places, strict=True), start=1):
        room = [min(np.hypot(*(np.array(taken) - place - offset).T).min(), _LABEL_ROOM) for offset in _OFFSETS]
        offset = _OFFSETS[int(np.argmax(room))]
        taken.append(place + offset)
        line = {"arrowstyle": "-", "color": "0.55", "linewidth": 0.5, "shrinkA": 0, "shrinkB": 2}
        label = axes.annotate(
            str(number), point, offset, textcoords="offset points", ha="center", va="center", size=8, arrowprops=line
        )
        label.set_in_layout(False)
