"""Named arrays from an `.npz` file or from memory. Nothing is unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, Protocol

import numpy as np
from etils import epath
from numpy.lib import format as npy

from jaxpriv.errors import InputError, require
from jaxpriv.storage import reading

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, RuntimeError)


class Arrays(Protocol):
    """Arrays by name. `rows` walks the first axis without holding the whole array in memory."""

    @property
    def names(self) -> list[str]: ...
    def shape(self, name: str) -> tuple[int, ...]: ...
    def read(self, name: str) -> np.ndarray: ...
    def rows(self, name: str) -> Iterator[np.ndarray]: ...


@dataclass(frozen=True)
class ArraysInMemory:
    arrays: Mapping[str, Any]

    @property
    def names(self) -> list[str]:
        return list(self.arrays)

    def shape(self, name: str) -> tuple[int, ...]:
        return self.read(name).shape

    def read(self, name: str) -> np.ndarray:
        try:
            return np.asarray(self.arrays[name])
        except ValueError:
            raise InputError(f"the rows of '{name}' differ in shape. Give one rectangular array.") from None

    def rows(self, name: str) -> Iterator[np.ndarray]:
        return iter(self.read(name))


@dataclass(frozen=True)
class _ArraysInFile:
    archive: zipfile.ZipFile

    @property
    def names(self) -> list[str]:
        return [name.removesuffix(".npy") for name in self.archive.namelist() if name.endswith(".npy")]

    def shape(self, name: str) -> tuple[int, ...]:
        with self._open(name) as (_, shape, _, _):
            return shape

    def read(self, name: str) -> np.ndarray:
        with self._open(name) as (stream, _, _, _):
            stream.seek(0)
            return npy.read_array(stream, allow_pickle=False)

    def rows(self, name: str) -> Iterator[np.ndarray]:
        with self._open(name) as (stream, shape, by_column, dtype):
            if by_column:
                yield from self.read(name)
                return
            for _ in range(shape[0]):
                content = stream.read(math.prod(shape[1:]) * dtype.itemsize)
                yield np.frombuffer(content, dtype).reshape(shape[1:])

    @contextmanager
    def _open(self, name: str) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, np.dtype]]:
        try:
            with self.archive.open(f"{name}.npy") as stream:
                short = npy.read_magic(stream) == (1, 0)
                shape, by_column, dtype = (npy.read_array_header_1_0 if short else npy.read_array_header_2_0)(stream)
                require(
                    not dtype.hasobject,
                    f"'{name}' holds pickled Python objects, which jaxpriv never loads. Save it as one "
                    "rectangular array of numbers, or of text with .astype(str).",
                )
                yield stream, shape, by_column, dtype
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(f"'{name}' is damaged ({error}). Save or copy the file again.") from error


@contextmanager
def open_npz(path: epath.Path) -> Iterator[Arrays]:
    with reading(path), path.open("rb") as stream:
        try:
            archive = zipfile.ZipFile(stream)
        except zipfile.BadZipFile:
            raise InputError("this is not an .npz file, or it is cut short. Write it with numpy.savez.") from None
        with archive:
            yield _ArraysInFile(archive)


def check_finite(values: np.ndarray, name: str, remedy: str) -> None:
    """Refuses anything but finite numbers, and says where the first other value is."""
    require(np.can_cast(values.dtype, np.float64, "same_kind"), f"{name} holds {values.dtype}. It must hold numbers.")
    finite = np.isfinite(values)
    if not finite.all():
        place = tuple(int(index) for index in np.argwhere(~finite)[0])
        kind = "NaN" if np.isnan(values[place]) else "an infinite value"
        raise InputError(f"{name} holds {kind} at {list(place)} ({(~finite).sum()} not finite in all). {remedy}")


def as_flags(values: np.ndarray, name: str) -> np.ndarray:
    """Booleans from booleans, or from 0 and 1."""
    require(
        values.dtype.kind in "biuf" and ((values == 0) | (values == 1)).all(),
        f"'{name}' must hold only true and false, or 0 and 1.",
    )
    return values.astype(bool)


def as_names(values: np.ndarray, name: str, count: int) -> np.ndarray:
    """One text per record, from texts or numbers."""
    require(values.shape == (count,), f"'{name}' has shape {list(values.shape)}. It needs [{count}], one per record.")
    if values.dtype.kind == "f":
        check_finite(values, f"'{name}'", "Fill in every value.")
        values = values.astype(np.int64) if (values == np.round(values)).all() else values
    return np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values.astype(str)


def check_unique(ids: np.ndarray) -> None:
    names, counts = np.unique(ids, return_counts=True)
    require(counts.max() == 1, f"the id '{names[counts.argmax()]}' occurs {counts.max()} times. Ids must be unique.")
