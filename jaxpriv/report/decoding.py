"""The content of `report.json` back into its dataclasses."""

import dataclasses
import types
import typing
from typing import Any

from jaxpriv.report.report import Report
from jaxpriv.verdict.scores import AttackScores


def decode_report(content: dict[str, Any], attack_scores: dict[str, AttackScores]) -> Report:
    """Keys that a later release added are absent from an earlier one's file, and take their defaults."""
    return dataclasses.replace(_decode(Report, content | {"_attack_scores": {}}), _attack_scores=attack_scores)


def _decode(kind: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if origin is types.UnionType:
        return _decode(arguments[0], value)
    if origin in (list, tuple):
        return origin(_decode(arguments[0], item) for item in value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        return kind(**{key: _decode(hints[key], item) for key, item in value.items()})
    return value
