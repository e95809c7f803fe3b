"""Does a trained model leak its training data?

The names in `__all__` are the public interface. Each is imported on first use, so that JAX loads only if needed.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxpriv.core.gradients import per_example_grads
    from jaxpriv.cwrf.masks import freeze, rewind, top_mask
    from jaxpriv.cwrf.scores import pve_scores, tfo_scores
    from jaxpriv.errors import InputError
    from jaxpriv.report.report import Report
    from jaxpriv.workflows.attack import attack
    from jaxpriv.workflows.audit import audit
    from jaxpriv.workflows.audit_adapter import audit_adapter
    from jaxpriv.workflows.check_base import check_base
    from jaxpriv.workflows.defend import defend
    from jaxpriv.workflows.demo import demo
    from jaxpriv.workflows.distributed import distributed
    from jaxpriv.workflows.estimate import estimate
    from jaxpriv.workflows.gate import gate
    from jaxpriv.workflows.init import init
    from jaxpriv.workflows.plan import plan
    from jaxpriv.workflows.recover import recover
    from jaxpriv.workflows.shard import train_shard
    from jaxpriv.workflows.tune import tune
    from jaxpriv.workflows.weights import weights

    __version__: str

__all__ = [
    "InputError",
    "Report",
    "attack",
    "audit",
    "audit_adapter",
    "check_base",
    "defend",
    "demo",
    "distributed",
    "estimate",
    "freeze",
    "gate",
    "init",
    "per_example_grads",
    "plan",
    "pve_scores",
    "recover",
    "rewind",
    "tfo_scores",
    "top_mask",
    "train_shard",
    "tune",
    "weights",
]

_HOMES = {
    "InputError": "errors",
    "Report": "report.report",
    "attack": "workflows.attack",
    "audit": "workflows.audit",
    "audit_adapter": "workflows.audit_adapter",
    "check_base": "workflows.check_base",
    "defend": "workflows.defend",
    "demo": "workflows.demo",
    "distributed": "workflows.distributed",
    "estimate": "workflows.estimate",
    "freeze": "cwrf.masks",
    "gate": "workflows.gate",
    "init": "workflows.init",
    "per_example_grads": "core.gradients",
    "plan": "workflows.plan",
    "pve_scores": "cwrf.scores",
    "recover": "workflows.recover",
    "rewind": "cwrf.masks",
    "tfo_scores": "cwrf.scores",
    "top_mask": "cwrf.masks",
    "train_shard": "workflows.shard",
    "tune": "workflows.tune",
    "weights": "workflows.weights",
}


def _load(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("jaxpriv")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxpriv' has no attribute '{name}'")
    return getattr(importlib.import_module(f"jaxpriv.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


# A type checker that saw this would accept any misspelt name.
if not TYPE_CHECKING:
    __getattr__ = _load
