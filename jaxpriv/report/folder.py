"""A run's folder: writing the report into it, and reading a finished one back."""

import csv
import hashlib
import io
import json
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from etils import epath

from jaxpriv.errors import blamed_on, located, require
from jaxpriv.hosts import by_the_first, team
from jaxpriv.report.decoding import decode_report
from jaxpriv.report.guesses import Guesses, decode_guesses, encode_guesses
from jaxpriv.report.report import REPORT_SCHEMA, Report
from jaxpriv.storage import check_format, write_whole

RUN_FORMAT = 1

# Holds a run of its own for each entry of `defend`.
MODELS = "models"
# The folders that `tune` writes weights to, each with this file.
WEIGHT_FOLDERS, RELEASE_FILE = ("adapter", "model", "base"), "jaxpriv.json"
# The list of files beside an exported classifier.
CHECKPOINT_FILE = "checkpoint.json"

_STATE = "run.json"
# Tells this process from any other that writes into the same folder.
_WRITER = uuid.uuid4().hex
_OPTIONAL_FILES = (
    "guesses.npz",
    "scores.csv",
    "canary_scores.csv",
    "whole_scores.csv",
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
    _write_state(folder, finished=False, files=_read_state(folder).get("files", {}))
    return _WRITER


@by_the_first
def note_attempt(folder: epath.Path) -> None:
    """Marks a finished run as followed by another, so that input which is then refused cannot inherit its pass."""
    if state := _read_state(folder):
        _write_state(folder, finished=state["finished"], files=state["files"], superseded=True, writer=state["writer"])
        for exported in folder.glob(f"{MODELS}/*/{_STATE}"):
            note_attempt(exported.parent)


def is_superseded(folder: epath.Path) -> bool:
    return _read_state(folder)["superseded"]


def report_once(folder: epath.Path | None, make: Callable[[], Report]) -> Report:
    """`make` also writes the report. Only the first process calls it, and the others read what it wrote."""
    made: list[Report] = []
    by_the_first(lambda: made.append(make()))()
    return made[0] if made or folder is None else read_report(folder)


@by_the_first
def write_report(folder: epath.Path, report: Report, more: Mapping[str, bytes] | None = None) -> None:
    """If the folder holds weights, `begin_run` must have been called just before they were written."""
    files = {
        **(_score_files(report) if report._guesses else {}),
        "report.html": report.to_html().encode(),
        "report.json": _json_bytes(report.to_dict()),
        **(more or {}),
    }
    weights = [CHECKPOINT_FILE, *(f"{name}/{RELEASE_FILE}" for name in WEIGHT_FOLDERS)]
    require(
        _read_state(folder).get("writer") in (None, _WRITER) or not any((folder / name).exists() for name in weights),
        f"{folder}: another run has begun here, so the weights may not be those that were audited. Let it finish, "
        "or run this one again with another --out.",
    )
    begin_run(folder, judges_its_weights=True)
    for name, content in files.items():
        write_whole(folder / name, content)
    for name in (_read_state(folder)["files"].keys() & _OPTIONAL_FILES) - files.keys():
        (folder / name).unlink(missing_ok=True)
    _write_state(folder, finished=True, files={name: _digest(content) for name, content in files.items()})


def read_report(folder: epath.Path) -> Report:
    require(folder.is_dir(), f"{folder}: there is no such folder. Give the --out folder of a finished run.")
    state = _read_state(folder)
    require(state, f"{folder}: it holds no {_STATE}. Give the whole --out folder of a finished run.")
    require(
        state["finished"],
        f"{folder}: the last run here did not finish, so any report in it is from an earlier one. Run it again.",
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
        guesses = decode_guesses(read("guesses.npz"), len(names))
    return decode_report(content, dict(zip(names, guesses, strict=True)))


def _score_files(report: Report) -> dict[str, bytes]:
    (_, guesses), *others = report._guesses.items()
    files = {"guesses.npz": encode_guesses(list(report._guesses.values())), "scores.csv": _scores_csv(guesses.ordinary)}
    if not (report.comparison or report.remedies):
        files |= {f"{name}_scores.csv": _scores_csv(own) for name, own in others}
    return files | ({"canary_scores.csv": _scores_csv(guesses.canaries)} if guesses.canaries else {})


def _read_state(folder: epath.Path) -> dict[str, Any]:
    path = folder / _STATE
    if not path.exists():
        return {}
    with located(path), blamed_on("this is not jaxpriv's record of a run", "Move it away, or choose another folder."):
        state = json.loads(path.read_bytes())
        check_format(state["jaxpriv_run_format"], RUN_FORMAT)
        flags = {"finished": state["finished"] is True, "superseded": bool(state.get("superseded"))}
        return flags | {"files": dict(state["files"]), "writer": state.get("writer")}


def _write_state(
    folder: epath.Path, *, finished: bool, files: dict[str, str], superseded: bool = False, writer: str | None = _WRITER
) -> None:
    state = {"jaxpriv_run_format": RUN_FORMAT, "finished": finished, "superseded": superseded, "files": files}
    write_whole(folder / _STATE, _json_bytes(state | {"writer": writer}))


def _json_bytes(content: dict[str, Any]) -> bytes:
    return (json.dumps(content, indent=1, allow_nan=False) + "\n").encode()


def _digest(content: bytes) -> str:
    # Version control may change a text file's line ends, and that changes no figure.
    return hashlib.sha256(content.replace(b"\r\n", b"\n") if content.startswith(b"{") else content).hexdigest()


def _scores_csv(guesses: Guesses) -> bytes:
    """The first target's scores, at full precision."""
    scores = {attack: values[0].tolist() for attack, values in guesses.scores.items()}
    return table_bytes(guesses.ids.tolist(), {"member": guesses.member[0].astype(int).tolist()} | scores)


def table_bytes(ids: Sequence[str], columns: Mapping[str, Sequence[float]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["id", *map(_inert, columns)])
    writer.writerows(zip(map(_inert, ids), *columns.values(), strict=True))
    return text.getvalue().encode(errors="replace")


def _inert(cell: str) -> str:
    """Keeps a spreadsheet from running an id as a formula."""
    risky = cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) and not re.fullmatch(r"-\d+", cell)
    return f"'{cell}" if risky else cell
