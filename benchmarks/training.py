"""A sweep as `audit` plans it."""

from typing import Any

from jaxpriv.classifiers.inputs import Objects, load_inputs
from jaxpriv.classifiers.study import Study, prepare_audit
from jaxpriv.inputs.config.document import Config


def plan_study(config: Config, data: Any = None) -> Study:
    """Nothing is stored, and only logits are measured."""
    return prepare_audit(load_inputs(config, {"attacks.names": ["loss"]}, Objects(data=data)), None)
