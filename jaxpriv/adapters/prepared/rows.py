"""Records as the user wrote them, on their way into a file of JSON Lines."""

import datetime
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxpriv.errors import InputError, located, require
from jaxpriv.inputs.entries import Source, located_in
from jaxpriv.inputs.texts.records import read_as_written

# A record's fields under their own names, with only the values that JSON has.
Row = dict[str, Any]


def read_rows(data: Source, fields: Mapping[str, str]) -> list[Row]:
    """One for each record of `read_records`. A bare text becomes a row with one field."""
    records = read_as_written(data, "data", fields)
    rows = []
    with located_in(data, "data"):
        for number, record in enumerate(records, start=1):
            row = {fields.get("text", "text"): record} if isinstance(record, str) else dict(record)
            with located(f"record {number}"):
                require(
                    "input_ids" not in row,
                    "it has the field 'input_ids', which a trainer reads in place of any text. Give the texts alone.",
                )
                rows.append(json.loads(json.dumps(row, default=_plain_value)))
    return rows


def json_lines(rows: Sequence[Row]) -> bytes:
    # Half of a surrogate pair cannot be encoded, and its backslash form is also its escape in JSON.
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode(errors="backslashreplace")


def _plain_value(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    raise InputError(f"a field holds {type(value).__name__}, which JSON cannot. Make it text, or remove that field.")
