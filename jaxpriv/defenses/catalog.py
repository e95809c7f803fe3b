"""The table of defences."""

from dataclasses import dataclass, field
from typing import Any

from jaxpriv.defenses import ccl, dp_sgd, hamp, none, relaxloss
from jaxpriv.training.method import Method, TrainingSetup

DEFENSES: dict[str, Any] = {"none": none, "dp_sgd": dp_sgd, "relaxloss": relaxloss, "hamp": hamp, "ccl": ccl}


@dataclass(frozen=True)
class Defense:
    """The `defense` section of a config: a name in the table, and that defence's `Settings`."""

    name: str = "none"
    options: Any = field(default_factory=none.Settings)

    @property
    def replaces_loss(self) -> bool:
        return self.name not in ("none", "dp_sgd")

    @property
    def masks_outputs(self) -> bool:
        return self.name == "hamp" and self.options.output_step

    def method(self, setup: TrainingSetup) -> Method:
        return DEFENSES[self.name].method(self.options, setup)
