"""How well each token of a record can be guessed with no model: from the other records, or from its own earlier text.

A tuned model learns templates, and learns to copy from its prompt. Neither gives a record away, so a passage counts
only for what these guesses leave open. They count n-grams: a token together with its *context* of a few neighbours.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from jaxpriv.texts.repeats import HASH_FACTOR

# What this many people have in common is boilerplate.
MANY_PEOPLE = 10
# Unless at most this share of the members have it, and so few non-members that the chance of it is this small.
_MOST_MEMBERS = 0.05
_ONE_SIDED = 0.001

_TOKENS_BEFORE = (0, 1, 3, 7)
# Where a template or a copy begins, only the tokens after it show that.
_TOKENS_AFTER = (1, 3)


def guessing_bits(texts: Sequence[np.ndarray], people: np.ndarray, member: np.ndarray) -> list[np.ndarray]:
    """For each predicted token, -log2 of the best chance that any of the guesses gives it. That may be infinite.

    A guess is a chance and not a yes or no. Otherwise digits, whose short runs all occur somewhere, would never count.

    Args:
        texts: The token ids of N records. The first token of each is not predicted.
        people: [N] numbers. Records that share one count once, and must be on the same side.
        member: [N] booleans.
    """
    sizes = np.array([len(ids) for ids in texts])
    starts = np.cumsum(sizes) - sizes
    tokens = np.concatenate(texts).astype(np.uint64)
    record = np.repeat(np.arange(len(texts), dtype=np.int32), sizes)
    _, first_record, person = np.unique(people, return_index=True, return_inverse=True)

    place = np.arange(len(tokens)) - starts[record]
    contexts = itertools.chain(
        _contexts(tokens, _TOKENS_BEFORE, room=place, direction=1),
        _contexts(tokens, _TOKENS_AFTER, room=sizes[record] - 1 - place, direction=-1),
    )
    chance = np.zeros(len(tokens), np.float32)
    for hashes in contexts:
        chance = np.maximum(chance, _from_others(hashes, tokens, person[record], member[first_record]))
        chance = np.maximum(chance, _from_earlier_text(hashes, tokens, record))
    with np.errstate(divide="ignore"):
        return [bits[1:] for bits in np.split(-np.log2(chance), starts[1:])]


def _contexts(tokens: np.ndarray, sizes: Sequence[int], *, room: np.ndarray, direction: int) -> Iterator[np.ndarray]:
    """For each size, a hash of so many neighbours of each token: before it (`direction` 1) or after it (-1).

    `room` is how many tokens its record has on that side.
    """
    hashes = np.zeros(len(tokens), np.uint64)
    for size in range(max(sizes) + 1):
        if size:
            neighbours = np.where(room >= size, np.roll(tokens, direction * size) + np.uint64(1), np.uint64(0))
            hashes = (hashes + neighbours) * HASH_FACTOR
        if size in sizes:
            yield hashes


def _from_others(contexts: np.ndarray, tokens: np.ndarray, person: np.ndarray, is_member: np.ndarray) -> np.ndarray:
    """Of the other people who wrote each token's context, the share who wrote that token with it.

    What only a few members wrote is no guess for any of them: it may be a secret that they share.
    """
    _, first, ngram = np.unique(contexts + tokens, return_index=True, return_inverse=True)
    # Asked for counts, NumPy sorts. Otherwise it hashes, which is far slower for so many values.
    pairs, _ = np.unique(ngram * len(is_member) + person, return_counts=True)
    written, writer = np.divmod(pairs, len(is_member))
    everyone = np.bincount(written)
    members = np.bincount(written[is_member[writer]], minlength=len(first))
    non_members = everyone - members
    _, context = np.unique(contexts[first], return_inverse=True)
    differing = np.bincount(context, everyone)[context] - everyone

    for_members = np.where(_is_boilerplate(members, non_members, is_member), everyone - 1, non_members)
    agreeing = np.where(is_member[person], for_members[ngram], everyone[ngram] - 1)
    return (agreeing / np.maximum(agreeing + differing[ngram], 1)).astype(np.float32)


def _is_boilerplate(members: np.ndarray, non_members: np.ndarray, is_member: np.ndarray) -> np.ndarray:
    """For n-grams, by how many people of each side wrote them."""
    boilerplate = members >= MANY_PEOPLE
    doubtful = np.flatnonzero(boilerplate & (members <= _MOST_MEMBERS * is_member.sum()))
    writers = members[doubtful] + non_members[doubtful]
    boilerplate[doubtful] = special.bdtr(non_members[doubtful], writers, 1 - is_member.mean()) > _ONE_SIDED
    return boilerplate


def _from_earlier_text(contexts: np.ndarray, tokens: np.ndarray, record: np.ndarray) -> np.ndarray:
    """Of the earlier places in its record that have each token's context, the share that have that token too."""
    contexts = (contexts * HASH_FACTOR + record.astype(np.uint64)) * HASH_FACTOR
    return (_times_before(contexts + tokens) / np.maximum(_times_before(contexts), 1)).astype(np.float32)


def _times_before(values: np.ndarray) -> np.ndarray:
    """How often each value has occurred before its own place."""
    order = np.argsort(values, kind="stable")
    ordered = values[order]
    times = np.empty(len(values), np.int32)
    times[order] = np.arange(len(values)) - np.searchsorted(ordered, ordered)
    return times
