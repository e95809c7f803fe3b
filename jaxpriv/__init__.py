"""Does a trained model leak its training data?

The names in `__all__` are the public interface. Each is imported on first use, so that JAX loads only if needed.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxpriv.core.gradients import per_example_grads
    from jaxpriv.errors import InputError
    from jaxpriv.report.report import Report
    from jaxpriv.workflows.attack import attack
    from jaxpriv.workflows.audit import audit, estimate
    from jaxpriv.workflows.audit_adapter import audit_adapter
    from jaxpriv.workflows.demo import demo
    from jaxpriv.workflows.gate import gate
    from jaxpriv.workflows.plan import plan

__all__ = [
    "InputError",
    "Report",
    "attack",
    "audit",
    "audit_adapter",
    "demo",
    "estimate",
    "gate",
    "per_example_grads",
    "plan",
]

_HOMES = {
    "InputError": "errors",
    "Report": "report.report",
    "attack": "workflows.attack",
    "audit": "workflows.audit",
    "audit_adapter": "workflows.audit_adapter",
    "demo": "workflows.demo",
    "estimate": "workflows.audit",
    "gate": "workflows.gate",
    "per_example_grads": "core.gradients",
    "plan": "workflows.plan",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("jaxpriv")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxpriv' has no attribute '{name}'")
    return getattr(importlib.import_module(f"jaxpriv.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
