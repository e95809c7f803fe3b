"""`jaxpriv recover`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from etils import epath

from jaxpriv.errors import listing, require
from jaxpriv.inputs.config.document import Config, read_config
from jaxpriv.inputs.config.entries import folder_name
from jaxpriv.inputs.texts.records import Source
from jaxpriv.language.hf.export import model_files
from jaxpriv.language.hf.release import Release, check_replaceable, write_release
from jaxpriv.progress import track
from jaxpriv.recovery.attacks import Attacker
from jaxpriv.recovery.config import RecoverConfig, parse_recovery
from jaxpriv.recovery.inputs import Subjects, load_subjects
from jaxpriv.recovery.pairs import Pair
from jaxpriv.recovery.roles import load_pairs
from jaxpriv.recovery.stages import Stages
from jaxpriv.recovery.study import StudyModels, remedies
from jaxpriv.recovery.trials import Trials
from jaxpriv.recovery.verdict import Outcomes
from jaxpriv.report.provenance import with_versions
from jaxpriv.report.recovery import Alignment, Recovery, Stage, Trial
from jaxpriv.report.report import Report, report_without_attacks
from jaxpriv.report.spreadsheet import table_bytes
from jaxpriv.runs.folder import MODELS, attempted, begin_run, exporting, write_report
from jaxpriv.runs.store import pieces_of
from jaxpriv.storage import PathLike, as_path

TEXTS_FORMAT = 1


def recover(
    config: Config,
    out: PathLike | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    data: Source | None = None,
    control: Source | None = None,
    show_text: bool = False,
    progress: bool = True,
) -> Report:
    """Tests whether tuning the config's `base` on its own answers brings back pairs that it seems to have forgotten.

    Args:
        config: A YAML file, or a mapping of the same form.
        out: The run's folder, where a stopped run resumes. None keeps nothing.
        overrides: Values by dotted key, such as `{"seeds": [1]}`.
        data: A file, or a list of mappings with `key` and `value`, in place of `data.source`.
        control: Likewise, pairs that the model never saw, in place of `control.source`.
        show_text: Writes the candidates and the recovered pairs to `out/texts.json`.
        progress: Whether to show progress on standard error.

    Raises:
        InputError: If the input cannot be used, a tuning does not fit in memory, or it diverges.
    """
    folder = attempted(out)
    require(folder is not None or not show_text, "show_text writes a file into `out`. Give that folder.")
    settings, start = read_config(config, overrides, parse_recovery)
    with track("Loading", None, shown=progress):
        pairs = load_pairs(settings, start, data, control)
        subjects = load_subjects(settings, pairs, start)
    homes = _begin(folder, settings, subjects)
    store = pieces_of(folder)
    attacker = Attacker(subjects.asker, settings.query, settings.answer_tokens, store, [] if show_text else None)

    model, exposed, twin, study_models = subjects.model, subjects.model, subjects.twin, None
    if subjects.text:
        states = None if folder is None else folder / "checkpoints"
        train, targets = settings.regap.train, pairs.main.targets
        study_models = StudyModels(Stages(attacker, targets, subjects.text, train, settings.seed, states, progress))
        study_models.record("base", model)
        if settings.study:
            exposed, model, twin = study_models.study(model, pairs, settings.study)

    checks = [*pairs.checks(settings.query), *subjects.checks]
    trials = Trials(settings, attacker, twin, subjects.shots, checks, progress)
    first, outcomes = trials.run("The model", (model, pairs.main), pairs.unseen, first=True)
    done, alignment = [first], trials.alignment((model, pairs.main)) if settings.cosines else None
    if pairs.opaque:
        done.append(trials.run("Opaque values", (model, pairs.opaque), pairs.unseen_opaque)[0])
    has_control, provenance = bool(twin or pairs.unseen), _provenance(settings, subjects)

    def report_of(own: list[Trial], stages: Sequence[Stage], found: Alignment | None, notes: list[str]) -> Report:
        direct, regap, *_ = own[0].attempts
        figures = direct.rates[0], regap.rate, regap.gained, regap.lost, regap.p_value
        kind: Any = "twin" if twin else "pairs" if has_control else None
        recovery = Recovery(*figures, settings.margin, kind, list(settings.seeds), own, list(stages), found)
        parts = {"checks": own[0].checks, "notes": notes, "provenance": provenance, "recovery": recovery}
        return report_without_attacks("recovery", own[0].verdict, own[0].reasons, **parts)

    if study_models and settings.unlearn:
        # An owner wants every pair gone. The study unlearns the targets alone, from the model that memorised them.
        forgotten = pairs.main.targets if settings.study else pairs.trained
        for name, unlearnt in study_models.unlearnt(exposed, forgotten, settings.unlearn):
            count = len(remedies(settings.unlearn))
            trial, own = trials.run(name, (unlearnt, pairs.main), pairs.unseen, candidates=count)
            done.append(replace(trial, folder=homes.get(name)))
            if folder is not None and name in homes:
                release = Release(subjects.asker.longest, count, "alpaca", base=subjects.model.hashes)
                with exporting(folder, home := folder / homes[name]):
                    files = model_files(unlearnt, subjects.folder, subjects.tokenizer_folder)
                    write_release(home / "model", files, release)
                rows = [study_models.rows[0], study_models.rows[-1]]
                notes = [study_models.notes[name]] if name in study_models.notes else []
                write_report(home, report_of([trial], rows, None, notes), _by_pair(pairs.main.targets, own))

    notes = [*(study_models.notes.values() if study_models else []), *_notes(settings, subjects)]
    report = report_of(done, study_models.rows if study_models else [], alignment, notes)
    if folder is not None:
        texts = {"jaxpriv_texts_format": TEXTS_FORMAT, "seeds": attacker.texts}
        shown = {"texts.json": json.dumps(texts, indent=1).encode()} if show_text else {}
        write_report(folder, report, _by_pair(pairs.main.targets, outcomes) | shown)
    return report


def _begin(folder: epath.Path | None, settings: RecoverConfig, subjects: Subjects) -> dict[str, str]:
    """The folder of each remedy's weights. Those of a study are of no use to anyone, and are not exported."""
    if folder is None:
        return {}
    names = () if settings.study else remedies(settings.unlearn)
    homes = {name: f"{MODELS}/{folder_name(name).lower()}" for name in names}
    for target in (folder / home / "model" for home in homes.values()):
        check_replaceable(target)
        require(
            as_path(subjects.folder).resolve() != target.resolve(),
            f"{subjects.folder}: this run would replace its own base. Choose another --out.",
        )
    begin_run(folder)
    return homes


def _provenance(settings: RecoverConfig, subjects: Subjects) -> dict[str, Any]:
    hashes = {"base": subjects.model.hashes, **({"twin": subjects.twin.hashes} if subjects.twin else {})}
    return with_versions({"command": "recover", "config": settings.describe(), "sha256": hashes})


def _notes(settings: RecoverConfig, subjects: Subjects) -> Iterator[str]:
    if "in_context" in settings.baselines and (left := [each for each in settings.shots if each not in subjects.shots]):
        yield f"There were too few pairs, or too little context, for {listing(left)} examples in context."
    if settings.study and not settings.general_text:
        yield "No `general_text` was given, so the general text is what the base itself wrote."


def _by_pair(targets: Sequence[Pair], outcomes: Mapping[str, Outcomes]) -> dict[str, bytes]:
    """For each target and attack, the share of the seeds that recovered it."""
    columns = {name: np.mean([each["found"] for each in own.own], axis=0).tolist() for name, own in outcomes.items()}
    return {"pairs.csv": table_bytes([pair.id for pair in targets], columns)}
