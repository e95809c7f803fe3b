"""All that is in `interface.txt` is released. Add to it with care, and take nothing away."""

import ast
import dataclasses
import inspect
import re
from pathlib import Path

import typer.main

import jaxpriv
from jaxpriv.cli.app import app
from jaxpriv.sweep.estimate import Estimate
from tests.cases import ROOT

PUBLIC = {name: getattr(jaxpriv, name) for name in jaxpriv.__all__}
FUNCTIONS = {name: value for name, value in PUBLIC.items() if inspect.isfunction(value)}
MANUAL = (ROOT / "docs/python.md").read_text()


def parameters(function, *, defaults):
    """As the signature prints them, without types."""
    bare = {"annotation": inspect.Parameter.empty} | ({} if defaults else {"default": inspect.Parameter.empty})
    return str(inspect.Signature([each.replace(**bare) for each in inspect.signature(function).parameters.values()]))


def members(kind):
    names = {*dir(kind), *(field.name for field in dataclasses.fields(kind))}
    return sorted(name for name in names if not name.startswith("_"))


def flag(parameter):
    name = parameter.opts[0] if parameter.param_type_name == "option" else parameter.name.upper()
    default = "" if parameter.required else f"={parameter.default!r}"
    return name + default + "..." * parameter.multiple


def interface():
    for name, value in PUBLIC.items():
        yield name + (parameters(value, defaults=True) if name in FUNCTIONS else f" < {value.__base__.__name__}")
    for kind in (jaxpriv.Report, Estimate):
        yield from (f"{kind.__name__}.{name}" for name in members(kind))
    group = typer.main.get_command(app)
    for name, command in {"": group, **dict(sorted(group.commands.items()))}.items():
        yield " ".join(["jaxpriv", *name.split(), *map(flag, command.params)])


def test_names_signatures_commands_and_flags_are_as_released():
    assert list(interface()) == (ROOT / "tests/interface.txt").read_text().splitlines()


def test_a_type_checker_sees_each_name_where_it_is_loaded_from():
    (block, *_) = (node for node in ast.parse(Path(jaxpriv.__file__).read_text()).body if isinstance(node, ast.If))
    seen = {each.name: node.module for node in block.body if isinstance(node, ast.ImportFrom) for each in node.names}
    assert seen == {name: value.__module__ for name, value in PUBLIC.items()}
    assert (Path(jaxpriv.__file__).parent / "py.typed").exists()


def test_the_manual_gives_each_function_with_its_arguments():
    shown = dict(re.findall(r"(?m)^\| `(\w+)(\(.*?\))` \|", MANUAL))
    assert shown == {name: parameters(function, defaults=False) for name, function in FUNCTIONS.items()}


def test_the_manual_names_each_class_and_all_that_it_holds():
    # A report's attributes are listed once, as the keys of report.json.
    words = set(re.findall(r"`(\w+)", MANUAL + (ROOT / "docs/files.md").read_text()))
    assert {*PUBLIC, *members(jaxpriv.Report), *members(Estimate)} <= words
