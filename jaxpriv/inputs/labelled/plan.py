"""Who trains on what: complementary halves, the held-out records, and canaries.

Every draw depends on the seed and its own purpose alone, so a plan grows without changing its earlier rows.
"""

from dataclasses import dataclass, replace

import numpy as np

from jaxpriv.errors import require
from jaxpriv.inputs.labelled.examples import Examples
from jaxpriv.seeds import Purpose, generator

# Numbers beyond those of any shadow: a supplied target's, and the first of the pair that `rate: auto` tries rates on.
TARGET, PILOT = 10**9, 10**9 + 2


@dataclass(frozen=True)
class CanarySettings:
    count: int = 0

    def __post_init__(self) -> None:
        require(self.count == 0 or self.count >= 10, f"count is {self.count}. Plant 0 canaries, or at least 10.")


def model_name(index: int) -> str:
    return f"model {index}" if index < TARGET else "the target" if index < PILOT else "a pilot model"


def group_numbers(groups: np.ndarray | None, records: int) -> np.ndarray:
    """Numbers the groups in order of first appearance, so that their spelling changes nothing."""
    if groups is None:
        return np.arange(records)
    _, first, numbers = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[numbers]


def check_shadow_count(count: int) -> None:
    require(
        count >= 0 and count % 2 == 0,
        f"{count} models cannot form pairs that train on opposite halves. Use an even number, "
        f"such as {max(count + 1, 2)}.",
    )


def hold_out(
    groups: np.ndarray, size: int, eligible: np.ndarray, seed: int, purpose: Purpose = Purpose.POPULATION
) -> np.ndarray:
    """Marks about `size` records, in whole groups that are wholly `eligible`, to be held out of every model."""
    eligible = eligible & ~np.isin(groups, groups[~eligible])
    return _draw(groups, eligible, size, generator(seed, purpose))


def draw_halves(groups: np.ndarray, pool: np.ndarray, count: int, seed: int, first: int = 0) -> np.ndarray:
    """Returns [count, N], from model `first` on: models 2i and 2i + 1 take a random half of `pool` and the rest."""
    check_shadow_count(count)
    member = np.zeros((count, len(groups)), bool)
    for pair in range(count // 2):
        half = _draw(groups, pool, int(pool.sum()) // 2, generator(seed, Purpose.HALVES, first // 2 + pair))
        member[2 * pair], member[2 * pair + 1] = half, pool & ~half
    require(
        member.any(axis=1).all(),
        f"{pool.sum()} records in {len(np.unique(groups[pool]))} groups cannot be split in halves. "
        "Use more records, or smaller groups.",
    )
    return member


def plant_canaries(examples: Examples, pool: np.ndarray, count: int, seed: int) -> tuple[Examples, np.ndarray]:
    """Gives `count` records of the pool a wrong label, the same for every model, and marks them."""
    require(
        count <= pool.sum() // 2,
        f"canaries.count is {count}, over half of the {pool.sum()} audited records. Plant fewer.",
    )
    random, classes = generator(seed, Purpose.CANARIES), len(examples.class_names)
    canary = _draw(np.arange(len(examples)), pool, count, random)
    wrong = (examples.y + random.integers(1, classes, len(examples))) % classes
    return replace(examples, y=np.where(canary, wrong, examples.y).astype(np.int32)), canary


def _draw(groups: np.ndarray, among: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """Takes whole groups in random order, for as long as that brings the total nearer to `size`."""
    sizes = np.bincount(groups, among)
    order = random.permutation(len(sizes))
    taken = np.zeros(len(sizes), bool)
    taken[order] = np.cumsum(sizes[order]) - sizes[order] / 2 < size
    return taken[groups] & among
