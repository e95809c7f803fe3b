"""A config as plain values: its file, with overrides on top."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import yaml
from etils import epath

from jaxpriv.errors import InputError, located, require
from jaxpriv.storage import read_text


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            require(
                key.value not in seen,
                f"line {key.start_mark.line + 1}: the key '{key.value}' is there twice. Keep one.",
            )
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_document(path: epath.Path) -> dict[str, Any]:
    with located(path):
        document = _parse(read_text(path))
        require(isinstance(document, dict), "it must hold sections such as `data:` and `model:`.")
    return document


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    """Turns `train.epochs=5` into a dotted key and its value, which is read as YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        with located(f"--set {assignment}"):
            require(equals and key.strip(), "write it as KEY=VALUE, such as train.epochs=5.")
            overrides[key.strip()] = _parse(value)
    return overrides


def apply_overrides(document: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(document)
    for dotted, value in overrides.items():
        key, _, rest = dotted.partition(".")
        if rest:
            section = result.get(key) or {}
            require(isinstance(section, Mapping), f"cannot set {dotted}, because {key} is not a section.")
            value = apply_overrides(section, {rest: value})
        result[key] = value
    return result


def _parse(text: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(
            f"{line}this is not valid YAML ({error.problem}). Check brackets, quotes and indentation."
        ) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"this is not valid YAML ({str(error).splitlines()[0]}).") from None
