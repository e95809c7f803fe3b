"""What an audit from imported log-probabilities can run, and what it must check because it did not see the models."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from scipy import special

from jaxpriv.attacks.catalog import LANGUAGE_ATTACKS, TOKEN_ATTACKS
from jaxpriv.attacks.choosing import expand_names
from jaxpriv.errors import listing, require
from jaxpriv.report.evidence import Scored
from jaxpriv.verdict.checks import Check, few_on_each_side

PROBE_NEEDS = ("tokens", "target_correct", "base_correct")

# The arrays that each attack reads besides the two of log-probabilities. Any other attack needs the models themselves.
_NEEDS = {name: attack.arrays for name, attack in TOKEN_ATTACKS.items()}
_PADDING_RUN = 4
_ASSUMED = (
    "jaxpriv saw neither model. It takes on trust that the file scores every record in full and as it was tuned on, "
    "against the very base that was tuned. If not, a leak may not show."
)
_NO_ANSWERS = " No answers were marked, so a tuning on answers alone is judged only by whole records."


def choose_imported_attacks(names: Sequence[str], given: Collection[str]) -> list[str]:
    """One that was asked for by name must run."""
    wanted = expand_names(names, LANGUAGE_ATTACKS)
    for name in (name for name in wanted if name in names):
        require(name in _NEEDS, f"the attack {name} needs the models themselves. Use `jaxpriv audit-adapter`.")
        lacking = _lacking(_NEEDS[name], given)
        require(not lacking, f"the attack {name} needs {lacking}. Add that, or leave the attack out.")
    return [name for name in wanted if name in _NEEDS and not _lacking(_NEEDS[name], given)]


def not_run(given: Collection[str]) -> list[str]:
    """A sentence for each set of absent arrays, with the attacks and checks that need it."""
    needs = _NEEDS | {"the extraction probe": PROBE_NEEDS, "the checks on padding and alignment": ("tokens",)}
    skipped: dict[str, list[str]] = {}
    for name, keys in (needs | {"the checks on words and copies": ("texts",)}).items():
        if lacking := _lacking(keys, given):
            skipped.setdefault(lacking, []).append(name)
    return [f"Not run, for lack of {lacking}: {listing(names)}." for lacking, names in skipped.items()]


def check_imported(views: Sequence[Scored], given: Collection[str]) -> Iterator[Check]:
    """A pass takes all that `audit-adapter` would have seen, since any one attack or check can be the one to object."""
    if not_run(given):
        absent = _lacking([*PROBE_NEEDS, *(key for keys in _NEEDS.values() for key in keys)], given)
        detail = f"A pass needs all that `jaxpriv audit-adapter` measures, and the file lacks {absent}."
        yield Check("signals", False, detail)
    if "tokens" in given:
        whole = views[-1]
        tokens = [text.ids[1:] for text in whole.texts]
        yield _check_alignment(whole, tokens)
        yield _check_padding(tokens, whole.split.member)
    if "texts" in given:
        blank = np.array([not record.written.strip() for record in views[-1].split.records]) & (views[-1].counts > 0)
        if not few_on_each_side(blank, views[-1].split.member):
            yield Check("signals", False, f"{blank.sum():,} records have tokens but an empty text.")
    yield Check("imported", True, _ASSUMED + _NO_ANSWERS * (len(views) == 1), limits_a_pass=True)


def _lacking(keys: Sequence[str], given: Collection[str]) -> str:
    return listing((f"'{key}'" for key in dict.fromkeys(keys) if key not in given), 12)


def _check_alignment(whole: Scored, tokens: Sequence[np.ndarray]) -> Check:
    """Log-probabilities read off one position early or late hide any leak, and predict worse than counting does."""
    kept = whole.split.member & (whole.counts > 0)
    loss = float(np.average(whole.measured["target_loss"][kept], weights=whole.counts[kept]))
    counts = np.unique_counts(np.concatenate([tokens[row] for row in np.flatnonzero(kept).tolist()])).counts
    guessing = float(special.entr(counts / counts.sum()).sum())
    detail = f"The target's loss on the members is {loss:.3g} nats a token, and token counts alone give {guessing:.3g}."
    doubt = " So its log-probabilities may be those of the wrong position, which hides a leak."
    return Check("alignment", loss < guessing, detail if loss < guessing else detail + doubt)


def _check_padding(tokens: Sequence[np.ndarray], member: np.ndarray) -> Check:
    padded = np.array(
        [
            len(own) >= _PADDING_RUN and not (np.ptp(own[:_PADDING_RUN]) and np.ptp(own[-_PADDING_RUN:]))
            for own in tokens
        ]
    )
    few = few_on_each_side(padded, member)
    detail = f"{padded.sum():,} of {len(padded):,} records begin or end with one token {_PADDING_RUN} times over."
    return Check("padding", few, detail if few else f"{detail} That looks like scored padding, which hides a leak.")
