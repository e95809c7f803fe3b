"""The attacks on a language model that need more than one pass of it. Each gives [N] scores.

Most rest on one idea. A member lies in a dip of the loss, so any change to the text or to the weights raises its loss
more than a non-member's. A `_ref` attack takes off the same figure of the base.
"""

from collections.abc import Mapping

import numpy as np

# [N] values by name. The first pass gives `target_loss` and `base_loss`, and each measurement adds its own.
Measured = Mapping[str, np.ndarray]


def neighbour(measured: Measured) -> np.ndarray:
    """Mattern et al.: how much the loss rises when a word of the text is replaced."""
    return measured["target_neighbour_loss"] - measured["target_loss"]


def neighbour_ref(measured: Measured) -> np.ndarray:
    return neighbour(measured) - (measured["base_neighbour_loss"] - measured["base_loss"])


def spv(measured: Measured) -> np.ndarray:
    """Fu et al.: the same kind of rise, less that of a reference which was tuned on the target's own texts."""
    return measured["target_variation"] - measured["reference_variation"]


def mope(measured: Measured) -> np.ndarray:
    """Li et al.: how much the loss rises under noisy weights."""
    return measured["target_noisy_loss"] - measured["target_loss"]


def mope_ref(measured: Measured) -> np.ndarray:
    return mope(measured) - (measured["base_noisy_loss"] - measured["base_loss"])


def gradnorm_theta(measured: Measured) -> np.ndarray:
    """Wang et al.: a member's gradient by the tuned weights is short."""
    return -measured["weight_gradient"]


def gradnorm_x(measured: Measured) -> np.ndarray:
    """The same, of the gradient by the text's embeddings."""
    return -measured["target_gradient"]


def gradnorm_x_ref(measured: Measured) -> np.ndarray:
    return measured["base_gradient"] - measured["target_gradient"]


def recall(measured: Measured) -> np.ndarray:
    """Xie et al.: the factor by which a prefix of known non-members raises the loss."""
    return measured["prefixed_loss"] / np.maximum(measured["target_loss"], 1e-12)
