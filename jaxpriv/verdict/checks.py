"""What must hold before weak attacks may be read as little leakage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from jaxpriv.errors import listing
from jaxpriv.metrics.intervals import auc_interval, split_sides
from jaxpriv.metrics.roc import rank
from jaxpriv.metrics.shares import percent
from jaxpriv.signals.logits import log_confidence
from jaxpriv.signals.table import Signals

BLIND_LEVEL = 0.05 / 3

_SHADOWS_TO_PASS = 6
_ACCURACY_GAP = 0.05
_LEAD_THAT_MATTERS = 0.1
_BLIND_AUC = 0.55
_FOLDS = 5
_TOLERATED_SHARE = 0.05


@dataclass(frozen=True)
class Check:
    """A condition for a pass.

    Attributes:
        blind_auc_high: Bounds what a suspect split can explain with no leak at all.
        limits_a_pass: Whether `detail` names something that a pass does not cover, even if the condition is met.
        subject: The entry of a comparison that it is about.
    """

    name: str
    passed: bool
    detail: str
    blind_auc_high: float | None = None
    limits_a_pass: bool = False
    subject: str | None = None


@dataclass(frozen=True)
class Fit:
    """How well each of M models does, on ordinary records as they are. NaN where it has none on that side."""

    train_accuracy: np.ndarray
    test_accuracy: np.ndarray
    learned: np.ndarray


def few_on_each_side(marked: np.ndarray, member: np.ndarray) -> bool:
    return all(marked[side].sum() <= _TOLERATED_SHARE * side.sum() for side in (member, ~member))


def exploded_loss(classes: int) -> float:
    """A training loss that only a diverged model reaches: ten times that of a uniform guess."""
    return 10 * math.log(classes)


def measure_fit(signals: Signals, labels: np.ndarray, ordinary: np.ndarray) -> Fit:
    """`ordinary` is [N], true for audited records that are no canaries."""
    rows = []
    for model, member in enumerate(signals.member):
        correct = signals.values["correct"][model, :, 0]
        train, test = member & ordinary, ~member & ordinary
        learned = model < signals.targets and train.any() and _beats_guessing(signals, model, train, labels)
        rows.append((*(correct[side].mean() if side.any() else np.nan for side in (train, test)), learned))
    return Fit(*map(np.array, zip(*rows, strict=True)))


def check_learning(fit: Fit, targets: int) -> Check:
    idle = int((~fit.learned[:targets]).sum())
    if not idle:
        return Check("learning", True, "Every audited model fits its training records better than guessing does.")
    who = "The model does" if targets == 1 else f"{idle} of the {targets} models do"
    return Check(
        "learning",
        False,
        f"{who} no better than guessing on the training records (accuracy {percent(fit.train_accuracy[:targets].min())}"
        " at worst), or diverged. A useless model is not a private one: check the training, labels and input scale.",
    )


def check_useful(accuracy: float, labels: np.ndarray) -> Check:
    """A defence can stop a leak by ruining the model. `labels` are those of the records that `accuracy` is over."""
    guessing = np.bincount(labels).max() / len(labels)
    useful = bool(accuracy > guessing + 3 * math.sqrt(guessing * (1 - guessing) / len(labels)))
    detail = f"Test accuracy is {percent(accuracy)}, and always naming the commonest class gives {percent(guessing)}."
    return Check("useful", useful, detail if useful else f"{detail} A useless model is not a private one.")


def check_epsilon(claimed: float, shown: float) -> Check:
    detail = f"The attacks show that ε is at least {shown:.3g}, and the accountant that it is at most {claimed:.3g}."
    return Check("epsilon", shown <= claimed, detail if shown <= claimed else f"{detail} Do not trust the guarantee.")


def check_shadows(signals: Signals, fit: Fit) -> Check:
    if signals.shadows < _SHADOWS_TO_PASS:
        remedy = f"Set shadows.count to {_SHADOWS_TO_PASS + 2} or more." if signals.paired else "Train more."
        detail = f"A pass needs at least {_SHADOWS_TO_PASS} shadow models per target, and there are {signals.shadows}."
        return Check("shadows", False, f"{detail} {remedy}")
    if signals.paired:
        return Check("shadows", True, f"Each target has {signals.shadows} shadow models from the same recipe.")
    sides = (fit.train_accuracy, fit.test_accuracy)
    if any(np.isnan(side[1:]).all() for side in sides):
        return Check("shadows", False, "A pass needs shadow models on both sides of the records. Use `jaxpriv plan`.")
    target, shadows = np.array([(side[0], np.nanmean(side[1:])) for side in sides]).T
    alike = bool((np.abs(target - shadows) <= _ACCURACY_GAP + 1e-9).all())
    detail = (
        f"The {signals.shadows} shadow models have a train and test accuracy of {' and '.join(map(percent, shadows))}; "
        f"the target has {' and '.join(map(percent, target))}."
    )
    remedy = (
        " They are over five points apart, which weakens the attacks. Train the shadows as the target was, and check "
        "each model's members."
    )
    if not alike:
        return Check("shadows", False, detail + remedy)
    if fault := _unlike_shadows(signals):
        return Check("shadows", False, fault)
    return Check("shadows", True, detail)


def check_attacks(names: Sequence[str]) -> Check:
    if "lira_online" in names and {"rmia_online", "base_online"} & set(names):
        return Check("attacks", True, "The strongest kinds of attack were run.")
    detail = f"A pass needs lira_online, and rmia_online or base_online. Only {listing(names, 12)} ran."
    return Check("attacks", False, detail)


def check_class_mix(member: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Check:
    """Attacks one target's split [N] with the labels alone. Success there is a shift, not a leak."""
    counts = _class_counts(member, labels, labels.max() + 1)
    counts = counts[:, counts.any(axis=0)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    chance = special.chdtrc(max(counts.shape[1] - 1, 1), ((counts - expected) ** 2 / expected).sum())

    fold = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _FOLDS
    blind = np.empty(len(member))
    for held in (fold == index for index in range(_FOLDS)):
        seen = _class_counts(member[~held], labels[~held], labels.max() + 1) + 1
        shares = seen / seen.sum(axis=1, keepdims=True)
        blind[held] = (shares[1] / shares[0])[labels[held]]
    auc = auc_interval(rank(blind, member), split_sides(member, groups), BLIND_LEVEL / 2)
    if auc.value < _BLIND_AUC or chance >= BLIND_LEVEL:
        return Check(
            "class_mix", True, f"No shift in the mix of classes was found (AUC {auc.value:.3f} from labels alone)."
        )
    detail = (
        f"The class mix shifts between members and non-members: labels alone tell them apart with AUC {auc.value:.3f}. "
        "A shift can fake a leak or hide one. Draw both sets at random from one pool."
    )
    return Check("class_mix", False, detail, auc.high)


def check_groups(member: np.ndarray, groups: np.ndarray) -> Check:
    split = len(np.intersect1d(groups[member], groups[~member]))
    if not split:
        return Check("groups", True, "Every group is wholly on one side.")
    detail = (
        f"{split} groups have both members and non-members. The model knows those people, so their other records "
        "hide a leak. Keep each group on one side."
    )
    return Check("groups", False, detail)


def check_copies(copies: int, records: int) -> Check:
    few = copies <= _TOLERATED_SHARE * records
    detail = f"{copies} of {records} records have an exact copy on the other side of the split."
    remedy = " Such non-members were in effect trained on, and hide a leak. Remove the copies, or group them."
    return Check("copies", few, detail if few else detail + remedy)


def _unlike_shadows(signals: Signals) -> str | None:
    """Finds what accuracy does not show: outputs saved twice, or a wrong list of members."""
    outputs, audited = signals.values["scaled_logit"][:, :, 0], signals.audited
    if repeats := len(outputs) - len({hash(each.tobytes()) for each in outputs}):
        return f"{repeats} of the shadow models repeat another model's outputs exactly. Save each model's own."
    usual = outputs[1:].mean(axis=0)
    leads = np.array(
        [
            _lead_of_members((own - usual)[audited], row[audited])
            for own, row in zip(outputs, signals.member, strict=True)
        ]
    )
    target, shadows = leads[0], np.nanmean(leads[1:]) if np.isfinite(leads[1:]).any() else leads[0]
    noise = math.sqrt(sum(1 / side.sum() for side in (signals.member[0, audited], ~signals.member[0, audited])))
    if abs(target - shadows) > max(4 * noise, _LEAD_THAT_MATTERS, max(target, shadows) * 2 / 3):
        return (
            f"Members raise the target's confidence by {target:.2f} standard deviations, and the shadows' by "
            f"{shadows:.2f}. Check the list of the target's members, the order of the shadows, and their training."
        )
    return None


def _lead_of_members(residuals: np.ndarray, member: np.ndarray) -> float:
    if member.all() or not member.any():
        return math.nan
    return (residuals[member].mean() - residuals[~member].mean()) / max(residuals.std(), 1e-30)


def _class_counts(member: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    return np.stack([np.bincount(labels[side], minlength=classes) for side in (~member, member)])


def _beats_guessing(signals: Signals, model: int, train: np.ndarray, labels: np.ndarray) -> bool:
    """Whether accuracy or, since a rare class may never be predicted, the loss beats the best constant output."""
    shares = np.bincount(labels[train]) / train.sum()
    loss = -log_confidence(signals.values["scaled_logit"][model, train, 0]).mean()
    noise = math.sqrt(shares.max() * (1 - shares.max()) / train.sum())
    accurate = signals.values["correct"][model, train, 0].mean() > shares.max() + 3 * noise
    informed = loss < 0.95 * special.entr(shares).sum()
    return bool((accurate or informed) and loss < exploded_loss(max(len(shares), 2)))
