"""`run.json`, which says whether the report in a folder can be trusted."""

import json
from dataclasses import asdict, dataclass, field

from etils import epath

from jaxpriv.errors import blamed_on, located
from jaxpriv.runs.names import STATE_FILE
from jaxpriv.storage import check_format, write_whole

RUN_FORMAT = 1

NO_WRITER = "none"

_OPENING = f'{{\n "jaxpriv_run_format": {RUN_FORMAT},'.encode()


@dataclass(frozen=True)
class RunState:
    """The fields are the keys of the file.

    Attributes:
        finished: Whether the run that began last wrote its whole report.
        superseded: Whether another run was tried here since.
        files: The SHA-256 of each file of the last report.
        writer: A random token of the process that began last, which tells crossing runs apart.
    """

    finished: bool = False
    superseded: bool = False
    files: dict[str, str] = field(default_factory=dict)
    writer: str | None = None


def read_state(folder: epath.Path) -> RunState | None:
    """None if no run has begun in the folder."""
    path = folder / STATE_FILE
    with blamed_on(f"{folder}: it cannot be read", "Check the path, and that you may use it."):
        if not path.exists():
            return None
        content = path.read_bytes()
    # Where files cannot be renamed, a kill can cut this one off.
    if _OPENING.startswith(content[: len(_OPENING)]) and b"\n}" not in content:
        return RunState(writer=NO_WRITER)
    with located(path), blamed_on("this is not jaxpriv's record of a run", "Move it away, or choose another folder."):
        stored = json.loads(content)
        check_format(stored["jaxpriv_run_format"], RUN_FORMAT)
        return RunState(
            finished=stored["finished"] is True,
            superseded=bool(stored.get("superseded")),
            files=dict(stored["files"]),
            writer=stored.get("writer"),
        )


def write_state(folder: epath.Path, state: RunState) -> None:
    content = json.dumps({"jaxpriv_run_format": RUN_FORMAT} | asdict(state), indent=1)
    write_whole(folder / STATE_FILE, f"{content}\n".encode())
