"""Per-token signals of a language model and of its base that were made in any framework."""

import hashlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxpriv.errors import InputError, located, require
from jaxpriv.inputs.arrays import Arrays, as_flags, as_names, check_finite, check_unique
from jaxpriv.inputs.labelled.examples import hash_arrays
from jaxpriv.inputs.origins import Origin
from jaxpriv.inputs.texts.records import Record, Text
from jaxpriv.inputs.texts.split import Split, join_sides
from jaxpriv.signals import outputs
from jaxpriv.signals.tokens import Predictions, TokenSignals
from jaxpriv.texts.tokens import View

_STATISTICS = ("logprobs", "mean", "variance", "correct")
_SIGNALS = (*(f"{model}_{name}" for model in ("target", "base") for name in _STATISTICS), "divergence")
_PER_TOKEN = (*_SIGNALS, "shadow_logprobs", "tokens", "answer")
_KEYS = (*_PER_TOKEN, "member", "lengths", "mask", "texts", "ids", "groups")
# In nats: how far 16-bit arithmetic may carry a value past its bound.
_SLACK = 0.1
_LARGEST = 1e6


@dataclass(frozen=True)
class ImportedText:
    """A record's n scored tokens.

    Attributes:
        tokens: [n], or zeros if they were not given.
        answer: [n] booleans.
        text: Empty if it was not given.
        cut: Whether the same tokens on both sides count as copies, as for texts that differ only past a cut.
        shadow_log_probs: [n], under a shadow that never saw the record, if that was given.
    """

    tokens: np.ndarray
    answer: np.ndarray
    text: str
    cut: bool
    shadow_log_probs: np.ndarray | None = None

    @property
    def predicted(self) -> int:
        return len(self.tokens)

    @property
    def ids(self) -> np.ndarray:
        """With a stand-in for the first token, which nothing predicts."""
        return np.r_[0, self.tokens]

    def scored(self, view: View) -> np.ndarray:
        """[n] booleans: the tokens that count in this view."""
        return self.answer if view == "answers" else np.ones(self.predicted, bool)

    def scored_text(self, view: View) -> str:
        """Without the tokenizer, the answer's characters cannot be told from the rest."""
        return self.text


def holds_tokens(arrays: Arrays) -> bool:
    """Whether the arrays are a language model's, and not a classifier's."""
    names = {name.lower() for name in arrays.names}
    if names & {"target_logits", "target_probs"} and "labels" in names:
        return False
    return any(name.startswith("base_") for name in names) or ("target_logprobs" in names and "labels" not in names)


