"""Interleaved timing. A shared machine drifts, so only ratios within a round mean anything."""

import statistics
import time
from collections.abc import Callable, Mapping


def interleave(sides: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, run in sides.items():
            began = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - began)
    return seconds


def ratio(numerators: list[float], denominators: list[float]) -> str:
    """The median of the rounds' ratios, and their range."""
    ratios = [top / bottom for top, bottom in zip(numerators, denominators, strict=True)]
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
