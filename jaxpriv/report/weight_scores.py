"""What the scores of a model's weights look like, and how far leak and use lie in the same weights."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jaxpriv.storage import npz_bytes

SCORES_FORMAT = 1
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95, 1.0)

# Arrays by what they hold (pve, tfo, magnitude, selected and perhaps pve_perturbed), and then by the weights' path.
Tables = Mapping[str, Mapping[str, np.ndarray]]


@dataclass(frozen=True)
class LayerScores:
    """`pve` and `tfo` are the scores at `QUANTILES`. `selected` is the share of the layer that CWRF would rewind."""

    name: str
    kind: str
    weights: int
    selected: float
    pve: list[float]
    tfo: list[float]


@dataclass(frozen=True)
class Agreement:
    """Of two scores. `top_overlap` is the share of one's highest that are the other's too. None if undefined."""

    pearson: float | None
    spearman: float | None
    top_overlap: float | None


@dataclass(frozen=True)
class Entanglement:
    """Within one kind of layer, which has the `share` of all weights. Both scores hold |w| as a factor."""

    kind: str
    share: float
    pve_tfo: Agreement
    pve_magnitude: Agreement
    tfo_magnitude: Agreement


@dataclass(frozen=True)
class WeightScores:
    """`perturbed` sets PVE from perturbed members against PVE from real reference records.

    `pruning` gives the sparsity of each entry that is a point of the pruning curve.
    """

    rate: float
    layers: list[LayerScores]
    entanglement: list[Entanglement]
    perturbed: Agreement | None
    pruning: dict[str, float]


def study_scores(tables: Tables, rate: float, pruning: dict[str, float]) -> WeightScores:
    layers: dict[str, list[str]] = defaultdict(list)
    for path in sorted(tables["pve"], key=_natural_order):
        layers[path.rpartition("/")[0] or path].append(path)
    kinds = {name: _kind(name, {path: tables["pve"][path].ndim for path in paths}) for name, paths in layers.items()}
    groups = {
        kind: [path for name in layers if kinds[name] == kind for path in layers[name]] for kind in kinds.values()
    }
    groups["all"] = list(tables["pve"])

    def flat(table: str, paths: Sequence[str]) -> np.ndarray:
        return np.concatenate([tables[table][path].ravel() for path in paths])

    def of_layer(name: str, paths: list[str]) -> LayerScores:
        selected = flat("selected", paths)
        quantiles = (np.quantile(flat(table, paths), QUANTILES).tolist() for table in ("pve", "tfo"))
        return LayerScores(name, kinds[name], len(selected), float(selected.mean()), *quantiles)

    def of_kind(kind: str, paths: list[str]) -> Entanglement:
        pve, tfo, magnitude = (_Scores.of(flat(table, paths), rate) for table in ("pve", "tfo", "magnitude"))
        share = len(pve.values) / sum(leaf.size for leaf in tables["pve"].values())
        return Entanglement(kind, share, pve.against(tfo), pve.against(magnitude), tfo.against(magnitude))

    perturbed = None
    if "pve_perturbed" in tables:
        real, made = (_Scores.of(flat(table, groups["all"]), rate) for table in ("pve", "pve_perturbed"))
        perturbed = real.against(made)
    return WeightScores(
        rate,
        [of_layer(*each) for each in layers.items()],
        [of_kind(*each) for each in groups.items()],
        perturbed,
        pruning,
    )


def encode_scores(tables: Tables) -> bytes:
    arrays = {f"{table}/{path}": leaf for table, leaves in tables.items() for path, leaf in leaves.items()}
    return npz_bytes({"format_version": SCORES_FORMAT, **arrays})


@dataclass(frozen=True)
class _Scores:
    values: np.ndarray
    ranks: np.ndarray
    top: np.ndarray

    @staticmethod
    def of(values: np.ndarray, rate: float) -> "_Scores":
        from scipy import stats  # Slow to import, and `gate` has no use for it.

        ranks, count = stats.rankdata(values), math.floor(rate * len(values) + 0.5)
        return _Scores(values, ranks, np.argpartition(-ranks, max(count - 1, 0))[:count])

    def against(self, other: "_Scores") -> Agreement:
        if np.ptp(self.values) == 0 or np.ptp(other.values) == 0:
            return Agreement(None, None, None)
        return Agreement(
            float(np.corrcoef(self.values, other.values)[0, 1]),
            float(np.corrcoef(self.ranks, other.ranks)[0, 1]),
            float(np.isin(self.top, other.top).mean()) if len(self.top) else None,
        )


def _kind(layer: str, axes: Mapping[str, int]) -> str:
    """From the names that Flax gives, and the number of axes of each of the layer's leaves."""
    leaves = {path.rpartition("/")[2]: count for path, count in axes.items()}
    if "scale" in leaves:
        return "norm"
    if "kernel" not in leaves:
        return "other"
    if any(word in layer.lower() for word in ("attention", "attn")):
        return "attention"
    return "conv" if leaves["kernel"] > 2 else "linear"


def _natural_order(path: str) -> list[str]:
    """Conv_2 before Conv_10."""
    return [part.zfill(9) if part.isdigit() else part for part in path.replace("/", "_").split("_")]
