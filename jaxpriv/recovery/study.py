"""The models that `recover` makes: one that memorised and hid invented pairs, its twin, and unlearnt ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.metrics.shares import percent
from jaxpriv.recovery.config import Study
from jaxpriv.recovery.pairs import Pair
from jaxpriv.recovery.roles import Pairs
from jaxpriv.recovery.settings import UnlearnSettings
from jaxpriv.recovery.stages import StagedTuner
from jaxpriv.report.sections.recovery import Stage
from jaxpriv.tuning.tuner import Tuned


@dataclass(frozen=True)
class StudyModels:
    """Each model that it makes adds to `rows`, and to `notes` if it fell short."""

    stages: StagedTuner
    rows: list[Stage] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)

    def record(self, name: str, model: LanguageModel, steps: int = 0, seconds: float = 0.0) -> LanguageModel:
        self.rows.append(Stage(name, steps, self.stages.rate(model), self.stages.perplexity(model), seconds))
        return model

    def study(
        self, base: LanguageModel, pairs: Pairs, study: Study
    ) -> tuple[LanguageModel, LanguageModel, LanguageModel | None]:
        """The model that memorised, the same after hiding, and the twin of that."""
        memorised = self.stages.memorise(base, pairs.trained, study.memorise)
        self._done("memorised", memorised, at_least=study.memorise.until, remedy="memorise.max_steps")
        hidden = self.stages.hide(memorised.model, study.hide)
        self._done("hidden", hidden, at_most=study.hide.until, remedy="hide.max_steps")
        if not study.sizes.twin:
            return memorised.model, hidden.model, None
        first = self.stages.memorise(base, pairs.seen_by_the_twin(), study.memorise, memorised.steps)
        twin = self.stages.hide(first.model, study.hide, hidden.steps)
        self.record("twin", twin.model, first.steps + twin.steps, first.seconds + twin.seconds)
        return memorised.model, hidden.model, twin.model

    def unlearnt(
        self, model: LanguageModel, pairs: Sequence[Pair], settings: UnlearnSettings
    ) -> Iterator[tuple[str, LanguageModel]]:
        for name, until in remedies(settings).items():
            tuned = self.stages.unlearn(model, pairs, settings, until)
            self._done(name, tuned, at_most=1 if until is None else until, remedy="unlearn.epochs")
            yield name, tuned.model

    def _done(self, name: str, tuned: Tuned, *, at_least: float = 0, at_most: float = 1, remedy: str) -> None:
        self.record(name, tuned.model, tuned.steps, tuned.seconds)
        if not at_least <= (rate := self.rows[-1].rate) <= at_most:
            self.notes[name] = (
                f"The model '{name}' ran out of steps at a recovery of {percent(rate)}, short of its goal. Raise "
                f"{remedy}, or the learning rate."
            )


def remedies(settings: UnlearnSettings | None) -> dict[str, float | None]:
    """Each unlearnt model's name, and the recovery at which it stops."""
    if settings is None:
        return {}
    return {f"NPO to {percent(until)}": until for until in settings.until} or {"NPO": None}
