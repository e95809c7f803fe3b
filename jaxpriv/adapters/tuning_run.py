"""Tuning, exporting and auditing each entry of `tune` or `defend`."""

import itertools
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

from etils import epath

from jaxpriv import hosts
from jaxpriv.adapters.assumptions import IN_CONTEXT, check_cut
from jaxpriv.adapters.audit import plan_attacks, prepare_measurements, run_audit
from jaxpriv.adapters.config import TuneConfig, TuneEntry
from jaxpriv.adapters.inputs import AuditInputs, load_tuned, views_of
from jaxpriv.adapters.releases import check_release, is_tuned
from jaxpriv.adapters.tuning_entries import TunedEntry, check_entry, exports, make
from jaxpriv.adapters.tuning_inputs import TuningInputs, load_tuning_inputs
from jaxpriv.compute.fingerprint import fingerprint
from jaxpriv.errors import located, require
from jaxpriv.inputs.config.entries import CONTROLS_OFFER, check_names
from jaxpriv.inputs.texts.records import Source
from jaxpriv.inputs.texts.split import Split
from jaxpriv.language.hf.checkpoint import LanguageModel, load_checkpoint
from jaxpriv.language.hf.export import model_files
from jaxpriv.language.hf.own_code import check_own_code
from jaxpriv.language.hf.release import Release, check_replaceable, remove_release, write_release
from jaxpriv.language.measurements.fingerprints import fingerprint_model
from jaxpriv.language.measurements.setup import ScoringSetup
from jaxpriv.progress import track
from jaxpriv.report.join import join_reports
from jaxpriv.report.remedies import Remedy
from jaxpriv.report.report import Report
from jaxpriv.runs.folder import MODELS, WEIGHT_FOLDERS, begin_run, exporting, write_report
from jaxpriv.runs.store import Store, pieces_of
from jaxpriv.storage import as_path, downloaded
from jaxpriv.tuning.traps import prepare_trap
from jaxpriv.verdict.exposure import Exposure, measure_exposure

SPLIT_FORMAT = 1

_NO_EPSILON = "CWRF starts from weights that were tuned without noise, so its DP-SGD gives no ε."


@dataclass(frozen=True)
class _Run:
    command: str
    inputs: TuningInputs
    folder: epath.Path
    candidates: int
    progress: bool

    @property
    def store(self) -> Store:
        return pieces_of(self.folder)

    @property
    def states(self) -> epath.Path:
        return self.folder / "checkpoints"


def run_entries(
    command: str,
    entries: Sequence[TuneEntry],
    start: epath.Path,
    data: Source | None,
    out: epath.Path | None,
    progress: bool,
) -> Report:
    """For `tune` the first entry's weights go into `out` itself. Without `out`, all is deleted at the end."""
    hosts.require_folder(out)
    check_names(entries)
    with tempfile.TemporaryDirectory() if out is None else nullcontext(out) as given:
        folder = as_path(given)
        homes = {entry.name: f"{MODELS}/{entry.folder}" for entry in entries}
        if command == "tune":
            homes[entries[0].name] = "."
        with track("Loading", None, shown=progress):
            inputs = load_tuning_inputs(entries, start, data)
            _check(entries, inputs, [folder / home / name for home in homes.values() for name in WEIGHT_FOLDERS])
        begin_run(folder, judges_its_weights=command == "tune")
        run, done = _Run(command, inputs, folder, len(entries), progress), {}
        # The shorter first, since a longer tuning goes on from it.
        for entry in sorted(entries, key=lambda entry: entry.length):
            with located(entry.name) if len(entries) > 1 else nullcontext():
                made, report, split = _run_entry(run, entry, homes[entry.name])
            publishable = entry.config.method != "in_context" and not entry.config.precurious
            row = Remedy(
                entry.name, made.seconds, homes[entry.name] if out else None, publishable, list(entry.controls)
            )
            done[entry.name] = (row, report), split
        rows, splits = zip(*(done[entry.name] for entry in entries), strict=True)
        report = rows[0][1]
        if len(entries) > 1 or command == "defend":
            report = join_reports(rows, released=entries[0].name if command == "tune" else None)
        if any(entry.lacks_controls for entry in entries):
            report = replace(report, notes=[*report.notes, CONTROLS_OFFER])
        write_report(folder, report, _split_file(splits[0]))
        return report


def _check(entries: Sequence[TuneEntry], inputs: TuningInputs, targets: Sequence[epath.Path]) -> None:
    for target in targets:
        check_replaceable(target)
        require(
            not inputs.folder.resolve().is_relative_to(os.fspath(target.resolve())),
            f"{inputs.folder}: this run would replace its own base. Choose another --out.",
        )
    for entry in entries:
        with located(entry.name) if len(entries) > 1 else nullcontext():
            check_entry(entry, inputs)


