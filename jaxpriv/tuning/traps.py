"""A base that was prepared as a trap (PreCurious; Liu et al., arXiv 2403.09562), to measure what one would cost."""

from collections.abc import Sequence
from dataclasses import replace

from etils import epath

from jaxpriv.language import lora
from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.tuning.examples import Example
from jaxpriv.tuning.settings import TrapSettings, TuneSettings
from jaxpriv.tuning.trainable import merge_variables, trainable_model
from jaxpriv.tuning.tuner import Tuning


def prepare_trap(
    base: LanguageModel,
    auxiliary: Sequence[Example],
    trap: TrapSettings,
    train: TuneSettings,
    seed: int,
    folder: epath.Path | None,
    label: str | None,
) -> LanguageModel:
    """Tunes every weight on other records of the owner's domain. A lagging base is then weakened."""
    settings = replace(train, epochs=trap.epochs, learning_rate=trap.learning_rate, weight_decay=0.0)
    warmed = Tuning(base, trainable_model(base), auxiliary, settings, seed).run(folder, label=label).model
    if trap.variant == "warm_up":
        return warmed
    weakened = {
        module: {"weight": trap.scale * leaves["weight"]}
        for module, leaves in lora.modules(warmed.variables["params"]).items()
        if module.endswith(("/out", "/delta_out"))
    }
    return replace(warmed, variables=merge_variables(warmed.variables, {"params": lora.nested(weakened)}))
