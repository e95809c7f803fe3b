"""A run's folder: writing the report into it, and reading a finished one back."""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from etils import epath

from jaxpriv.errors import InputError, blamed_on, located, require
from jaxpriv.hosts import by_the_first, team
from jaxpriv.report.decoding import decode_report
from jaxpriv.report.report import REPORT_SCHEMA, Report
from jaxpriv.report.spreadsheet import table_bytes
from jaxpriv.storage import PathLike, as_path, check_format, write_whole
from jaxpriv.verdict.scores import AttackScores, decode_scores, encode_scores
from jaxpriv.verdict.subject_names import SUBJECTS

RUN_FORMAT = 1

# Holds a run of its own for each entry of `defend`.
MODELS = "models"
# The folders that `tune` writes weights to, each with this file.
WEIGHT_FOLDERS, RELEASE_FILE = ("adapter", "model", "base"), "jaxpriv.json"
# The list of files beside an exported classifier.
CHECKPOINT_FILE = "checkpoint.json"

_STATE = "run.json"
_STATE_OPENING = f'{{\n "jaxpriv_run_format": {RUN_FORMAT},'.encode()
# Tells this process from any other that writes into the same folder.
_WRITER = uuid.uuid4().hex
_NO_WRITER = "none"
_CROSSED = (
    "another run has begun here, so the weights may not be those that were audited. Let it finish, or run this one "
    "again with another --out."
)
_OPTIONAL_FILES = (
    "guesses.npz",
    "scores.csv",
    "canary_scores.csv",
    *(f"{subject}_scores.csv" for subject in SUBJECTS),
    "weight_scores.npz",
    "pairs.csv",
    "texts.json",
)


def begin_run(folder: epath.Path, *, judges_its_weights: bool = False) -> None:
    """Marks the folder as unfinished, so that an earlier report there is not mistaken for this run's."""
    writer = _begin(folder, judges_its_weights)
    require(
        team().index == 0 or _read_state(folder).get("writer") == writer,
        f"{folder}: this process does not see what process 0 wrote there. Give a bucket, or a disk that all share.",
    )


@by_the_first
def _begin(folder: epath.Path, judges_its_weights: bool) -> str:
    for name in () if judges_its_weights else WEIGHT_FOLDERS:
        require(
            not (folder / name / RELEASE_FILE).exists(),
            f"{folder / name}: these tuned weights would seem to have this run's verdict. Choose another --out.",
        )
    _write_state(folder, finished=False, files=_read_state(folder).get("files", {}), writer=_WRITER)
    return _WRITER


@contextmanager
def exporting(run: epath.Path, home: epath.Path, *, judges_its_weights: bool = True) -> Iterator[None]:
    """For writing weights into `home`, which is the folder `run` or lies in it. No other run's report covers them."""
    _supersede(run)
    begin_run(home, judges_its_weights=judges_its_weights)
    yield
    _end_export(run, home)


@by_the_first
def _end_export(run: epath.Path, home: epath.Path) -> None:
    _supersede(run)
    if (state := _read_state(home))["writer"] != _WRITER:
        # Nobody can tell whose weights these are, so the other run must not report on them either.
        _write_state(home, finished=False, files=state["files"], writer=_NO_WRITER)
        raise InputError(f"{home}: {_CROSSED}")


def attempted(out: PathLike | None) -> epath.Path | None:
    """A command's folder, if it has one, after `note_attempt`."""
    if out is None:
        return None
    note_attempt(folder := as_path(out))
    return folder


@by_the_first
def note_attempt(folder: epath.Path) -> None:
    """Marks a finished run as followed by another, so that input which is then refused cannot inherit its pass."""
    if _read_state(folder):
        _supersede(folder)
        for exported in folder.glob(f"{MODELS}/*/{_STATE}"):
            note_attempt(exported.parent)


@by_the_first
def _supersede(folder: epath.Path) -> None:
    if (state := _read_state(folder)) and state["finished"] and not state["superseded"]:
        _write_state(folder, finished=True, files=state["files"], superseded=True, writer=state["writer"])


def is_superseded(folder: epath.Path) -> bool:
    return _read_state(folder)["superseded"]


def report_once(folder: epath.Path | None, make: Callable[[], Report]) -> Report:
    """`make` also writes the report. Only the first process calls it, and the others read what it wrote."""
    made: list[Report] = []
    by_the_first(lambda: made.append(make()))()
    return made[0] if made or folder is None else read_report(folder)


