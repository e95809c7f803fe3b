"""The label-only attack of Aerni et al. (arXiv 2404.17399), which masking a model's outputs does not stop."""

import numpy as np
from scipy import special

from jaxpriv.attacks.settings import AttackSettings
from jaxpriv.signals.table import Signals

_NEWTON_STEPS = 50
_FEATURES_AT_ONCE = 2**21


def label_only(signals: Signals, settings: AttackSettings) -> np.ndarray:
    """Per record, a logistic regression from which queries a model got right to whether it trained on it.

    Every round fits anew, so the cost is quadratic in the number of models.
    """
    correct = signals.values["correct"]
    models, _, queries = correct.shape
    scores = np.empty((signals.targets, len(signals.audited)))
    block = max(_FEATURES_AT_ONCE // (models * (queries + 1)), 1)
    for start in range(0, len(signals.audited), block):
        records = signals.audited[start : start + block]
        features = np.ones((len(records), models, queries + 1))
        features[..., 1:] = correct[:, records].transpose(1, 0, 2)
        trained = signals.member[:, records].T
        for targets in signals.rounds():
            weights = _fit(np.delete(features, targets, axis=1), np.delete(trained, targets, axis=1))
            scores[targets, start : start + block] = special.expit(features[:, targets] @ weights)[..., 0].T
    # Records with the same evidence must tie, and not be told apart by the solver's last digits.
    return scores.round(9)


def _fit(features: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """Minimises half the squared weights plus the log-loss. Feature 0 is the intercept, and is not penalised."""
    penalty = np.diag(np.arange(features.shape[-1]) > 0).astype(float)
    transposed = features.transpose(0, 2, 1)
    weights = np.zeros((len(features), features.shape[-1], 1))
    for _ in range(_NEWTON_STEPS):
        chance = special.expit(features @ weights)
        gradient = transposed @ (chance - trained[..., None]) + penalty @ weights
        step = np.linalg.solve(transposed @ (chance * (1 - chance) * features) + penalty, gradient)
        # A full step overshoots on lopsided plans, so no log-odds may move by more than 2 at once.
        weights -= step / np.maximum(np.abs(features @ step).max(axis=1, keepdims=True) / 2, 1)
        if np.abs(step).max() < 1e-9:
            break
    return weights
