"""Attacks that read one signal of the target, on the record as it is, and need no shadows."""

import numpy as np

from jaxpriv.attacks.settings import AttackSettings
from jaxpriv.signals.logits import log_confidence
from jaxpriv.signals.table import Signals


def loss(signals: Signals, settings: AttackSettings) -> np.ndarray:
    return log_confidence(signals.values["scaled_logit"][: signals.targets, signals.audited, 0])


def entropy(signals: Signals, settings: AttackSettings) -> np.ndarray:
    return signals.values["entropy"][:, signals.audited]


def modified_entropy(signals: Signals, settings: AttackSettings) -> np.ndarray:
    return signals.values["modified_entropy"][:, signals.audited]


def gradnorm(signals: Signals, settings: AttackSettings) -> np.ndarray:
    return -signals.values["gradnorm"][:, signals.audited].astype(np.float64)
