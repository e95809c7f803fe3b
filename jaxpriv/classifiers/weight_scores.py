"""Summing up the scores of a model's weights: by layer, and how far leak and use lie in the same weights."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jaxpriv.report.sections.weight_scores import QUANTILES, Agreement, Entanglement, LayerScores, WeightScores
from jaxpriv.storage import npz_bytes

SCORES_FORMAT = 1

# Arrays by what they hold (pve, tfo, magnitude, selected and perhaps pve_perturbed), and then by the weights' path.
Tables = Mapping[str, Mapping[str, np.ndarray]]


def study_scores(tables: Tables, rate: float, pruning: dict[str, float]) -> WeightScores:
    """The report's summary of the scores.

    Args:
        tables: Every weight's scores, its magnitude, and whether CWRF would select it.
        rate: The share of the weights that counts as the top.
        pruning: The sparsity of each entry that is a point of the pruning curve.
    """
    paths_by_layer = defaultdict(list)
    for path in sorted(tables["pve"], key=_natural_order):
        paths_by_layer[path.rpartition("/")[0] or path].append(path)

    layers = []
    paths_by_kind: dict[str, list[str]] = defaultdict(list)
    for name, paths in paths_by_layer.items():
        kind = _layer_kind(name, {path: tables["pve"][path].ndim for path in paths})
        paths_by_kind[kind] += paths
        selected = _flatten(tables["selected"], paths)
        pve = np.quantile(_flatten(tables["pve"], paths), QUANTILES).tolist()
        tfo = np.quantile(_flatten(tables["tfo"], paths), QUANTILES).tolist()
        layers.append(LayerScores(name, kind, len(selected), float(selected.mean()), pve, tfo))
    paths_by_kind["all"] = list(tables["pve"])
    entanglement = [_entanglement(tables, kind, paths, rate) for kind, paths in paths_by_kind.items()]

    perturbed = None
    if "pve_perturbed" in tables:
        real = _rank(tables["pve"], paths_by_kind["all"], rate)
        perturbed = _agreement(real, _rank(tables["pve_perturbed"], paths_by_kind["all"], rate))
    return WeightScores(rate, layers, entanglement, perturbed, pruning)


def encode_scores(tables: Tables) -> bytes:
    """The content of `weight_scores.npz`."""
    arrays = {f"{table}/{path}": leaf for table, leaves in tables.items() for path, leaf in leaves.items()}
    return npz_bytes({"format_version": SCORES_FORMAT, **arrays})


@dataclass(frozen=True)
class _Ranked:
    values: np.ndarray
    ranks: np.ndarray
    top: np.ndarray  # The indices of the highest values.


def _flatten(table: Mapping[str, np.ndarray], paths: Sequence[str]) -> np.ndarray:
    return np.concatenate([table[path].ravel() for path in paths])


def _rank(table: Mapping[str, np.ndarray], paths: Sequence[str], rate: float) -> _Ranked:
    from scipy import stats  # Slow to import.

    values = _flatten(table, paths)
    ranks = stats.rankdata(values)
    count = math.floor(rate * len(values) + 0.5)
    return _Ranked(values, ranks, top=np.argpartition(-ranks, max(count - 1, 0))[:count])


def _agreement(first: _Ranked, second: _Ranked) -> Agreement:
    if np.ptp(first.values) == 0 or np.ptp(second.values) == 0:
        return Agreement(None, None, None)
    return Agreement(
        pearson=float(np.corrcoef(first.values, second.values)[0, 1]),
        spearman=float(np.corrcoef(first.ranks, second.ranks)[0, 1]),
        top_overlap=float(np.isin(first.top, second.top).mean()) if len(first.top) else None,
    )


def _entanglement(tables: Tables, kind: str, paths: Sequence[str], rate: float) -> Entanglement:
    pve = _rank(tables["pve"], paths, rate)
    tfo = _rank(tables["tfo"], paths, rate)
    magnitude = _rank(tables["magnitude"], paths, rate)
    share = len(pve.values) / sum(leaf.size for leaf in tables["pve"].values())
    return Entanglement(kind, share, _agreement(pve, tfo), _agreement(pve, magnitude), _agreement(tfo, magnitude))


def _layer_kind(layer: str, axes_by_path: Mapping[str, int]) -> str:
    """From the names that Flax gives, and the number of axes of each of the layer's leaves."""
    axes = {path.rpartition("/")[2]: count for path, count in axes_by_path.items()}
    if "scale" in axes:
        return "norm"
    if "kernel" not in axes:
        return "other"
    if any(word in layer.lower() for word in ("attention", "attn")):
        return "attention"
    return "conv" if axes["kernel"] > 2 else "linear"


def _natural_order(path: str) -> list[str]:
    """Conv_2 before Conv_10."""
    return [part.zfill(9) if part.isdigit() else part for part in path.replace("/", "_").split("_")]
