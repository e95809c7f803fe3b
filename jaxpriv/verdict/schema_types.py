"""Types that say which values a field of `report.json` may hold. `report/schema.py` reads them."""

from collections.abc import Callable
from typing import Annotated, Any

from jaxpriv.metrics.intervals import Interval


class SchemaKeywords:
    """In `Annotated`, adds JSON Schema keywords to a type. It needs no import of pydantic, which is slow to load."""

    def __init__(self, **keywords: Any) -> None:
        self.keywords = keywords

    def __get_pydantic_json_schema__(self, core: Any, make_schema: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        return make_schema(core) | self.keywords


Count = Annotated[int, SchemaKeywords(minimum=0)]
Share = Annotated[float, SchemaKeywords(minimum=0, maximum=1)]
ShareInterval = Annotated[Interval, SchemaKeywords(additionalProperties={"minimum": 0, "maximum": 1})]
DifferenceInterval = Annotated[Interval, SchemaKeywords(additionalProperties={"minimum": -1, "maximum": 1})]
