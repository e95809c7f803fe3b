"""No defence: the loss of `train`."""

from dataclasses import dataclass

from jaxpriv.training.method import LossMethod, TrainingSetup


@dataclass(frozen=True)
class Settings:
    pass


def method(settings: Settings, setup: TrainingSetup) -> LossMethod:
    return LossMethod(setup, lambda outputs, labels, step: setup.loss(outputs, labels))
