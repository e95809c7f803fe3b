"""Signals from outputs that were made in any framework."""

import difflib
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxpriv.data.arrays import Arrays, as_flags, as_names, check_finite, check_unique
from jaxpriv.data.examples import hash_arrays
from jaxpriv.data.labels import flat_labels
from jaxpriv.errors import InputError, listing, require
from jaxpriv.progress import Advance
from jaxpriv.signals.logits import logits_from_probabilities, look_like_probabilities
from jaxpriv.signals.table import Signals, collect_signals

_KEYS = (
    *("labels", "member", "target_logits", "target_probs", "shadow_logits", "shadow_probs", "shadow_member"),
    *("population", "ids", "groups", "class_names", "format_version"),
)


@dataclass(frozen=True)
class Imported:
    signals: Signals
    labels: np.ndarray
    ids: np.ndarray
    groups: np.ndarray | None
    class_names: tuple[str, ...]
    notes: list[str]
    content_hash: str


def import_signals(arrays: Arrays, advance: Advance) -> Imported:
    """Checks the arrays that `docs/files.md` describes, and reads them one model at a time."""
    notes = _check_keys(arrays.names)
    labels = flat_labels(arrays.read("labels"), "'labels'")
    count = len(labels)
    target_key, shadow_key = _outputs_key(arrays, "target"), _outputs_key(arrays, "shadow")
    if target_key is None:
        raise InputError("'target_logits' is missing. Add the audited model's logits, or 'target_probs'.")
    layout = _layout(arrays.shape(target_key), count)
    if layout is None:
        raise InputError(
            f"'{target_key}' has shape {list(arrays.shape(target_key))}, but there are {count} labels. "
            "It needs [records, classes] or [records, queries, classes]."
        )
    _check_labels(labels, classes=layout[1])
    member, population = _membership(arrays, count)
    shadow_member = _shadow_membership(arrays, shadow_key, target_key, count, layout)

    differs = (shadow_member != member)[:, ~population]
    usable = differs.any(axis=1) & ~differs.all(axis=1)
    if not usable.all():
        notes.append(
            f"Left out shadow models {listing(np.flatnonzero(~usable))}: each trained on exactly the target's "
            "members, or exactly its non-members, which would hand the attacks the answer."
        )
    member_table = np.concatenate([member[None], shadow_member[usable]])
    digest = hashlib.sha256(hash_arrays(labels, member_table, population).encode())

    def logits() -> Iterator[np.ndarray]:
        yield _as_logits(arrays.read(target_key), target_key, f"'{target_key}'")
        for index, outputs in enumerate(arrays.rows(shadow_key) if shadow_key else ()):
            if usable[index]:
                yield _as_logits(outputs, str(shadow_key), f"'{shadow_key}'[{index}]")

    def hashed(outputs: np.ndarray) -> np.ndarray:
        digest.update(hash_arrays(outputs).encode())
        advance(1 / len(member_table))
        return outputs

    ids, groups, class_names = _names(arrays, count, classes=layout[1])
    signals = collect_signals(map(hashed, logits()), labels, member_table, population, paired=False)
    return Imported(signals, labels, ids, groups, class_names, notes, digest.hexdigest())


def _check_keys(names: list[str]) -> list[str]:
    """Refuses what looks like a misspelt key, and returns a note on any other unknown one."""
    unknown = [name for name in names if name not in _KEYS]
    for name in unknown:
        if meant := difflib.get_close_matches(name.lower(), set(_KEYS) - set(names), n=1, cutoff=0.8):
            raise InputError(f"unknown key '{name}'. Did you mean '{meant[0]}'?")
    for name in ("labels", "member"):
        require(
            name in names,
            f"'{name}' is missing; there is only {listing(names, 12) or 'nothing'}. Add it, one per record.",
        )
    return [f"These arrays were not used: {listing(unknown)}."] if unknown else []


def _outputs_key(arrays: Arrays, whose: str) -> str | None:
    present = [key for key in (f"{whose}_logits", f"{whose}_probs") if key in arrays.names]
    require(len(present) < 2, f"both '{whose}_logits' and '{whose}_probs' are there. Keep the logits alone.")
    return present[0] if present else None


def _layout(shape: tuple[int, ...], records: int) -> tuple[int, int] | None:
    """The numbers of queries and classes in one model's outputs, or None if they have no valid shape."""
    if shape[:1] != (records,) or len(shape) > 3 or 0 in shape:
        return None
    return (shape[1] if len(shape) == 3 else 1), (max(shape[-1], 2) if len(shape) > 1 else 2)