@by_the_first
def write_report(folder: epath.Path, report: Report, more: Mapping[str, bytes] | None = None) -> None:
    """Any weights that it speaks of must have been written under `exporting`."""
    files = {
        **(_score_files(report) if report._attack_scores else {}),
        "report.html": report.to_html().encode(),
        "report.json": _json_bytes(report.to_dict()),
        **(more or {}),
    }
    weights = [CHECKPOINT_FILE, *(f"{name}/{RELEASE_FILE}" for name in WEIGHT_FOLDERS)]
    for home in (folder, *(folder / name for name in _homes(report))):
        ours = _read_state(home).get("writer") in (None, _WRITER)
        require(ours or not any((home / name).exists() for name in weights), f"{home}: {_CROSSED}")
    begin_run(folder, judges_its_weights=True)
    for name, content in files.items():
        write_whole(folder / name, content)
    for name in (_read_state(folder)["files"].keys() & _OPTIONAL_FILES) - files.keys():
        (folder / name).unlink(missing_ok=True)
    digests = {name: _digest(content) for name, content in files.items()}
    _write_state(folder, finished=True, files=digests, writer=_WRITER)


def _homes(report: Report) -> list[str]:
    """The folders in which its entries' weights lie."""
    rows: list[Any] = [row for each in (report.comparison, report.remedies) if each for row in each.entries]
    rows += report.recovery.trials if report.recovery else []
    return [row.folder for row in rows if row.folder not in (None, ".")]


def read_report(folder: epath.Path) -> Report:
    require(folder.is_dir(), f"{folder}: there is no such folder. Give the --out folder of a finished run.")
    state = _read_state(folder)
    require(state, f"{folder}: it holds no {_STATE}. Give the whole --out folder of a finished run.")
    require(
        state["finished"],
        f"{folder / _STATE}: the last run did not finish, so any report here is from an earlier one. Run it again.",
    )

    def read(name: str) -> bytes:
        content = (folder / name).read_bytes() if (folder / name).exists() else b""
        require(
            _digest(content) == state["files"].get(name), "it is missing, or has changed since the run. Run it again."
        )
        return content

    with located(folder / "report.json"):
        content = json.loads(read("report.json"))
        check_format(content.pop("schema"), REPORT_SCHEMA)
    if not (names := [subject["name"] for subject in content["subjects"]]):
        return decode_report(content, {})
    with located(folder / "guesses.npz"):
        attack_scores = decode_scores(read("guesses.npz"), len(names))
    return decode_report(content, dict(zip(names, attack_scores, strict=True)))


def _score_files(report: Report) -> dict[str, bytes]:
    (_, attack_scores), *others = report._attack_scores.items()
    files = {
        "guesses.npz": encode_scores(list(report._attack_scores.values())),
        "scores.csv": _scores_csv(attack_scores.ordinary),
    }
    if not (report.comparison or report.remedies):
        files |= {f"{name}_scores.csv": _scores_csv(own) for name, own in others}
    return files | ({"canary_scores.csv": _scores_csv(attack_scores.canaries)} if attack_scores.canaries else {})


def _read_state(folder: epath.Path) -> dict[str, Any]:
    path = folder / _STATE
    with blamed_on(f"{folder}: it cannot be read", "Check the path, and that you may use it."):
        if not path.exists():
            return {}
        content = path.read_bytes()
    # Where files cannot be renamed, a kill can cut this one off.
    if _STATE_OPENING.startswith(content[: len(_STATE_OPENING)]) and b"\n}" not in content:
        return {"finished": False, "superseded": False, "files": {}, "writer": _NO_WRITER}
    with located(path), blamed_on("this is not jaxpriv's record of a run", "Move it away, or choose another folder."):
        state = json.loads(content)
        check_format(state["jaxpriv_run_format"], RUN_FORMAT)
        flags = {"finished": state["finished"] is True, "superseded": bool(state.get("superseded"))}
        return flags | {"files": dict(state["files"]), "writer": state.get("writer")}


def _write_state(
    folder: epath.Path, *, finished: bool, files: dict[str, str], superseded: bool = False, writer: str | None
) -> None:
    state = {"jaxpriv_run_format": RUN_FORMAT, "finished": finished, "superseded": superseded, "files": files}
    write_whole(folder / _STATE, _json_bytes(state | {"writer": writer}))


def _json_bytes(content: dict[str, Any]) -> bytes:
    return (json.dumps(content, indent=1, allow_nan=False) + "\n").encode()


def _digest(content: bytes) -> str:
    # Version control may change a text file's line ends, and that changes no figure.
    return hashlib.sha256(content.replace(b"\r\n", b"\n") if content.startswith(b"{") else content).hexdigest()


def _scores_csv(attack_scores: AttackScores) -> bytes:
    """The first target's scores, at full precision."""
    scores = {attack: values[0].tolist() for attack, values in attack_scores.scores.items()}
    return table_bytes(attack_scores.ids.tolist(), {"member": attack_scores.member[0].astype(int).tolist()} | scores)
