"""From the `data` section of a config to `Examples`."""

import difflib
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from etils import epath

from jaxpriv.data.arrays import Arrays, ArraysInMemory, open_npz
from jaxpriv.data.columns import table_arrays
from jaxpriv.data.examples import Examples, Scale, check_records, make_examples
from jaxpriv.data.table import Table, parse_table, split_rows
from jaxpriv.errors import InputError, listing, located, require
from jaxpriv.storage import read_text

_TABLE_SUFFIXES = {".csv", ".tsv", ".txt"}
_KEYS = ("x", "y", "ids", "groups", "class_names")


@dataclass(frozen=True)
class DataSettings:
    """Where the records are. `label`, `id`, `group`, `drop` and `decimal` apply to tables."""

    source: str | tuple[str, ...] = ()
    scale: Scale = "auto"
    label: str | None = None
    id: str | None = None
    group: str | None = None
    drop: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None


def load_examples(settings: DataSettings, folder: epath.Path, given: Mapping[str, Any] | None = None) -> Examples:
    """Reads the source, whose relative paths start at `folder`, or takes the arrays `given` in its place."""
    sources = (settings.source,) if isinstance(settings.source, str) else settings.source
    require(given is not None or sources, "there is no data. Set data.source to an .npz or CSV file, or to digits.")
    paths = [folder / epath.Path(source).expanduser() for source in sources]
    if given is not None:
        with located(place := "data"):
            arrays = _known_arrays(ArraysInMemory(given))
    elif sources == ("digits",):
        place, arrays = "digits", _digits()
    elif all(path.suffix.lower() in _TABLE_SUFFIXES for path in paths):
        with located(listing(paths)):
            return make_examples(_read_tables(paths, settings), settings.scale)
    else:
        place, arrays = listing(paths), _join({path: _read_npz(path) for path in paths}, paths)
    unread = [key for key in ("label", "id", "group", "drop", "decimal") if getattr(settings, key)]
    require(not unread, f"data.{listing(unread, 1)} applies only to CSV tables. Arrays go by name: x, y, ids, groups.")
    with located(place):
        return make_examples(arrays, settings.scale)


def _digits() -> dict[str, np.ndarray]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return {"x": digits.images[..., None] / 16, "y": digits.target}


def _read_npz(path: epath.Path) -> dict[str, np.ndarray]:
    with located(path):
        require(
            path.suffix.lower() == ".npz",
            "jaxpriv cannot read this source. Give .npz files, or CSV tables, or the word digits.",
        )
        with open_npz(path) as arrays:
            return _known_arrays(arrays)


def _known_arrays(arrays: Arrays) -> dict[str, np.ndarray]:
    names = {name.lower(): name for name in arrays.names}
    require(
        {"x", "y"} <= set(names),
        f"it holds {listing(arrays.names, 12) or 'no arrays'}. Name the records 'x' and their labels 'y'.",
    )
    for name in set(names) - set(_KEYS):
        if meant := difflib.get_close_matches(name, {"ids", "groups"} - set(names), cutoff=0.75):
            raise InputError(f"unknown key '{names[name]}'. Did you mean '{meant[0]}'?")
    return check_records({key: arrays.read(names[key]) for key in _KEYS if key in names})


def _join(files: dict[epath.Path, dict[str, np.ndarray]], paths: list[epath.Path]) -> dict[str, np.ndarray]:
    require(len(files) == len(paths), "data.source lists a file twice. List each once.")
    first = files[paths[0]]

    def layout(arrays: dict[str, np.ndarray]) -> str:
        labels = "text" if arrays["y"].dtype.kind == "U" else "numbered"
        keys = listing(key for key in arrays if key != "class_names")
        return f"{keys} with {arrays['x'].dtype} records of shape {list(arrays['x'].shape[1:])} and {labels} labels"

    for path, arrays in files.items():
        require(
            layout(arrays) == layout(first),
            f"{path} holds {layout(arrays)}, but {paths[0]} holds {layout(first)}. Make them alike.",
        )
    joined = {key: np.concatenate([arrays[key] for arrays in files.values()]) for key in first if key != "class_names"}
    return first | joined


def _read_tables(paths: list[epath.Path], settings: DataSettings) -> dict[str, np.ndarray]:
    """Joins the tables before encoding them, so that a category means the same in each."""
    tables = []
    for path in paths:
        with located(path.name) if len(paths) > 1 else nullcontext():
            tables.append(parse_table(split_rows(read_text(path))))
            require(set(tables[-1].columns) == set(tables[0].columns), "its columns differ from the first table's.")
    columns = {name: [cell for table in tables for cell in table.columns[name]] for name in tables[0].columns}
    joined = Table(columns, [line for table in tables for line in table.lines])
    roles = {"label": settings.label, "id": settings.id, "group": settings.group}
    return check_records(table_arrays(joined, roles=roles, drop=settings.drop, decimal=settings.decimal))
