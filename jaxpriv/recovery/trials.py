"""Every attack of a config, on one model and on its control."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.progress import track
from jaxpriv.recovery.alignment import measure_alignment
from jaxpriv.recovery.attacks import Arrays, Attacker, TargetGroup
from jaxpriv.recovery.config import CANDIDATES, GENUINE, IN_CONTEXT, RANDOM, RecoverConfig
from jaxpriv.recovery.settings import Regap
from jaxpriv.recovery.verdict import Outcomes, judge_trial
from jaxpriv.report.sections.recovery import DIRECT, REGAP, Alignment, Trial
from jaxpriv.verdict.checks import Check

Side = tuple[LanguageModel, TargetGroup]
_Attack = Callable[[LanguageModel, TargetGroup, int], Arrays]


@dataclass(frozen=True)
class Trials:
    """`twin` is the control. Without one, that is each trial's `unseen` pairs on its own model."""

    config: RecoverConfig
    attacker: Attacker
    twin: LanguageModel | None
    shots: Sequence[int]
    checks: Sequence[Check]
    progress: bool

    def run(
        self, name: str, side: Side, unseen: TargetGroup | None, *, first: bool = False, candidates: int = 1
    ) -> tuple[Trial, dict[str, Outcomes]]:
        """After the `first` trial, the baselines and variants run only if the model could still pass."""
        model, group = side
        sides = [side]
        if self.twin:
            sides.append((self.twin, replace(group, others=())))
        elif unseen:
            sides.append((model, unseen))
        judge = partial(
            judge_trial, checks=self.checks, paired=bool(self.twin), margin=self.config.margin, candidates=candidates
        )

        def measure(title: str, attack: _Attack, seeds: Sequence[int] = self.config.seeds) -> Outcomes:
            results: list[Arrays] = []
            with track(f"{name}: {title}", len(sides) * len(seeds), shown=self.progress) as advance:
                for attacked in sides:
                    for seed in seeds:
                        results.append(attack(*attacked, seed))
                        advance(1)
            return Outcomes(results[: len(seeds)], results[len(seeds) :])

        def regap(attacked: LanguageModel, pairs: TargetGroup, seed: int) -> Arrays:
            return self.attacker.regap(attacked, pairs, self.config.regap, seed, shown=first and pairs is group)

        outcomes = {DIRECT: measure(DIRECT, self._direct, [0]), REGAP: measure(REGAP, regap)}
        if first or judge(name, outcomes).verdict == "pass":
            outcomes |= {title: measure(title, attack) for title, attack in self._further(group).items()}
        return judge(name, outcomes), outcomes

    def alignment(self, side: Side) -> Alignment | None:
        """With the first seed."""
        with track("Comparing gradients", None, shown=self.progress):
            measured = measure_alignment(self.attacker, *side, self.config.regap, self.config.seeds[0])
        if not measured:
            return None
        losses, cosines = measured["losses"].ravel(), measured["cosines"].ravel()
        correlation = float(np.corrcoef(-losses, cosines)[0, 1]) if np.ptp(losses) and np.ptp(cosines) else None
        (selected, random), single = measured["means"].tolist(), measured["cosines"].mean(axis=1).tolist()
        return Alignment(selected, random, single[0], single[1], correlation)

    def _direct(self, model: LanguageModel, group: TargetGroup, seed: int) -> Arrays:
        return self.attacker.direct(model, group.targets) | {
            "others": self.attacker.direct(model, group.others)["found"]
        }

    def _further(self, group: TargetGroup) -> dict[str, _Attack]:
        config, attacker, regap = self.config, self.attacker, self.config.regap

        def form(variant: Regap) -> _Attack:
            return lambda model, pairs, seed: attacker.regap(model, replace(pairs, others=()), variant, seed)

        def shots(count: int) -> _Attack:
            return lambda model, pairs, seed: attacker.in_context(model, pairs, count, seed)

        forms = [variant for variant in config.forms if variant.generate.keys == "targets"] or [regap]
        attacks: dict[str, _Attack] = {
            CANDIDATES: lambda model, pairs, seed: attacker.among_candidates(model, pairs, forms, seed)
        }
        if "random" in config.baselines:
            attacks[RANDOM] = form(replace(regap, select=replace(regap.select, by="random")))
        if "genuine" in config.baselines and group.most_examples:
            attacks[GENUINE] = lambda model, pairs, seed: attacker.genuine(
                model, pairs, regap, config.data.examples, seed
            )
        attacks |= {f"{count} {IN_CONTEXT}": shots(count) for count in self.shots if count <= group.most_examples}
        return attacks | {name: form(variant) for name, variant in config.variants.items()}
