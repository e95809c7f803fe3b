"""Does a trained model leak its training data?

The names in `__all__` are the public interface. Each is imported on first use, so that JAX loads only if needed.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxpriv.commands.attack import attack
    from jaxpriv.commands.audit import audit
    from jaxpriv.commands.audit_adapter import audit_adapter
    from jaxpriv.commands.check_base import check_base
    from jaxpriv.commands.defend import defend
    from jaxpriv.commands.demo import demo
    from jaxpriv.commands.distributed import distributed
    from jaxpriv.commands.estimate import estimate
    from jaxpriv.commands.gate import gate
    from jaxpriv.commands.init import init
    from jaxpriv.commands.plan import plan
    from jaxpriv.commands.recover import recover
    from jaxpriv.commands.train_shard import train_shard
    from jaxpriv.commands.tune import tune
    from jaxpriv.commands.weights import weights
    from jaxpriv.compute.gradients import per_example_grads
    from jaxpriv.cwrf.masks import freeze, rewind, top_mask
    from jaxpriv.cwrf.scores import pve_scores, tfo_scores
    from jaxpriv.errors import InputError
    from jaxpriv.report.report import Report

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
    "attack": "commands.attack",
    "audit": "commands.audit",
    "audit_adapter": "commands.audit_adapter",
    "check_base": "commands.check_base",
    "defend": "commands.defend",
    "demo": "commands.demo",
    "distributed": "commands.distributed",
    "estimate": "commands.estimate",
    "freeze": "cwrf.masks",
    "gate": "commands.gate",
    "init": "commands.init",
    "per_example_grads": "compute.gradients",
    "plan": "commands.plan",
    "pve_scores": "cwrf.scores",
    "recover": "commands.recover",
    "rewind": "cwrf.masks",
    "tfo_scores": "cwrf.scores",
    "top_mask": "cwrf.masks",
    "train_shard": "commands.train_shard",
    "tune": "commands.tune",
    "weights": "commands.weights",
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
