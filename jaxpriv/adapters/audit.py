"""From a tuned model, its base and their records to a report. `audit-adapter`, `tune` and `defend` share it."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from jaxpriv.adapters.inputs import AuditInputs, neighbour_source
from jaxpriv.adapters.reading_scores import ended_views, score_reading
from jaxpriv.adapters.report import Scored, build_language_report, check_measured
from jaxpriv.attacks import extraction
from jaxpriv.attacks.catalog import LANGUAGE_ATTACKS
from jaxpriv.attacks.choosing import expand_names
from jaxpriv.errors import listing, require
from jaxpriv.inputs.texts.split import Split
from jaxpriv.language.measurements import gradients, neighbours, noise, one_pass, prefix
from jaxpriv.language.measurements.setup import ScoringSetup, TextAttackSettings, TextMeasurement
from jaxpriv.language.measurements.stored import measure_texts
from jaxpriv.language.scoring.forward import token_signals
from jaxpriv.language.scoring.windows import in_windows
from jaxpriv.metrics.roc import non_members_needed
from jaxpriv.report.excerpts import Excerpt, make_excerpt
from jaxpriv.report.readings import shown_in_full
from jaxpriv.report.report import Report
from jaxpriv.runs.store import Store
from jaxpriv.tuning.self_prompt import self_prompt_reference
from jaxpriv.verdict.exposure import Exposure
from jaxpriv.verdict.limits import Limits

_EXCERPTS = 20
_RECALL_SHOTS = 5
_MOST_OPENERS = 1000


@dataclasses.dataclass(frozen=True)
class AttackPlan:
    """`shots` and `openers` number the non-members that ReCaLL and SPV use as prompts, which leave the audit."""

    settings: TextAttackSettings
    names: list[str]
    skipped: list[str]
    shots: np.ndarray
    openers: np.ndarray

    @property
    def needs(self) -> list[str]:
        return list(dict.fromkeys(need for name in self.names for need in LANGUAGE_ATTACKS[name].needs))


def plan_attacks(settings: TextAttackSettings, records: Split, seed: int) -> AttackPlan:
    names = expand_names(settings.names, LANGUAGE_ATTACKS)
    skipped = [name for name in names if LANGUAGE_ATTACKS[name].needs and records.member.all()]
    names = [name for name in names if name not in skipped]
    others = int((~records.member).sum())
    spare = others - non_members_needed(Limits().lowest_required_fpr())
    openers = int(np.clip(min(others // 10, spare if spare >= 0 else others), _RECALL_SHOTS, _MOST_OPENERS))
    shots = _set_aside(records, "recall", _RECALL_SHOTS * ("recall" in names), seed, whole_groups=False)
    prompts = _set_aside(records, "spv", openers * ("spv" in names), seed, whole_groups=True)
    return AttackPlan(settings, names, skipped, shots, prompts)


def prepare_measurements(
    plan: AttackPlan, loaded: AuditInputs, records: Split, *, progress: bool, base_cache: Store | None = None
) -> dict[str, TextMeasurement]:
    """The one pass that every audit makes, and then what the costly attacks need."""
    setup, samples = loaded.setup, plan.settings.spv_samples
    openers = [loaded.texts[each] for each in plan.openers]

    def around_neighbours() -> TextMeasurement:
        source = neighbour_source(records, plan.settings.mask_model, setup.probes.seed)
        if not openers:
            return neighbours.neighbour_losses(setup, source)
        reference = cache(lambda: self_prompt_reference(setup, openers, samples, progress=progress))
        found = neighbours.neighbour_losses(setup, source, reference)
        inputs = found.inputs, [text.ids.tolist() for text in openers], samples, setup.probes.seed
        return dataclasses.replace(found, inputs=inputs, prepare=reference)

    makers: dict[str, Callable[[], TextMeasurement]] = {
        "neighbours": around_neighbours,
        "target_noise": lambda: noise.noisy_losses(setup, "target"),
        "base_noise": lambda: noise.noisy_losses(setup, "base"),
        "weight_gradient": lambda: gradients.weight_gradients(setup),
        "target_gradient": lambda: gradients.embedding_gradients(setup, "target"),
        "base_gradient": lambda: gradients.embedding_gradients(setup, "base"),
        "prefix": lambda: prefix.prefixed_losses(setup, [loaded.texts[each] for each in plan.shots]),
    }
    return {"tokens": one_pass.one_pass(setup, base_cache)} | {need: makers[need]() for need in plan.needs}


def run_audit(
    plan: AttackPlan,
    measurements: Mapping[str, TextMeasurement],
    loaded: AuditInputs,
    records: Split,
    store: Store,
    *,
    limits: Limits,
    provenance: Mapping[str, Any],
    notes: Sequence[str] = (),
    exposure: Sequence[Exposure] = (),
    show_text: bool = False,
    progress: bool,
) -> Report:
    """`provenance` names the command, the `base`, and the tuned `adapter` or `model`."""
    setup, measured = loaded.setup, dict[str, np.ndarray]()
    kept = ~np.isin(records.groups, records.groups[np.r_[plan.shots, plan.openers]])
    texts = list(itertools.compress(loaded.texts, kept))
    for name, measurement in measurements.items():
        measured |= measure_texts(name, measurement, setup, texts, store, progress=progress)
        views = [
            Scored(view, records.of(kept), texts, {key: values[row] for key, values in measured.items()})
            for row, view in enumerate(setup.views)
        ]
        # Here, so that useless weights are refused before the costly attacks start.
        check_measured(views)

    ended = ended_views(views, setup)
    other_readings = [
        each
        for reading in loaded.readings
        for each in score_reading(reading, kept, ended, measurements["tokens"], setup, store, progress=progress)
    ]
    without_room = prefix.count_without_room(setup, [loaded.texts[each] for each in plan.shots], texts)
    report = build_language_report(
        views,
        plan.names,
        loaded.assumptions,
        limits=limits,
        span_tokens=setup.probes.span_tokens,
        notes=[*notes, *_notes(records, kept, plan.skipped, without_room)],
        provenance=_provenance(provenance, plan, setup, records, measurements),
        dp=loaded.dp,
        candidates=loaded.candidates,
        exposure=exposure,
        other_readings=other_readings,
        ended=ended,
    )
    shown = [each for each in (*views, *ended, *other_readings) if show_text and each.subject in shown_in_full(report)]
    return dataclasses.replace(report, excerpts=[each for view in shown for each in _excerpts(report, view, setup)])


def _set_aside(split: Split, attack: str, count: int, seed: int, *, whole_groups: bool) -> np.ndarray:
    """The numbers of up to `count` non-members, from the smallest groups, since a whole group leaves the audit."""
    others = np.random.default_rng(seed).permutation(np.flatnonzero(~split.member))
    _, first, group_of, sizes = np.unique(split.groups[others], True, True, True)
    order = np.lexsort((first[group_of] * whole_groups, sizes[group_of]))
    chosen = others[order[:count]]
    if whole_groups and count < len(others):
        begun = split.groups[chosen] == split.groups[others[order[count]]]
        chosen = chosen if begun.all() else chosen[~begun]
    require(
        not count or not np.isin(split.groups[others], split.groups[chosen]).all(),
        f"the attack {attack} takes {count} non-members for its prompts, and that would leave none to audit. "
        "Add non-members, or leave the attack out.",
    )
    return chosen


def _notes(records: Split, kept: np.ndarray, skipped: Sequence[str], without_prefix: int) -> Iterator[str]:
    if records.copies:
        yield f"{records.copies:,} records repeat another on their own side. Copies count as one for the intervals."
    if skipped:
        yield f"Not run, for lack of non-members: {listing(skipped, 12)}."
    if not kept.all():
        yield f"Left out, since they or their group are prompts of recall or spv: {listing(records.ids[~kept])}."
    if without_prefix:
        yield f"{without_prefix:,} records are too long for any prefix, so recall says nothing about them."


def _excerpts(report: Report, scored: Scored, setup: ScoringSetup) -> list[Excerpt]:
    """Of the recited members, and then the most exposed."""
    wanted = [name for each in report.extraction if each.subject == scored.subject for name in each.ids]
    wanted += [each.id for each in report.most_exposed if each.subject == scored.subject]
    names = list(dict.fromkeys(wanted))[:_EXCERPTS]
    rows = [int(np.flatnonzero(scored.split.ids == name)[0]) for name in names]
    excerpts = {}
    ids = [scored.texts[row].ids for row in rows]
    score = partial(token_signals, setup.target, setup.base, advance=lambda _: None)
    for number, whole in in_windows(score, ids, setup.max_tokens):
        text, span = scored.texts[rows[number]], scored.measured["span"][rows[number]]
        chosen = text.scored(scored.view)
        signals = whole.at(chosen)
        recited = extraction.extracted_tokens(extraction.completions(signals, span), span)
        excerpts[number] = make_excerpt(scored.subject, names[number], text, chosen, signals.gain, recited)
    return [excerpts[number] for number in sorted(excerpts)]


def _provenance(
    given: Mapping[str, Any],
    plan: AttackPlan,
    setup: ScoringSetup,
    records: Split,
    measurements: Mapping[str, TextMeasurement],
) -> dict[str, Any]:
    role = next((role for role in ("adapter", "model") if role in given), "prompt")
    samples = {"spv_samples": plan.settings.spv_samples} if len(plan.openers) else {}
    return {
        **given,
        "settings": {"max_tokens": setup.max_tokens, **dataclasses.asdict(setup.probes), **samples},
        "sha256": {
            "base": setup.base.hashes,
            role: setup.target.hashes,
            "tokenizer": setup.tokenizer.hashes,
            "members": records.content_hash(True),
            "non_members": records.content_hash(False),
            **{name: value for each in measurements.values() for name, value in each.hashes.items()},
        },
        "devices": f"{jax.device_count()} x {jax.local_devices()[0].device_kind}",
    }
