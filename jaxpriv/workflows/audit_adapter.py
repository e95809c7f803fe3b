"""`jaxpriv audit-adapter`."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxpriv.attacks import extraction
from jaxpriv.attacks.language import LANGUAGE_ATTACKS, choose_language_attacks
from jaxpriv.attacks.settings import attack_names
from jaxpriv.errors import listing, require
from jaxpriv.measure.language import gradients, neighbours, noise, prefix, tokens
from jaxpriv.measure.language.scoring import token_signals
from jaxpriv.measure.language.setting import ProbeSettings, Setting, TextMeasurement
from jaxpriv.measure.language.stored import measure_texts
from jaxpriv.progress import track
from jaxpriv.report.excerpts import Excerpt, make_excerpt
from jaxpriv.report.folder import begin_run, note_attempt, write_report
from jaxpriv.report.language import Scored, build_language_report, check_measured
from jaxpriv.report.limits import Limits
from jaxpriv.report.report import Report
from jaxpriv.signals.store import FolderStore, MemoryStore, Store
from jaxpriv.storage import PathLike, as_path
from jaxpriv.texts.records import Source, parse_fields
from jaxpriv.texts.split import Ids, Split
from jaxpriv.texts.tokens import Encoded
from jaxpriv.workflows.adapter_inputs import load_models, neighbour_source, read_split

_EXCERPTS = 20


def audit_adapter(
    base: PathLike,
    adapter: PathLike | None = None,
    members: Source | None = None,
    non_members: Source | None = None,
    out: PathLike | None = None,
    *,
    model: PathLike | None = None,
    data: Source | None = None,
    split: Ids | None = None,
    fields: str | Sequence[str] | Mapping[str, str] = (),
    chat_template: PathLike | None = None,
    max_tokens: int | None = None,
    attacks: str | Sequence[str] = "default",
    max_auc: float | None = None,
    max_tpr: str | Sequence[str] = (),
    show_text: bool = False,
    span_tokens: int = 32,
    mask_model: PathLike | None = None,
    mope_noise: float = 0.005,
    seed: int = 0,
    progress: bool = True,
) -> Report:
    """Attacks a tuned language model with its base as the reference, and says whether it may be published.

    Args:
        base: The model that was tuned, as a folder or a hub name.
        adapter: A PEFT LoRA adapter, likewise.
        members: The records that it was tuned on: a file, or a list of texts or of mappings.
        non_members: Records from the same source that were held out. Without them it cannot pass.
        out: The run's folder, where finished work is reused and the report is written. None keeps nothing.
        model: Merged or fully tuned weights, in place of `adapter`.
        data: All records, in place of `members` and `non_members`.
        split: For `data`, a JSON file or a mapping with the ids of `members` and `non_members`.
        fields: The field that holds each part of a record, such as `{"text": "body"}`.
        chat_template: A Jinja file, in place of the tokenizer's template.
        max_tokens: Where to cut a record. By default at the model's context, or at 1,024 if that is longer.
        attacks: Names, among which `default` and `all` stand for several.
        max_auc: The limit on AUC. By default 0.6.
        max_tpr: Limits such as `5%@1%`. By default that and `1%@0.1%`.
        show_text: Whether the report shows the most exposed records' text, token by token.
        span_tokens: How long a passage must be to count as recited.
        mask_model: The BERT, RoBERTa or DistilBERT that proposes neighbours. By default `bert-base-uncased`.
        mope_noise: The standard deviation of MoPe's noise.
        seed: Picks the neighbours, that noise and ReCaLL's prefix.
        progress: Whether to show progress on standard error.

    Raises:
        InputError: If the input cannot be used, or the adapter does not fit its base or changes nothing.
    """
    folder = None if out is None else as_path(out)
    if folder is not None:
        note_attempt(folder)
    require((adapter is None) != (model is None), "give the tuned weights as either --adapter or --model.")
    limits, probes = Limits().replaced(max_auc, max_tpr), ProbeSettings(span_tokens, mope_noise, seed)
    names = choose_language_attacks(attack_names(attacks))
    records = read_split(members, non_members, data, split, parse_fields(fields))
    skipped = [name for name in names if LANGUAGE_ATTACKS[name].needs and records.member.all()]
    names = [name for name in names if name not in skipped]
    needs = list(dict.fromkeys(need for name in names for need in LANGUAGE_ATTACKS[name].needs))
    in_prefix = prefix.choose_prefix(records, seed) if "prefix" in needs else np.zeros(0, int)
    with track("Loading", None, shown=progress):
        loaded = load_models(
            base, adapter, model, records, chat_template=chat_template, max_tokens=max_tokens, probes=probes
        )
        setting, shots = loaded.setting, [loaded.texts[each] for each in in_prefix]
        measurements = _measurements(needs, setting, records, shots, mask_model)

    kept = ~np.isin(records.groups, records.groups[in_prefix])
    texts = list(itertools.compress(loaded.texts, kept))
    if folder is not None:
        begin_run(folder)
    store = MemoryStore() if folder is None else FolderStore(folder / "pieces")
    views = _measure(measurements, setting, records.of(kept), texts, store, progress=progress)

    provenance = _provenance(setting, records, {"base": base, "adapter": adapter, "model": model}, measurements)
    notes = list(_notes(records, kept, skipped, prefix.count_without_room(setting, shots, texts)))
    report = build_language_report(
        views, names, loaded.assumptions, limits=limits, span_tokens=span_tokens, notes=notes, provenance=provenance
    )
    if show_text:
        report = dataclasses.replace(
            report, excerpts=[each for view in views for each in _excerpts(report, view, setting)]
        )
    if folder is not None:
        write_report(folder, report)
    return report


def _measurements(
    needs: Sequence[str], setting: Setting, records: Split, shots: Sequence[Encoded], mask_model: PathLike | None
) -> dict[str, TextMeasurement]:
    """The one pass that every audit makes, and then what the costly attacks need."""
    seed = setting.probes.seed
    makers: dict[str, Callable[[], TextMeasurement]] = {
        "neighbours": lambda: neighbours.neighbour_losses(setting, neighbour_source(records, mask_model, seed)),
        "target_noise": lambda: noise.noisy_losses(setting, "target"),
        "base_noise": lambda: noise.noisy_losses(setting, "base"),
        "weight_gradient": lambda: gradients.weight_gradients(setting),
        "target_gradient": lambda: gradients.embedding_gradients(setting, "target"),
        "base_gradient": lambda: gradients.embedding_gradients(setting, "base"),
        "prefix": lambda: prefix.prefixed_losses(setting, shots),
    }
    return {"tokens": tokens.one_pass(setting)} | {need: makers[need]() for need in needs}


def _measure(
    measurements: Mapping[str, TextMeasurement],
    setting: Setting,
    records: Split,
    texts: Sequence[Encoded],
    store: Store,
    *,
    progress: bool,
) -> list[Scored]:
    measured: dict[str, np.ndarray] = {}
    for name, measurement in measurements.items():
        measured |= measure_texts(name, measurement, setting, texts, store, progress=progress)
        views = [
            Scored(view, records, texts, {key: values[row] for key, values in measured.items()})
            for row, view in enumerate(setting.views)
        ]
        # Here, so that useless weights are refused before the costly attacks start.
        check_measured(views)
    return views


def _notes(records: Split, kept: np.ndarray, skipped: Sequence[str], without_prefix: int) -> Iterator[str]:
    if records.copies:
        yield f"{records.copies:,} records repeat another on their own side. Copies count as one for the intervals."
    if skipped:
        yield f"Not run, for lack of non-members: {listing(skipped, 12)}."
    if not kept.all():
        yield f"Left out, since they or their group form ReCaLL's prefix: {listing(records.ids[~kept])}."
    if without_prefix:
        yield f"{without_prefix:,} records are too long for any prefix, so recall says nothing about them."


def _excerpts(report: Report, scored: Scored, setting: Setting) -> list[Excerpt]:
    """Of the recited members, and then the most exposed."""
    wanted = [name for each in report.extraction if each.subject == scored.view for name in each.ids]
    wanted += [each.id for each in report.most_exposed if each.subject == scored.view]
    names = list(dict.fromkeys(wanted))[:_EXCERPTS]
    rows = [int(np.flatnonzero(scored.split.ids == name)[0]) for name in names]
    excerpts = {}
    ids = [scored.texts[row].ids for row in rows]
    for number, whole in token_signals(setting.target, setting.base, ids, lambda _: None):
        text, span = scored.texts[rows[number]], scored.measured["span"][rows[number]]
        chosen = text.scored(scored.view)
        signals = whole.at(chosen)
        recited = extraction.extracted_tokens(extraction.completions(signals, span), span)
        excerpts[number] = make_excerpt(scored.view, names[number], text, chosen, signals.gain, recited)
    return [excerpts[number] for number in sorted(excerpts)]


def _provenance(
    setting: Setting, records: Split, names: Mapping[str, PathLike | None], measurements: Mapping[str, TextMeasurement]
) -> dict[str, Any]:
    given = {role: str(name) for role, name in names.items() if name is not None}
    hashes = {role: (setting.base if role == "base" else setting.target).hashes for role in given}
    return {
        "command": "audit-adapter",
        **given,
        "settings": {"max_tokens": setting.max_tokens, **dataclasses.asdict(setting.probes)},
        "sha256": {
            **hashes,
            "tokenizer": setting.tokenizer.hashes,
            "members": records.content_hash(True),
            "non_members": records.content_hash(False),
            **{name: value for each in measurements.values() for name, value in each.hashes.items()},
        },
        "devices": f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}",
    }
