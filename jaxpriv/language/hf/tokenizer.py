"""A model's tokenizer and chat template, from transformers."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxpriv.errors import InputError, blamed_on, located, require
from jaxpriv.inputs.texts.records import Chat
from jaxpriv.language.hf.chat_template import stored_template
from jaxpriv.language.hf.hub import TOKENIZER_FILES, file_hashes
from jaxpriv.texts.passages import Passage
from jaxpriv.texts.tokens import Encoded

_TEXTS_AT_ONCE = 256


@dataclass(frozen=True)
class Tokenizer:
    """`inner` is transformers' own, and `hashes` are those of its files and its chat template."""

    inner: Any
    hashes: dict[str, str]

    @cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """The tokens that it puts before and after every text."""
        bare = self.inner("a", add_special_tokens=False)["input_ids"]
        framed = self.inner("a", add_special_tokens=True)["input_ids"]
        start = next(place for place in range(len(framed) + 1) if framed[place : place + len(bare)] == bare)
        return framed[:start], framed[start + len(bare) :]

    @property
    def ends(self) -> list[int]:
        """Its end token, if it has one."""
        return [] if self.inner.eos_token_id is None else [self.inner.eos_token_id]

    def known_ends(self, vocabulary: int) -> list[int]:
        """Its end token, if the model has that among its `vocabulary` embeddings."""
        return [end for end in self.ends if end < vocabulary]

    def pieces(self, texts: Sequence[str]) -> Iterator[tuple[list[int], list[tuple[int, int]]]]:
        """Each text's tokens and their characters, without the frame."""
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = self.inner(
                list(texts[first : first + _TEXTS_AT_ONCE]),
                add_special_tokens=False,
                return_offsets_mapping=True,
                verbose=False,
            )
            yield from zip(batch["input_ids"], batch["offset_mapping"], strict=True)

    def encode(
        self, passages: Sequence[Passage], max_tokens: int | None, *, second_start: bool = False
    ) -> list[Encoded]:
        """Never adds an end token. A text that begins with the start token gets another only with `second_start`."""
        opening, _ = self.frame
        encoded = []
        for passage, (ids, offsets) in zip(passages, self.pieces([each.text for each in passages]), strict=True):
            if not passage.templated and (second_start or ids[: len(opening)] != opening):
                ids = opening + ids
                offsets = [(0, 0)] * len(opening) + offsets
            start = len(opening) if ids[: len(opening)] == opening else 0
            whole = Encoded(
                passage, np.array(ids, np.int32), np.array(offsets, np.int32).reshape(-1, 2), start, cut=False
            )
            encoded.append(whole if max_tokens is None else whole.first(max_tokens))
        return encoded

    def decode(self, ids: Sequence[int] | np.ndarray) -> str:
        return self.inner.decode(list(map(int, ids)), skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def spell(self, ids: Sequence[int]) -> Iterator[str]:
        """The characters that each token completes, special tokens included."""
        from tokenizers.decoders import DecodeStream

        stream = DecodeStream(skip_special_tokens=False)
        for token in ids:
            try:
                piece = stream.step(self.inner.backend_tokenizer, token)
            except Exception:  # The tokens before it stop in the middle of a character, as after a cut.
                stream = DecodeStream(skip_special_tokens=False)
                piece = stream.step(self.inner.backend_tokenizer, token)
            yield piece or ""

    def chat(self, chat: Chat) -> str:
        """The text that its chat template makes of a chat."""
        require(
            self.inner.chat_template,
            "it is a chat, and the tokenizer has no chat template. Give the one of the tuning with --chat-template.",
        )
        # Given an empty list of tools, Llama's template writes its instructions for them. TRL passes none.
        options = {"tools": chat.tools or None} | chat.options | {"tokenize": False}
        with blamed_on("the chat template fails on it", "Check its roles, or give --chat-template."):
            try:
                return self.inner.apply_chat_template(list(chat.messages), **options)
            except Exception:  # No trainer could render it so either, and must have spelt it otherwise.
                for other in chat.respellings():
                    with suppress(Exception):
                        return self.inner.apply_chat_template(list(other.messages), **options)
                raise


def load_tokenizer(folders: Sequence[Path], chat_template: str | None = None) -> Tokenizer:
    """From the first folder that has one. So is the chat template, unless it is given."""
    home = next((folder for folder in folders if has_tokenizer(folder)), None)
    if home is None:
        raise InputError(f"{folders[-1]}: it has no tokenizer.json. Save the tokenizer there with save_pretrained.")
    with located(home), blamed_on("its tokenizer cannot be loaded", "Save it again."), _quietly():
        from transformers import AutoTokenizer

        inner = AutoTokenizer.from_pretrained(home, local_files_only=True, trust_remote_code=False)
        require(inner.is_fast, "its tokenizer gives no character offsets. Save one that has a tokenizer.json.")
    # The tokenizer's own may be several, of which transformers picks one for each chat.
    stored = (inner.chat_template if folder == home else stored_template(folder) for folder in folders)
    inner.chat_template = chat_template or next(filter(None, stored), None)
    hashes = file_hashes([home / name for name in TOKENIZER_FILES if (home / name).exists()])
    if inner.chat_template:
        hashes["the chat template in use"] = hashlib.sha256(str(inner.chat_template).encode()).hexdigest()
    return Tokenizer(inner, hashes)


def has_tokenizer(folder: Path) -> bool:
    """transformers would make an empty tokenizer from a config alone."""
    return any((folder / name).exists() for name in ("tokenizer.json", "merges.txt", "vocab.txt"))


@contextmanager
def _quietly() -> Iterator[None]:
    """Importing transformers warns that PyTorch is absent, which is as it should be."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