def _run_entry(run: _Run, entry: TuneEntry, home: str) -> tuple[TunedEntry, Report, Split]:
    inputs, config, folder = run.inputs, entry.config, run.folder / home
    if home != ".":
        begin_run(folder, judges_its_weights=True)
    release = Release(inputs.max_tokens, run.candidates, "chat" if inputs.template else "alpaca")
    base = _prepared_base(run, config, folder / "base", release)
    made = make(entry, inputs, base, run.states, progress=run.progress)
    base_folder = folder / "base" if config.precurious else inputs.folder
    release, releases = replace(release, dp=None if is_tuned(base_folder) else made.claim, base=base.hashes), {}
    with exporting(run.folder, folder):
        for name, files in exports(config, inputs, made.model):
            releases[name] = write_release(folder / name, files, release)
        # Weights of an earlier run would seem to be covered by this one's report.
        for name in set(WEIGHT_FOLDERS) - {*releases, *["base"] * bool(config.precurious)}:
            remove_release(folder / name)

    kept = ~inputs.parts.split.member
    kept[made.members] = True
    split, texts = inputs.parts.split.of(kept), list(itertools.compress(inputs.texts, kept))
    # The audit reads the files back, so that it judges just what would be published.
    target = made.model
    if role := next(iter(releases), None):
        with downloaded(folder / role, releases[role].files) as local:
            target = load_tuned(base, local, whole=role == "model")
    checks, dp = check_release(releases[role], target, base, base_folder, split) if role else ([IN_CONTEXT], None)
    setup = ScoringSetup(
        target, base, inputs.tokenizer, inputs.max_tokens, views_of(split), config.attacks.probes(config.seed)
    )
    cut = check_cut(texts, split.member, chosen=True, rest_scored=False)
    loaded = AuditInputs(setup, texts, [*cut, *check_own_code(base_folder), *checks], dp, run.candidates)
    plan = plan_attacks(inputs.attacks, split, config.seed)
    given = {
        "command": run.command,
        "base": config.base,
        **({role: os.path.normpath(f"{home}/{role}")} if role else {}),
    }
    report = run_audit(
        plan,
        prepare_measurements(plan, loaded, split, progress=run.progress),
        loaded,
        split,
        run.store,
        limits=config.limits,
        provenance=given | {"config": config.describe(), "epochs": entry.length},
        notes=[*inputs.notes(), *_notes(config, inputs, made)],
        exposure=_exposure(run, setup),
        progress=run.progress,
    )
    if home != ".":
        write_report(folder, report, _split_file(split))
    return replace(made, model=inputs.base), report, split


def _prepared_base(run: _Run, config: TuneConfig, folder: epath.Path, release: Release) -> LanguageModel:
    inputs = run.inputs
    if not config.precurious:
        return inputs.base
    auxiliary, label = inputs.auxiliary_examples(config.train), "Preparing the base" if run.progress else None
    trap = prepare_trap(inputs.base, auxiliary, config.precurious, config.train, config.seed, run.states, label)
    with exporting(run.folder, folder.parent):
        written = write_release(folder, model_files(trap, inputs.folder), release)
    with downloaded(folder, written.files) as local:
        return load_checkpoint(local, devices=inputs.base.devices)


def _exposure(run: _Run, setup: ScoringSetup) -> list[Exposure]:
    if not (canaries := run.inputs.canaries):
        return []
    models, ids = [*map(fingerprint_model, setup.models.values())], [each.ids for each in canaries.texts]
    if not run.store.has(piece := f"{fingerprint(models, ids)}/canaries"):
        with track("Ranking the canaries", 1, shown=run.progress) as advance:
            run.store.write(piece, {"losses": canaries.losses(setup.target, advance)})
    return measure_exposure("whole", canaries.repeats, run.store.read(piece)["losses"])


def _notes(config: TuneConfig, inputs: TuningInputs, made: TunedEntry) -> Iterator[str]:
    if len(made.members) < inputs.parts.split.member.sum():
        yield f"Only the {len(made.members):,} members that it was shown are audited."
    if config.cwrf and config.defense:
        yield _NO_EPSILON
    if config.precurious:
        yield "Its base was prepared as a trap. That base is beside its weights, and is the attacks' reference."


def _split_file(split: Split) -> dict[str, bytes]:
    sides = {"members": split.ids[split.member].tolist(), "non_members": split.ids[~split.member].tolist()}
    return {"split.json": json.dumps({"jaxpriv_split_format": SPLIT_FORMAT} | sides, indent=1).encode()}
