"""The ε of DP-SGD: Poisson-sampled Gaussian steps, between data sets that differ by one added or removed record."""

import math
from functools import cache

from scipy import optimize

from jaxpriv.errors import require

# The exact accountant's table grows with ε, and far above this it takes minutes.
_MOST_FOR_EXACT = 400
_FINE_GRID = 1e-4
_NOISE_RANGE = (0.01, 1e5)


@cache
def epsilon(noise: float, rate: float, steps: int, delta: float, grid: float = _FINE_GRID) -> float:
    """An upper bound from the privacy loss distribution or, where it is huge anyway, from Rényi divergences."""
    if not steps:
        return 0.0
    import dp_accounting  # Slow to import, and few runs need it.

    event = dp_accounting.PoissonSampledDpEvent(rate, dp_accounting.GaussianDpEvent(noise))
    # At whole orders the series is finite, so it cannot fail to converge.
    orders = [*range(2, 64), 128, 256, 512, 1024]
    loose = dp_accounting.rdp.RdpAccountant(orders).compose(event, steps).get_epsilon(delta)
    if loose > _MOST_FOR_EXACT:
        return float(loose)
    exact = dp_accounting.pld.PLDAccountant(value_discretization_interval=max(grid, loose * _FINE_GRID / 10))
    return float(min(exact.compose(event, steps).get_epsilon(delta), loose))


@cache
def noise_for(target: float, rate: float, steps: int, delta: float) -> float:
    """A noise multiplier, rounded up, whose `epsilon` is within `target` and close to it."""
    if not steps:
        return 1.0

    def excess(log_noise: float) -> float:
        return epsilon(math.exp(log_noise), rate, steps, delta, _FINE_GRID * max(4 * target, 1)) - target

    least, most = map(math.log, _NOISE_RANGE)
    low = high = math.log(2)
    while excess(high) > 0:
        require(high < most, f"no noise reaches an epsilon of {target:g} at a delta of {delta:g}. Raise either.")
        low, high = high, high + 1
    while excess(low) <= 0:
        if low < least:
            return math.exp(low)
        low, high = low - 0.5, low
    noise = float(f"{1.001 * math.exp(optimize.brentq(excess, low, high, xtol=5e-4)):.4g}")
    while epsilon(noise, rate, steps, delta) > target:
        noise = float(f"{1.002 * noise:.4g}")
    return noise
