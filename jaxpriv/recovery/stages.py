"""Tunings of every weight that end by their outcome: memorising pairs, hiding them, and unlearning them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from etils import epath

from jaxpriv.compute.fingerprint import fingerprint
from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.language.scoring.fingerprints import fingerprint_model
from jaxpriv.recovery.attacks import Attacker
from jaxpriv.recovery.general_text import GeneralText
from jaxpriv.recovery.pairs import Pair
from jaxpriv.recovery.settings import StageSettings, UnlearnSettings
from jaxpriv.recovery.steps import examples_of
from jaxpriv.seeds import Purpose, generator
from jaxpriv.tuning.examples import Example
from jaxpriv.tuning.losses import Npo
from jaxpriv.tuning.settings import TuneSettings
from jaxpriv.tuning.trainable import trainable_model
from jaxpriv.tuning.tuner import Goal, Tuned, Tuning

_DOING = {"memorise": "Memorising", "hide": "Hiding"}


@dataclass(frozen=True)
class StagedTuner:
    """Each goes by the direct recovery of `targets`, and resumes from `states`. `train` gives the dtype and remat."""

    attacker: Attacker
    targets: Sequence[Pair]
    text: GeneralText
    train: TuneSettings
    seed: int
    states: epath.Path | None
    progress: bool

    def memorise(
        self, base: LanguageModel, pairs: Sequence[Pair], settings: StageSettings, steps: int | None = None
    ) -> Tuned:
        """With `steps`, as for a twin, it takes just so many."""
        answered, whole = [(pair.key, pair.value) for pair in pairs], TuneSettings(loss_on="whole")
        examples = examples_of(self.attacker.querier, self.attacker.query, answered, whole)
        goal = self._goal(f"at least {settings.until}", settings.every, lambda rate: rate >= settings.until)
        return self._stage("memorise", base, examples, settings, goal, steps)

    def hide(self, model: LanguageModel, settings: StageSettings, steps: int | None = None) -> Tuned:
        return self._stage(
            "hide", model, self.text.trained, settings, self._down_to(settings.until, settings.every), steps
        )

    def unlearn(
        self, model: LanguageModel, pairs: Sequence[Pair], settings: UnlearnSettings, until: float | None
    ) -> Tuned:
        """Each pair goes with a passage of the general text that is as long."""
        querier, blocks = self.attacker.querier, self.text.trained
        forgotten = examples_of(querier, self.attacker.query, [(pair.key, pair.value) for pair in pairs])
        order = generator(self.seed, Purpose.PAIRS, 4).permutation(len(blocks))
        examples = []
        for number, (example, loss) in enumerate(zip(forgotten, querier.losses(model, forgotten), strict=True)):
            block, size, group = blocks[order[number % len(blocks)]], len(example.counted), f"pair {number}"
            examples.append(replace(example, group=group, reference=float(-loss * example.counted.sum())))
            examples.append(Example(block.ids[: size + 1], block.counted[:size], group))
        tuning = replace(self._tuning("unlearn", model, examples, settings), npo=Npo(settings.beta, settings.retain))
        goal = None if until is None else self._down_to(until, settings.every)
        return tuning.run(self.states, epochs=settings.epochs, label=self._label("Unlearning"), goal=goal)

    def rate(self, model: LanguageModel) -> float:
        return float(self.attacker.direct(model, self.targets)["found"].mean())

    def perplexity(self, model: LanguageModel) -> float:
        blocks = self.text.held_out
        decisive = "perplexity", fingerprint_model(model), [block.ids for block in blocks]
        stored = self.attacker.stored(lambda: {"losses": self.attacker.querier.losses(model, blocks)}, *decisive)
        return float(np.exp(min(stored["losses"].mean(), 700)))

    def _stage(
        self,
        section: str,
        model: LanguageModel,
        examples: Sequence[Example],
        settings: StageSettings,
        goal: Goal,
        steps: int | None,
    ) -> Tuned:
        tuning, doing = self._tuning(section, model, examples, settings), _DOING[section]
        if steps is None:
            epochs = settings.max_steps / tuning.steps_per_epoch
            return tuning.run(self.states, epochs=epochs, label=self._label(doing), goal=goal)
        return tuning.run(self.states, epochs=steps / tuning.steps_per_epoch, label=self._label(f"{doing} (the twin)"))

    def _tuning(
        self, section: str, model: LanguageModel, examples: Sequence[Example], settings: StageSettings | UnlearnSettings
    ) -> Tuning:
        train = TuneSettings(
            batch_size=settings.batch_size,
            learning_rate=settings.learning_rate,
            dtype=self.train.dtype,
            remat=self.train.remat,
        )
        return Tuning(model, trainable_model(model), examples, train, self.seed, section=section)

    def _down_to(self, until: float, every: int) -> Goal:
        return self._goal(f"at most {until}", every, lambda rate: rate <= until)

    def _goal(self, name: str, every: int, met: Callable[[float], bool]) -> Goal:
        asked = self.targets, self.attacker.query, self.attacker.answer_tokens
        return Goal(fingerprint(name, asked), every, lambda model: met(self.rate(model)))

    def _label(self, doing: str) -> str | None:
        return doing if self.progress else None
