"""A run's folder: writing the report into it, and reading a finished one back."""

import csv
import hashlib
import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from jaxpriv.errors import blamed_on, located, require
from jaxpriv.report.decoding import decode_report
from jaxpriv.report.guesses import Guesses, decode_guesses, encode_guesses
from jaxpriv.report.report import REPORT_SCHEMA, Report
from jaxpriv.storage import check_format, write_whole

RUN_FORMAT = 1

# Holds a run of its own for each entry of `defend`.
MODELS = "models"
# The folders that `tune` writes weights to, each with this file.
WEIGHT_FOLDERS, RELEASE_FILE = ("adapter", "model", "base"), "jaxpriv.json"

_STATE = "run.json"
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
    for name in () if judges_its_weights else WEIGHT_FOLDERS:
        require(
            not (folder / name / RELEASE_FILE).exists(),
            f"{folder / name}: these tuned weights would seem to have this run's verdict. Choose another --out.",
        )
    _write_state(folder, finished=False, files=_read_state(folder).get("files", {}))


def note_attempt(folder: epath.Path) -> None:
    """Marks a finished run as followed by another, so that input which is then refused cannot inherit its pass."""
    if state := _read_state(folder):
        _write_state(folder, finished=state["finished"], files=state["files"], superseded=True)
        for exported in folder.glob(f"{MODELS}/*/{_STATE}"):
            note_attempt(exported.parent)


def is_superseded(folder: epath.Path) -> bool:
    return _read_state(folder)["superseded"]


def write_report(folder: epath.Path, report: Report, more: Mapping[str, bytes] | None = None) -> None:
    files = {
        **(_score_files(report) if report._guesses else {}),
        "report.html": report.to_html().encode(),
        "report.json": _json_bytes(report.to_dict()),
        **(more or {}),
    }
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
        return flags | {"files": dict(state["files"])}


def _write_state(folder: epath.Path, *, finished: bool, files: dict[str, str], superseded: bool = False) -> None:
    state = {"jaxpriv_run_format": RUN_FORMAT, "finished": finished, "superseded": superseded, "files": files}
    write_whole(folder / _STATE, _json_bytes(state))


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
