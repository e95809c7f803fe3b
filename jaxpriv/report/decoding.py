"""The content of `report.json` back into its dataclasses, by their annotations."""

import dataclasses
import types
import typing
from typing import Any

from jaxpriv.report.report import Report
from jaxpriv.verdict.scores import AttackScores


def decode_report(content: dict[str, Any], attack_scores: dict[str, AttackScores]) -> Report:
    """The inverse of `Report.to_dict`, less the key `schema`.

    Keys that a later release added are absent from an earlier one's file, and take their defaults.
    """
    return _decode(Report, content | {"_attack_scores": attack_scores})


def _decode(annotation: Any, value: Any) -> Any:
    if value is None:
        return None
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):  # `X | None`
        return _decode(arguments[0], value)
    if origin in (list, tuple):
        return origin(_decode(arguments[0], item) for item in value)
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        annotations = typing.get_type_hints(annotation)
        return annotation(**{key: _decode(annotations[key], item) for key, item in value.items()})
    return value
