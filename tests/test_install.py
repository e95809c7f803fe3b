"""What can be known about an install without the network. `make test-old-pip` and `make test-floors` make real ones."""

import re
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.cases import ROOT
from tests.docs import pages

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DEPENDENCIES = {canonicalize_name(each.name): each for each in map(Requirement, PROJECT["dependencies"])}
LOCKED_EXTRAS = ("dev", "notebooks", "peers", "tfds")
LOCK = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]


def locked_versions(name, python):
    pins = [pin for pin in map(Requirement, LOCK) if canonicalize_name(pin.name) == canonicalize_name(name)]
    environment = {"python_version": python, "python_full_version": f"{python}.0"}
    return [next(iter(pin.specifier)).version for pin in pins if not pin.marker or pin.marker.evaluate(environment)]


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
def test_the_lock_has_one_allowed_version_of_each_requirement(python):
    extras = [Requirement(line) for extra in LOCKED_EXTRAS for line in PROJECT["optional-dependencies"][extra]]
    for wanted in [*DEPENDENCIES.values(), *(each for each in extras if each.name != PROJECT["name"])]:
        versions = locked_versions(wanted.name, python)
        assert [version in wanted.specifier for version in versions] == [True], f"{wanted}: run `make lock`."


def test_the_lock_holds_exact_versions_and_names_no_host():
    assert [line for line in LOCK if not re.fullmatch(r"[\w.-]+==[\w.]+( ; [^/@]+)?", line)] == []


def test_every_dependency_has_a_floor_to_test():
    floors = {name for name, each in DEPENDENCIES.items() for bound in each.specifier if bound.operator == ">="}
    assert floors == set(DEPENDENCIES)


def test_a_common_gpu_image_is_not_shut_out():
    image = {
        "huggingface-hub": "1.33.0",
        "jax": "0.11.2",
        "numpy": "2.5.2",
        "safetensors": "0.8.0",
        "transformers": "5.17.0",
    }
    assert [name for name, version in image.items() if version not in DEPENDENCIES[name].specifier] == []


def test_ci_runs_the_readmes_first_commands_with_no_variable_changed():
    first = [pages.words(line) for line in pages.fences(ROOT / "README.md")[0].lines()]
    assert first == [["make", "demo"], ["make", "test"]]
    lines = [line for line in (ROOT / ".ci/run").read_text().splitlines() if line.startswith("make ")]
    arguments = {word for line in lines for word in pages.words(line) if not word.startswith("--")}
    assert {"demo", "test"} <= arguments
    assert not any("=" in word for word in arguments)
