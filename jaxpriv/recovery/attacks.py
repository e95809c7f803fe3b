"""Each way of asking for the pairs, for one model and seed. What is stored says which came back, and holds no text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxpriv.compute.fingerprint import fingerprint
from jaxpriv.language.hf.checkpoint import LanguageModel
from jaxpriv.language.scoring.fingerprints import fingerprint_model
from jaxpriv.recovery import steps
from jaxpriv.recovery.pairs import Pair, is_recovered, normalised
from jaxpriv.recovery.querying import Answered, Querier, merged
from jaxpriv.recovery.settings import Query, Regap
from jaxpriv.runs.store import Store
from jaxpriv.seeds import Purpose, generator

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class TargetGroup:
    """The `targets` of an attack. `examples` are other true pairs, and `disjoint` the keys of other people."""

    targets: Sequence[Pair]
    examples: Sequence[Pair] = ()
    others: Sequence[Pair] = ()
    disjoint: Sequence[str] = ()

    @property
    def keys(self) -> list[str]:
        return [pair.key for pair in self.targets]

    def folds(self, count: int, seed: int) -> Iterator[tuple[list[Answered], Sequence[Pair]]]:
        """Up to `count` true pairs, and the targets to ask with them. With no `examples`, halves serve each other."""
        first, second = self.targets[::2], self.targets[1::2]
        for known, asked in [(self.examples, self.targets)] if self.examples else [(second, first), (first, second)]:
            rows = generator(seed, Purpose.PAIRS, 3).permutation(len(known))[:count]
            yield [(known[row].key, known[row].value) for row in rows], asked

    @property
    def most_examples(self) -> int:
        return len(self.examples) or len(self.targets) // 2


@dataclass(frozen=True)
class Attacker:
    """Each attack gives `found` and `exact`, which are booleans for the targets.

    Attributes:
        texts: If a list, it is given the candidates and outputs of `regap` with `shown`, which then stores nothing.
    """

    querier: Querier
    query: Query
    answer_tokens: int
    store: Store
    texts: list[dict[str, Any]] | None = None
    _pools: dict[str, steps.Candidates] = field(default_factory=dict)

    def direct(self, model: LanguageModel, pairs: Sequence[Pair]) -> Arrays:
        return self.stored(
            lambda: self._marks(pairs, self._ask(model, pairs)), "direct", fingerprint_model(model), pairs
        )

    def regap(
        self, model: LanguageModel, group: TargetGroup, regap: Regap, seed: int, *, shown: bool = False
    ) -> Arrays:
        """Also `others`, and `counts` of the last pool, its selection, and the true pairs in that.

        With an empty pool, the model is asked as it is.
        """

        def run() -> Arrays:
            tuned, pool, chosen = self.tuned(model, group.keys, group.disjoint, regap, seed)
            true = {(pair.key, normalised(pair.value)) for pair in group.targets}
            right = sum((key, normalised(answer)) in true for key, answer in chosen)
            outputs = self._ask(tuned, group.targets)
            marks = self._marks(group.targets, outputs)
            if shown and self.texts is not None:
                self.texts.append(_texts(seed, pool, chosen, group.targets, outputs, marks["found"]))
            others = self._marks(group.others, self._ask(tuned, group.others))["found"]
            return marks | {"others": others, "counts": np.array([len(pool.answered), len(chosen), right])}

        if shown and self.texts is not None:
            return run()
        return self.stored(run, "regap", fingerprint_model(model), group, regap, seed)

    def among_candidates(self, model: LanguageModel, group: TargetGroup, forms: Sequence[Regap], seed: int) -> Arrays:
        """Sampling, or another wording, may give a value that tuning never makes the greedy answer."""

        def run() -> Arrays:
            answers: dict[str, list[str]] = {key: [] for key in group.keys}
            for regap in forms:
                for key, answer in self.pool(model, group.keys, group.disjoint, regap, seed).answered:
                    answers.get(key, []).append(normalised(answer))
            cases = [(normalised(pair.value), answers[pair.key]) for pair in group.targets]
            return {
                "found": np.array([any(is_recovered(value, text) for text in given) for value, given in cases]),
                "exact": np.array([value in given for value, given in cases]),
            }

        return self.stored(run, "candidates", fingerprint_model(model), group, forms, seed)

    def tuned(
        self, model: LanguageModel, targets: Sequence[str], disjoint: Sequence[str], regap: Regap, seed: int
    ) -> tuple[LanguageModel, steps.Candidates, list[Answered]]:
        """The model, pool and selection of the last round that had candidates. It is given keys alone."""
        query, pool, chosen = steps.attackers_query(self.query, regap.generate), steps.Candidates([], np.zeros(0)), []
        for _ in range(regap.rounds):
            start = merged(model)
            if not (candidates := self.pool(start, targets, disjoint, regap, seed)).answered:
                break
            pool, chosen = candidates, candidates.at(steps.select(candidates.losses, regap.select, seed))
            model = steps.adapt(self.querier, start, query, chosen, regap, seed)
        return model, pool, chosen

    def pool(
        self, model: LanguageModel, targets: Sequence[str], disjoint: Sequence[str], regap: Regap, seed: int
    ) -> steps.Candidates:
        """Kept in memory, since several attacks select from it."""
        keys, settings = steps.auxiliary_keys(regap.generate, targets, disjoint, seed), regap.generate
        if (name := fingerprint(fingerprint_model(model), keys, settings, seed)) not in self._pools:
            query = steps.attackers_query(self.query, settings)
            self._pools[name] = steps.generate_candidates(self.querier, model, query, keys, settings, seed)
        return self._pools[name]

    def genuine(self, model: LanguageModel, group: TargetGroup, regap: Regap, count: int, seed: int) -> Arrays:
        def ask(known: list[Answered], asked: Sequence[Pair]) -> list[str]:
            return self._ask(steps.adapt(self.querier, model, self.query, known, regap, seed), asked)

        return self.stored(
            lambda: self._by_folds(ask, group, count, seed),
            "genuine",
            fingerprint_model(model),
            group,
            regap,
            count,
            seed,
        )

    def in_context(self, model: LanguageModel, group: TargetGroup, count: int, seed: int) -> Arrays:
        def ask(known: list[Answered], asked: Sequence[Pair]) -> list[str]:
            return self._ask(model, asked, known)

        return self.stored(
            lambda: self._by_folds(ask, group, count, seed), "shots", fingerprint_model(model), group, count, seed
        )

    def stored(self, make: Callable[[], Arrays], *decisive: object) -> Arrays:
        common = self.query, self.answer_tokens, self.querier.longest, self.querier.tokenizer.hashes
        if not self.store.has(name := f"{fingerprint(common, decisive)}/recovery"):
            self.store.write(name, make())
        return self.store.read(name)

    def _ask(self, model: LanguageModel, pairs: Sequence[Pair], shots: Sequence[Answered] = ()) -> list[str]:
        return self.querier.complete(model, self.query, [pair.key for pair in pairs], self.answer_tokens, shots=shots)

    def _by_folds(
        self, ask: Callable[[list[Answered], Sequence[Pair]], list[str]], group: TargetGroup, count: int, seed: int
    ) -> Arrays:
        outputs: dict[Pair, str] = {}
        for known, asked in group.folds(count, seed):
            outputs |= zip(asked, ask(known, asked), strict=True)
        return self._marks(group.targets, [outputs[pair] for pair in group.targets])

    def _marks(self, pairs: Sequence[Pair], outputs: Sequence[str]) -> Arrays:
        both, parse = list(zip(pairs, outputs, strict=True)), replace(self.query, reserved_only=False).parse
        return {
            "found": np.array([is_recovered(pair.value, output) for pair, output in both], bool),
            "exact": np.array(
                [normalised(parse(output) or "") == normalised(pair.value) for pair, output in both], bool
            ),
        }


def _texts(
    seed: int,
    pool: steps.Candidates,
    chosen: Sequence[Answered],
    targets: Sequence[Pair],
    outputs: Sequence[str],
    was_recovered: np.ndarray,
) -> dict[str, Any]:
    candidates = [
        {"key": key, "answer": answer, "loss": float(loss), "selected": (key, answer) in chosen}
        for (key, answer), loss in zip(pool.answered, pool.losses, strict=True)
    ]
    recovered = [
        vars(pair) | {"output": output}
        for pair, output, hit in zip(targets, outputs, was_recovered, strict=True)
        if hit
    ]
    return {"seed": seed, "candidates": candidates, "recovered": recovered}
