"""Prints `report.schema.json`, from the annotations of `Report`. `make schema` runs it."""

import copy
import dataclasses
import json
import typing
from typing import Any, Literal

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from jaxpriv.report.report import REPORT_SCHEMA, Report

_DESCRIPTION = "Shares run from 0 to 1, and null means too few records to tell. Later releases may add keys."


class _WithoutProse(GenerateJsonSchema):
    """Leaves out titles and docstrings, so that the file changes only when the format does."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        generated = super().dataclass_schema(schema)
        return {key: value for key, value in generated.items() if key not in ("title", "description")}


def report_schema() -> dict[str, Any]:
    """The JSON Schema of `report.json`. A field that has no default is required."""
    annotations = typing.get_type_hints(Report, include_extras=True)
    fields: list[Any] = [("schema", Literal[REPORT_SCHEMA])]
    for field in dataclasses.fields(Report):
        if not field.name.startswith("_"):
            fields.append((field.name, annotations[field.name], copy.copy(field)))
    content = dataclasses.make_dataclass("Report", fields)
    generated = pydantic.TypeAdapter(content).json_schema(schema_generator=_WithoutProse)
    return {"$schema": _WithoutProse.schema_dialect, "title": "jaxpriv report", "description": _DESCRIPTION} | generated


if __name__ == "__main__":
    print(json.dumps(report_schema(), indent=2))
