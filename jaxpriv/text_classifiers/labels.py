"""Which of the head's outputs each record's label means.

PEFT saves a head without the names of its outputs. A record that is scored on another class than it was tuned on
looks like one that the model never saw, so wrong labels would hide a leak.
"""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import optimize, special

from jaxpriv.errors import InputError, listing, require
from jaxpriv.inputs.texts.values import shown_name
from jaxpriv.language.hf.hub import read_settings
from jaxpriv.verdict.checks import Check

_NUMBER = re.compile(r"(?:LABEL_)?([0-9]{1,9})(?:\.0)?")
_STANDARD_ERRORS = 3


def parse_class_names(given: str | Sequence[str], classes: int) -> list[str] | None:
    """From --labels, if it was given."""
    if not given:
        return None
    names = [str(name).strip() for name in (given.split(",") if isinstance(given, str) else given)]
    require(
        len(set(names)) == len(names) == classes,
        f"--labels has {len(set(names))} different names among {len(names)}, and the adapter's head has {classes} "
        "outputs. Name each output once, in the order of its number.",
    )
    return names


def saved_class_names(folders: Sequence[Path], classes: int) -> list[str] | None:
    """From the first `config.json` whose `id2label` names each of so many outputs."""
    for path in (folder / "config.json" for folder in folders if (folder / "config.json").exists()):
        by_number = read_settings(path).get("id2label")
        if isinstance(by_number, dict) and set(by_number) == set(map(str, range(classes))):
            names = [str(by_number[str(number)]) for number in range(classes)]
            if len(set(names)) == classes and names[0] != "LABEL_0":
                return names
    return None


def number_labels(labels: Sequence[str], ids: Sequence[str], names: Sequence[str] | None, classes: int) -> np.ndarray:
    """[N], each record's output. All labels are among the `names`, or all are numbers. No order is ever guessed.

    >>> number_labels(["good", "bad"], ["a", "b"], ["bad", "good"], 2).tolist()
    [1, 0]
    """
    by_name = {name: number for number, name in enumerate(names or ())}
    if all(label in by_name for label in labels):
        return np.array([by_name[label] for label in labels])
    numbers = [int(match[1]) if (match := _NUMBER.fullmatch(label)) else classes for label in labels]
    if max(numbers) < classes:
        return np.array(numbers)
    odd = [row for row, label in enumerate(labels) if label not in by_name and numbers[row] >= classes]
    if not odd:
        raise InputError("some labels are names of classes, and some are numbers. Give all in one way.")
    shown = dict.fromkeys(
        labels[row] if labels[row].lstrip("-").isdecimal() else shown_name(labels[row]) for row in odd
    )
    known = f", which are named {listing(names, 12)}" if names else ""
    raise InputError(
        f"the labels {listing(shown)} (of the records {listing(ids[row] for row in odd)}) are none of the head's "
        f"outputs, 0 to {classes - 1}{known}. Give --labels with the name of each output in order, as the tuning's "
        "label2id had them, or give the numbers as labels."
    )


def check_labels(logits: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> Check:
    """No other pairing of labels with outputs may fit the members clearly better.

    A model with some classes swapped still beats guessing, so its accuracy would not show them. `logits` is
    [members, K], and `labels` is [members].
    """
    present, label_of, counts = np.unique(labels, return_inverse=True, return_counts=True)
    log_probs = special.log_softmax(logits.astype(np.float64), axis=1)
    means = np.stack([log_probs[labels == label].mean(axis=0) for label in present])
    spread = math.sqrt(np.square(log_probs - means[label_of]).mean())
    # Against the other classes, so that a rare output, which is seldom the likeliest, still has its own class.
    leads = means - means.mean(axis=0)
    rows, best = optimize.linear_sum_assignment(leads, maximize=True)
    moved = best != present
    gain = (leads[rows, best] - leads[rows, present]).sum()
    if gain <= _STANDARD_ERRORS * spread * math.sqrt((2 / counts[moved]).sum()):
        return Check("labels", True, "No other pairing of the labels with the head's outputs fits the members better.")
    pairs = (f"{names[label]} as output {output}" for label, output in zip(present[moved], best[moved], strict=True))
    detail = (
        f"The labels seem to be in another order than the tuning's: the model gives {listing(pairs)}. Wrong labels "
        "hide a leak. Give --labels, or the numbers, as the tuning's label2id had them."
    )
    return Check("labels", False, detail)
