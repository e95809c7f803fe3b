"""`jaxpriv attack`."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from jaxpriv.adapters.imported_tokens import PROBE_NEEDS, check_imported, choose_imported_attacks, not_run
from jaxpriv.adapters.report import Scored, build_language_report, check_measured
from jaxpriv.attacks.choosing import choose_classifier_attacks
from jaxpriv.attacks.settings import AttackSettings, attack_names
from jaxpriv.attacks.token_scores import score_texts
from jaxpriv.classifiers.report import Records, build_report, run_attacks
from jaxpriv.errors import located, require
from jaxpriv.inputs.arrays import Arrays, ArraysInMemory, open_npz
from jaxpriv.progress import track
from jaxpriv.report.report import Report
from jaxpriv.runs.folder import attempted, begin_run, write_report
from jaxpriv.signals.experiments import holds_experiments, models_in_experiments
from jaxpriv.signals.imported import Models, import_signals
from jaxpriv.signals.imported_tokens import ImportedText, TokenReader, holds_tokens
from jaxpriv.signals.model_files import models_in_files
from jaxpriv.signals.one_file import models_in_arrays
from jaxpriv.signals.tokens import TokenSignals
from jaxpriv.storage import PathLike, as_path
from jaxpriv.verdict.checks import Check
from jaxpriv.verdict.limits import Limits, ReportSettings

_SPAN_TOKENS = 32


def attack(
    outputs: PathLike | Mapping[str, Any],
    out: PathLike | None = None,
    *,
    attacks: str | Sequence[str] = (),
    fprs: Sequence[float | str] = (),
    max_auc: float | None = None,
    max_tpr: str | Sequence[str] = (),
    progress: bool = True,
) -> Report:
    """Audits a model from its outputs and those of its shadows or its base, made in any framework.

    Args:
        outputs: An `.npz` file or the same arrays by name, a folder with `target.npz` and an `.npz` per shadow, or
            the LiRA research script's folder. A classifier's arrays are `labels`, `member`, `target_logits`, and
            optionally `shadow_logits`, `shadow_member`, `population`, `ids` and `groups`. A language model's are at
            least `member`, `target_logprobs`, `base_logprobs`, and `lengths` or `mask`.
        out: The folder for the report. None writes nothing.
        attacks: Names, or `all`. By default each that the arrays allow, except `label_only`.
        fprs: The false-positive rates to show, besides those of the limits. By default 1% and 0.1%.
        max_auc: The limit on AUC. By default 0.6.
        max_tpr: Limits such as `5%@1%`. By default that and `1%@0.1%`.
        progress: Whether to show progress on standard error.

    Raises:
        InputError: If the arrays or the settings cannot be used.
    """
    folder = attempted(out)
    limits = Limits().replaced(max_auc, max_tpr)
    shown = ReportSettings(tuple(fprs)) if len(fprs) else ReportSettings()
    settings = AttackSettings(attack_names(attacks))
    with _opened(outputs) as source:
        if isinstance(source, Models):
            report = _judge_classifier(source, settings, limits, shown, progress)
        else:
            report = _judge_language_model(source, settings, limits, shown, progress)
    if folder is not None:
        begin_run(folder)
        write_report(folder, report)
    return report


@contextmanager
def _opened(outputs: PathLike | Mapping[str, Any]) -> Iterator[Models | TokenReader]:
    """Tells the kinds of input apart by their content, and names the input in any message."""

    def reader(arrays: Arrays) -> Models | TokenReader:
        return TokenReader(arrays) if holds_tokens(arrays) else models_in_arrays(arrays)

    if isinstance(outputs, Mapping):
        with located("outputs"):
            yield reader(ArraysInMemory(outputs))
        return
    path = as_path(outputs)
    with located(outputs):
        if not path.is_dir():
            with open_npz(path) as arrays:
                yield reader(arrays)
        elif holds_experiments(path):
            require(not (path / "target.npz").exists(), "it holds both target.npz and experiments. Keep one kind.")
            yield models_in_experiments(path)
        else:
            yield models_in_files(path)


def _judge_classifier(
    models: Models, settings: AttackSettings, limits: Limits, shown: ReportSettings, progress: bool
) -> Report:
    with track("Reading", 1, shown=progress) as advance:
        imported = import_signals(models, advance)
    signals, truth = imported.signals, imported.truth
    names, notes = choose_classifier_attacks(
        settings, signals.member, signals.population, paired=False, has_weights=False
    )
    records = Records(truth.ids, truth.labels, truth.groups, np.zeros(len(truth.ids), bool), truth.class_names)
    return build_report(
        signals,
        records,
        run_attacks(signals, records, names, settings, progress=progress),
        limits=limits,
        settings=shown,
        notes=imported.notes + notes,
        provenance={"command": "attack", "attacks": dataclasses.asdict(settings), "data_sha256": imported.content_hash},
        more_checks=[Check("target", True, detail, limits_a_pass=True) for detail in models.assumed],
    )


def _judge_language_model(
    reader: TokenReader, settings: AttackSettings, limits: Limits, shown: ReportSettings, progress: bool
) -> Report:
    names, split, given = choose_imported_attacks(settings.names, reader.given), reader.split, reader.given
    texts: dict[int, ImportedText] = {}
    with track("Scoring", len(split.ids), shown=progress) as advance:

        def records() -> Iterator[tuple[int, ImportedText, TokenSignals]]:
            for place, text, signals in reader.records():
                texts[place] = text
                advance(1)
                yield place, text, signals

        measured = score_texts(records(), len(split.ids), reader.views, names, _SPAN_TOKENS)
    if not given.issuperset(PROBE_NEEDS):
        del measured["completions"]
    ordered = [texts[place] for place in range(len(texts))]
    views = [
        Scored(view, split, ordered, {key: values[row] for key, values in measured.items()}, "texts" in given)
        for row, view in enumerate(reader.views)
    ]
    for each in views:
        scored, what = split.member[each.counts > 0], "an answer's token" if each.view == "answers" else "a token"
        require(scored.any() and not scored.all(), f"an audit needs both members and non-members with {what} to score.")
    check_measured(views)
    return build_language_report(
        views,
        names,
        list(check_imported(views, given)),
        limits=limits,
        span_tokens=_SPAN_TOKENS,
        notes=[*reader.notes, *not_run(given)],
        provenance={"command": "attack", "arrays": sorted(given), "data_sha256": reader.content_hash},
        settings=shown,
    )
