"""Named arrays from an `.npz` file or from memory. Nothing is unpickled."""

import io
import math
import sys
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, Protocol

import numpy as np
from etils import epath
from numpy.lib import format as npy

from jaxpriv.errors import InputError, blamed_on, require
from jaxpriv.inputs.bounds import LARGE_ARRAY_BYTES, MAX_PACKING, check_memory
from jaxpriv.inputs.names import plain_spellings
from jaxpriv.storage import reading

_COPY_AGAIN = "Save or copy the file again."


class Arrays(Protocol):
    """Arrays by name. `rows` walks the first axis without holding the whole array in memory."""

    @property
    def names(self) -> list[str]: ...
    def shape(self, name: str) -> tuple[int, ...]: ...
    def read(self, name: str) -> np.ndarray: ...
    def rows(self, name: str) -> Iterator[np.ndarray]: ...


@dataclass(frozen=True)
class ArraysInMemory:
    """`Arrays` that a caller gave in Python, as anything that NumPy can convert."""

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
class _StoredArray:
    """One array in NumPy's `.npy` form, whose `stream` stands behind its header. Messages call it `title`."""

    title: str
    stream: IO[bytes]
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype

    def read(self) -> np.ndarray:
        self._check_memory(self.shape, "Use fewer records.")
        self.stream.seek(0)
        return npy.read_array(self.stream, allow_pickle=False)

    def rows(self) -> Iterator[np.ndarray]:
        if self.fortran_order:
            self._check_memory(self.shape, "Save it with numpy.ascontiguousarray, so that it can be read in parts.")
            yield from self.read()
            return
        count, *shape = self.shape
        self._check_memory(tuple(shape), "Use fewer records.")
        for _ in range(count):
            yield np.frombuffer(self.stream.read(math.prod(shape) * self.dtype.itemsize), self.dtype).reshape(shape)

    def _check_memory(self, shape: tuple[int, ...], remedy: str) -> None:
        check_memory(shape, 2 * self.dtype.itemsize, self.title, remedy)


def _stored_array(title: str, stream: IO[bytes], size: int) -> _StoredArray:
    """Reads the header, and believes it only if it agrees with the stream's `size` in bytes."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(stream)
    require(
        not dtype.hasobject,
        f"{title} holds pickled Python objects, which jaxpriv never loads. Save it as one "
        "rectangular array of numbers, or of text with .astype(str).",
    )
    # A zip file's checksum is tested only at an array's end, so bytes left over would hide damage too.
    require(
        min(shape, default=0) >= 0 and math.prod(shape) * dtype.itemsize == size - stream.tell(),
        f"{title} is damaged: {size:,} bytes do not fit the shape {list(shape)} of {dtype.name}. {_COPY_AGAIN}",
    )
    return _StoredArray(title, stream, shape, fortran_order, dtype)


@dataclass(frozen=True)
class _ArraysInFile:
    archive: zipfile.ZipFile

    @property
    def names(self) -> list[str]:
        return [name.removesuffix(".npy") for name in self.archive.namelist() if name.endswith(".npy")]

    def shape(self, name: str) -> tuple[int, ...]:
        with self._open(name) as array:
            return array.shape

    def read(self, name: str) -> np.ndarray:
        with self._open(name) as array:
            return array.read()

    def rows(self, name: str) -> Iterator[np.ndarray]:
        with self._open(name) as array:
            yield from array.rows()

    @contextmanager
    def _open(self, name: str) -> Iterator[_StoredArray]:
        entry = self.archive.getinfo(f"{name}.npy")
        title = f"'{name}'"
        # Python unpacks the other methods without a bound.
        require(
            entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED),
            f"{title} is packed in a way that NumPy does not use. Write it with numpy.savez_compressed.",
        )
        require(
            entry.file_size <= max(LARGE_ARRAY_BYTES, MAX_PACKING * entry.compress_size),
            f"{title} would unpack from {entry.compress_size:,} bytes to {entry.file_size:,}. Above "
            f"{LARGE_ARRAY_BYTES >> 30} GiB the limit is {MAX_PACKING} times the packed size. If it is really that "
            "uniform, write it with numpy.savez.",
        )
        # Damage shows as almost any error of zipfile, zlib or the parser of Python literals.
        with blamed_on(f"{title} is damaged", _COPY_AGAIN), self.archive.open(entry) as stream:
            yield _stored_array(title, stream, entry.file_size)


@contextmanager
def open_npz(path: epath.Path) -> Iterator[Arrays]:
    """Yields the file's arrays, each of which is checked and read only when asked for."""
    with reading(path), path.open("rb") as stream:
        try:
            archive = zipfile.ZipFile(stream)
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            raise InputError("this is not an .npz file, or it is cut short. Write it with numpy.savez.") from None
        with archive:
            yield _ArraysInFile(archive)


def read_npy(path: epath.Path) -> np.ndarray:
    """Reads one array, once its header agrees with the file's size."""
    with reading(path), path.open("rb") as stream, blamed_on("this is not an .npy file", "Write it with numpy.save."):
        size = stream.seek(0, io.SEEK_END)
        stream.seek(0)
        return _stored_array("it", stream, size).read()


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
        if (values == np.round(values)).all() and float(np.abs(values).max(initial=0)) < 2**63:
            values = values.astype(np.int64)
    texts = as_texts(values, f"'{name}'")
    # A person whose name is stored in two ways would fall on both sides of a split.
    return plain_spellings(texts) if name == "groups" else texts


def as_texts(values: np.ndarray, name: str) -> np.ndarray:
    """Texts that a report can hold. What is no character, as in a file name that is not UTF-8, is spelt out."""
    require(values.dtype.kind != "V", f"{name} holds {values.dtype.name}. It must hold texts or numbers.")
    texts = np.char.decode(values, "utf-8", "backslashreplace") if values.dtype.kind == "S" else values.astype(str)
    codes = np.ascontiguousarray(texts, texts.dtype.newbyteorder("=")).view(np.uint32)
    require(codes.max(initial=0) <= sys.maxunicode, f"{name} holds damaged text. {_COPY_AGAIN}")
    is_surrogate = (codes >= 0xD800) & (codes <= 0xDFFF)
    if is_surrogate.any():
        return np.char.decode(np.char.encode(texts, "utf-8", "backslashreplace"), "utf-8")
    return texts


def check_unique(ids: np.ndarray) -> None:
    """Refuses [N] ids if one occurs twice."""
    names, counts = np.unique(ids, return_counts=True)
    require(counts.max() == 1, f"the id '{names[counts.argmax()]}' occurs {counts.max()} times. Ids must be unique.")
