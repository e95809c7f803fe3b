"""A sweep as `audit` plans it."""

from typing import Any

from jaxpriv.workflows.inputs import Config, Objects, load_inputs
from jaxpriv.workflows.study import Study, prepare_audit


def plan_study(config: Config, data: Any = None) -> Study:
    """Nothing is stored, and only logits are measured."""
    return prepare_audit(load_inputs(config, {"attacks.names": ["loss"]}, Objects(data=data)), None)
