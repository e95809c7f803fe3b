"""The subgroups that a user names. Each value of a field, a column or an array is one, labelled as in `sex=f`."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxpriv.errors import require
from jaxpriv.inputs.arrays import as_texts
from jaxpriv.inputs.bounds import MAX_NAME_CHARACTERS, check_length
from jaxpriv.inputs.names import as_whole, plain_spelling

SUBGROUPS_KEY = "subgroups"


def subgroups_of_columns(columns: Mapping[str, Sequence[str] | np.ndarray]) -> np.ndarray:
    """[N, K] labels, from K columns of N texts."""
    labelled = []
    for name, cells in columns.items():
        values, places = np.unique(cells, return_inverse=True)
        labelled.append(np.array([subgroup_label(name, value) for value in values.tolist()])[places])
    return np.stack(labelled, axis=1)


def subgroups_of_array(values: np.ndarray, count: int) -> np.ndarray:
    """[count, K] labels, from the array `subgroups`. Its columns go by their number, if it has several."""
    require(
        values.ndim in (1, 2) and len(values) == count and values.size,
        f"'{SUBGROUPS_KEY}' has shape {list(values.shape)}. It needs [{count}], or [{count}, K] for K ways to divide "
        "the records.",
    )
    texts = as_texts(values, f"'{SUBGROUPS_KEY}'").reshape(count, -1)
    if texts.shape[1] == 1:
        return subgroups_of_columns({"subgroup": texts[:, 0]})
    return subgroups_of_columns({f"column {number}": column for number, column in enumerate(texts.T)})


def subgroup_label(name: str, value: str) -> str:
    """Two spellings of a value would split its subgroup, and could hide its leak.

    >>> subgroup_label("ward", " East  Wing"), subgroup_label("floor", "7.0")
    ('ward=east wing', 'floor=7')
    """
    check_length(len(value), MAX_NAME_CHARACTERS, f"the subgroup in '{name}'")
    return f"{name}={as_whole(plain_spelling(value)).casefold()}"
