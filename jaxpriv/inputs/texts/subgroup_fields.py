"""The subgroups of a text record, from the fields that the user named."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxpriv.errors import InputError, require, suggest
from jaxpriv.inputs.subgroups import subgroup_label
from jaxpriv.inputs.texts.values import as_text, is_name


def subgroups_of_entry(entry: Any, fields: Sequence[str]) -> tuple[str, ...]:
    """A text record's label under each of the `fields`. Those with a null value form a subgroup too."""
    labels = []
    for name in fields:
        require(isinstance(entry, Mapping), f"it is a bare text, so it has no field '{name}' to name its subgroup.")
        if name not in entry:
            raise InputError(f"it has no field '{name}'. {suggest(name, filter(is_name, entry))}")
        value = "" if entry[name] is None else entry[name]
        require(
            isinstance(value, str | int | float | np.generic),
            f"'{name}' holds a {type(value).__name__}. A subgroup is named by one text, number or boolean.",
        )
        labels.append(subgroup_label(name, as_text(str(value), name)))
    return tuple(labels)
