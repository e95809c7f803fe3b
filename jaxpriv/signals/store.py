"""Finished work, kept piece by piece under its fingerprint."""

import hashlib
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from etils import epath

from jaxpriv.errors import located
from jaxpriv.storage import check_format, npz_bytes, write_whole

PIECE_FORMAT = 1


class Store(Protocol):
    """Pieces by name. A piece is a few named arrays."""

    def has(self, name: str) -> bool: ...
    def read(self, name: str) -> dict[str, np.ndarray]: ...
    def write(self, name: str, arrays: Mapping[str, np.ndarray]) -> None: ...


@dataclass(frozen=True)
class FolderStore:
    """A piece is `NAME.npz`, and is whole only if the marker `NAME.done`, written after it, holds its hash."""

    folder: epath.Path

    def has(self, name: str) -> bool:
        try:
            marker = json.loads((self.folder / f"{name}.done").read_bytes())
            version, expected = marker["format"], marker["sha256"]
            content = (self.folder / f"{name}.npz").read_bytes()
        except (OSError, ValueError, KeyError, TypeError):
            return False
        with located(self.folder / f"{name}.done"):
            check_format(version, PIECE_FORMAT)
        return hashlib.sha256(content).hexdigest() == expected

    def read(self, name: str) -> dict[str, np.ndarray]:
        with np.load(io.BytesIO((self.folder / f"{name}.npz").read_bytes()), allow_pickle=False) as arrays:
            return dict(arrays)

    def write(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        content = npz_bytes(arrays)
        marker = {"format": PIECE_FORMAT, "sha256": hashlib.sha256(content).hexdigest()}
        write_whole(self.folder / f"{name}.npz", content)
        write_whole(self.folder / f"{name}.done", json.dumps(marker).encode())


@dataclass(frozen=True)
class MemoryStore:
    """For work that is not to be kept."""

    pieces: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)

    def has(self, name: str) -> bool:
        return name in self.pieces

    def read(self, name: str) -> dict[str, np.ndarray]:
        return self.pieces[name]

    def write(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        self.pieces[name] = dict(arrays)