class TokenReader:
    """Checks the arrays that `docs/outputs.md` describes. Padded ones are then read a record at a time.

    Attributes:
        split: The records, members first.
        given: The keys that are there.
        notes: For the report.
    """

    def __init__(self, arrays: Arrays, file: str = "") -> None:
        unused = outputs.check_keys(arrays, _KEYS, needed=("member", "target_logprobs", "base_logprobs"))
        self._arrays = arrays
        self.given = set(arrays.names) - set(unused)
        self.notes = outputs.unused_note(unused)
        self._count = math.prod(arrays.shape("member")[:1])
        member = outputs.read_flags(arrays, "member", self._count)
        outputs.check_sides(member, np.zeros_like(member))
        self._ends = self._check_layout()
        self.split = self._split(member, file)
        self._places = np.argsort(np.argsort(~member, kind="stable"))
        self._digest = hashlib.sha256(hash_arrays(member, self.split.groups).encode())

    @property
    def views(self) -> tuple[View, ...]:
        return ("answers", "whole") if "answer" in self.given else ("whole",)

    @property
    def content_hash(self) -> str:
        """Of the members, texts and signals, once `records` has run through."""
        return self._digest.hexdigest()

    def records(self) -> Iterator[tuple[int, ImportedText, TokenSignals]]:
        """Yields each record's place in `split`. A signal that was not given is NaN, or false."""
        keys = [key for key in _PER_TOKEN if key in self.given]
        for place, rows in zip(self._places.tolist(), self._rows(keys), strict=True):
            with located(f"record {self.split.ids[place]}"):
                record = {key: _checked(key, row) for key, row in zip(keys, rows, strict=True)}
                target = _predictions(record, "target")
                base = _predictions(record, "base")
            count = len(target.log_prob)
            text = ImportedText(
                tokens=record.get("tokens", np.zeros(count, np.int8)),
                answer=record.get("answer", np.ones(count, bool)),
                text=self.split.records[place].written,
                cut="tokens" in record and count > 0,
                shadow_log_probs=record.get("shadow_logprobs"),
            )
            self._digest.update((hash_arrays(*record.values()) + text.text).encode())
            yield place, text, TokenSignals(target, base, record.get("divergence", np.full(count, np.nan)))

    def _check_layout(self) -> np.ndarray | None:
        """Returns where each record ends, if they lie end to end."""
        arrays = self._arrays
        shape = arrays.shape("target_logprobs")
        for key in (*_PER_TOKEN, "mask"):
            if key in self.given and arrays.shape(key) != shape:
                raise InputError(
                    f"'{key}' has shape {list(arrays.shape(key))}, but 'target_logprobs' has {list(shape)}. "
                    "Each needs one value per predicted token, so none for a text's first, and both models need one "
                    "tokenizer."
                )
        require(
            len(shape) == 1 or (len(shape) == 2 and shape[0] == self._count and shape[1]),
            f"'target_logprobs' has shape {list(shape)}, and there are {self._count} records. It needs [records, "
            "positions] or [tokens]: the log-probability of each true token, not of the whole vocabulary.",
        )
        if len(shape) == 2:
            require(
                "mask" in self.given and "lengths" not in self.given,
                "rows of records need 'mask', which is false on the padding, and no 'lengths'.",
            )
            return None
        require(
            "lengths" in self.given and "mask" not in self.given,
            "records that lie end to end need 'lengths', the number of values of each, and no 'mask'.",
        )
        lengths = arrays.read("lengths")
        require(
            lengths.shape == (self._count,), f"'lengths' has shape {list(lengths.shape)}. It needs [{self._count}]."
        )
        lengths = _whole(lengths, "lengths")
        require(
            lengths.sum() == shape[0],
            f"'lengths' adds up to {lengths.sum()}, but there are {shape[0]} log-probabilities. Count each record's "
            "predicted tokens, which leave out its first.",
        )
        return np.cumsum(lengths)

    def _rows(self, keys: list[str]) -> Iterator[tuple[np.ndarray, ...]]:
        if self._ends is not None:
            yield from zip(*(np.split(self._arrays.read(key), self._ends[:-1]) for key in keys), strict=True)
            return
        for mask, *rows in zip(*(self._arrays.rows(key) for key in ("mask", *keys)), strict=True):
            scored = as_flags(mask, "mask")
            yield tuple(row[scored] for row in rows)

    def _split(self, member: np.ndarray, file: str) -> Split:
        ids = outputs.read_names(self._arrays, "ids", self._count)
        check_unique(ids)
        groups = outputs.read_names(self._arrays, "groups", self._count).tolist()
        texts = [""] * self._count
        if "texts" in self.given:
            written = self._arrays.read("texts")
            require(written.dtype.kind in "USO", f"'texts' holds {written.dtype}. Give each record's text.")
            texts = as_names(written, "texts", self._count).tolist()
            # Half of a surrogate pair cannot be encoded, and so cannot be compressed or hashed.
            texts = [text.encode(errors="replace").decode() for text in texts]
        named = outputs.read_subgroups(self._arrays, self._count)
        subgroups = [()] * self._count if named is None else named.tolist()
        records = [
            Record(None, group, Text(text), origin=Origin(file, f"item {row}"), subgroups=tuple(labels))
            for row, (group, text, labels) in enumerate(zip(groups, texts, subgroups, strict=True))
        ]
        members = list(itertools.compress(records, member))
        non_members = list(itertools.compress(records, ~member))
        return join_sides(members, non_members, ids[member].tolist() + ids[~member].tolist())


def _whole(values: np.ndarray, key: str) -> np.ndarray:
    check_finite(values, f"'{key}'", "Give whole numbers.")
    wide = values.astype(np.float64)
    require(
        values.dtype != bool and ((wide >= 0) & (wide < 2**31) & (wide == np.floor(wide))).all(),
        f"'{key}' must hold whole numbers, from 0.",
    )
    return values.astype(np.int32)


def _checked(key: str, values: np.ndarray) -> np.ndarray:
    """One record's values of one array."""
    if key == "tokens":
        return _whole(values, key)
    if key == "answer" or key.endswith("_correct"):
        return as_flags(values, key)
    check_finite(values, f"'{key}'", "Leave padding out. A model that has diverged is not a private one.")
    values = values.astype(np.float64)
    require((np.abs(values) < _LARGEST).all(), f"'{key}' holds a value beyond {_LARGEST:.0e}. Leave padding out.")
    if key.endswith(("_logprobs", "_mean")):
        require(
            (values <= _SLACK).all(),
            f"'{key}' holds {values.max(initial=0):.3g}, and no log-probability is above 0. Negate losses and "
            "entropies, take the log of probabilities, and pass logits through log_softmax.",
        )
    else:
        require((values >= -_SLACK).all(), f"'{key}' holds {values.min(initial=0):.3g}, but cannot be negative.")
    return values


def _predictions(record: dict[str, np.ndarray], model: str) -> Predictions:
    log_prob = record[f"{model}_logprobs"]
    mean, variance = (record.get(f"{model}_{name}", np.full(len(log_prob), np.nan)) for name in ("mean", "variance"))
    correct = record.get(f"{model}_correct")
    if correct is None:
        return Predictions(log_prob, mean, variance, np.zeros(len(log_prob), bool))
    # A token with over half the probability is the likeliest, and the likeliest is above the mean.
    must_be_correct = log_prob > math.log(0.5) + _SLACK
    cannot_be_correct = log_prob < mean - _SLACK
    require(
        not (must_be_correct & ~correct).any() and not (cannot_be_correct & correct).any(),
        f"'{model}_correct' contradicts '{model}_logprobs'. It must say whether the same token was the likeliest: "
        "check that all the arrays are shifted alike.",
    )
    return Predictions(log_prob, mean, variance, correct)
