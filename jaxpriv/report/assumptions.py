"""What an adapter's audit had to assume or leave out. Tuning lowers the loss under a wrong prompt or base too, so the
scores cannot show that an assumption was wrong."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from jaxpriv.errors import listing
from jaxpriv.report.checks import Check, few_on_each_side
from jaxpriv.texts.records import Instruction
from jaxpriv.texts.split import Split
from jaxpriv.texts.tokens import Encoded

IN_CONTEXT = Check("in_context", False, "The members are in the prompt, so whoever can read it or ask for it has them.")


def check_cut(texts: Sequence[Encoded], member: np.ndarray, *, chosen: bool) -> Iterator[Check]:
    """`chosen` is whether the user said where to cut."""
    cut = np.array([text.cut for text in texts])
    if cut.any():
        longest = max(len(text.ids) for text in texts)
        detail = f"{cut.sum():,} of {len(cut):,} records were cut at {longest:,} tokens. Their rest was not audited."
        yield Check("cut", chosen or few_on_each_side(cut, member), detail, limits_a_pass=True)


def check_alpaca(split: Split, *, has_chat_template: bool) -> Iterator[Check]:
    if any(isinstance(record.content, Instruction) for record in split.records):
        doubt = ", though the tokenizer has a chat template" if has_chat_template else ""
        detail = f"Instructions were put in Alpaca's prompt{doubt}. If the tuning used another, a leak may not show."
        yield Check("prompt", not has_chat_template, detail, limits_a_pass=True)


def check_fields(split: Split) -> Iterator[Check]:
    if names := dict.fromkeys(name for record in split.records for name in record.unscored):
        detail = f"These fields were not scored: {listing(names)}. If the tuning used them, a leak may not show."
        yield Check("fields", True, detail, limits_a_pass=True)


def check_base_name(given: str, named: str | None) -> Iterator[Check]:
    """The hub's cache keeps a model under `models--owner--name`."""
    name = re.split(r"[/\\]", named.rstrip("/\\"))[-1] if named else ""
    if name and name.casefold() not in re.split(r"[/\\]|--", given.casefold()):
        detail = f"The adapter names its base as '{name}'. If --base is not that very model, a leak may not show."
        yield Check("base", True, detail, limits_a_pass=True)
