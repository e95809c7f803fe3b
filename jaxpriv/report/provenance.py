"""What a report records of how it was made."""

import json
import platform
from collections.abc import Mapping
from importlib import metadata
from typing import Any

_PACKAGES = ("jaxpriv", "jax", "flax", "optax", "numpy", "scipy")


def with_versions(provenance: Mapping[str, Any], *more_packages: str) -> dict[str, Any]:
    """Adds the versions of Python and of the packages. The result is as JSON reads it back, with lists for tuples."""
    versions = {name: metadata.version(name) for name in (*_PACKAGES, *more_packages)}
    versions |= provenance.get("versions", {})
    return json.loads(json.dumps({**provenance, "versions": {"python": platform.python_version()} | versions}))