def _check_labels(labels: np.ndarray, classes: int) -> None:
    require(labels.dtype.kind != "U", "'labels' holds text. Give each record's column in the outputs, from 0.")
    low, high = labels.min(), labels.max()
    remedy = "They seem to count from 1: subtract 1." if low == 1 and high == classes else "Check both."
    require(
        low >= 0 and high < classes,
        f"'labels' run from {low} to {high}, but the outputs have {classes} classes, 0 to {classes - 1}. {remedy}",
    )


def _membership(arrays: Arrays, count: int) -> tuple[np.ndarray, np.ndarray]:
    def flags(name: str) -> np.ndarray:
        shape = arrays.shape(name)
        require(
            shape in ((count,), (count, 1)), f"'{name}' has shape {list(shape)}. It needs [{count}], like 'labels'."
        )
        return as_flags(arrays.read(name).reshape(count), name)

    member = flags("member")
    population = flags("population") if "population" in arrays.names else np.zeros(count, bool)
    require(
        not (member & population).any(),
        f"{(member & population).sum()} records are both 'member' and 'population'. The population must be "
        "records that the target never trained on.",
    )
    members, others = member.sum(), (~member & ~population).sum()
    require(members and others, f"'member' marks {members} members and {others} non-members. An audit needs both.")
    return member, population


def _shadow_membership(
    arrays: Arrays, shadow_key: str | None, target_key: str, count: int, layout: tuple[int, int]
) -> np.ndarray:
    require(
        (shadow_key is None) == ("shadow_member" not in arrays.names),
        "'shadow_logits' (or 'shadow_probs') and 'shadow_member' go together, and one is missing. Add it.",
    )
    if shadow_key is None:
        return np.zeros((0, count), bool)
    shape, table = arrays.shape(shadow_key), arrays.read("shadow_member")
    require(
        _layout(shape[1:], count) == layout,
        f"'{shadow_key}' has shape {list(shape)}, but '{target_key}' has {list(arrays.shape(target_key))}. "
        "Every shadow model needs the target's records, queries and classes.",
    )
    require(
        table.shape == shape[:2],
        f"'shadow_member' has shape {list(table.shape)}, but '{shadow_key}' holds {shape[0]} models and "
        f"{count} records. Give one row per model that is there.",
    )
    return as_flags(table, "shadow_member")


def _names(arrays: Arrays, count: int, classes: int) -> tuple[np.ndarray, np.ndarray | None, tuple[str, ...]]:
    def names(key: str, size: int) -> np.ndarray:
        return as_names(arrays.read(key) if key in arrays.names else np.arange(size), key, size)

    ids = names("ids", count)
    check_unique(ids)
    groups = names("groups", count) if "groups" in arrays.names else None
    return ids, groups, tuple(names("class_names", classes).tolist())


def _as_logits(outputs: np.ndarray, key: str, place: str) -> np.ndarray:
    """Returns [N, A, K] logits. A binary model's single logit z is the pair (0, z)."""
    check_finite(outputs, place, "If the model diverged, train it again; that says nothing about privacy.")
    outputs = outputs if outputs.dtype in (np.float32, np.float64) else outputs.astype(np.float64)
    outputs = outputs.reshape(len(outputs), -1, outputs.shape[-1] if outputs.ndim > 1 else 1)
    single = outputs.shape[-1] == 1
    if key.endswith("_probs"):
        require(
            look_like_probabilities(outputs),
            f"{place} does not hold probabilities, which lie between 0 and 1 and sum to 1 over the classes. "
            f"If these are logits, name them '{key.replace('probs', 'logits')}'.",
        )
        if single:
            outputs = np.concatenate([np.maximum(1 - outputs.astype(np.float64), 0), outputs], axis=-1)
        return logits_from_probabilities(outputs)
    require(
        not look_like_probabilities(outputs) or outputs.min() == outputs.max(),
        f"{place} seems to hold probabilities, not logits: all lie between 0 and 1"
        f"{'' if single else ' and sum to 1'}. Name them '{key.replace('logits', 'probs')}'.",
    )
    largest = float(np.abs(outputs).max())
    require(largest < 1e39, f"{place} holds values beyond 1e39. If the model diverged, train it again.")
    return np.concatenate([np.zeros_like(outputs), outputs], axis=-1) if single else outputs
