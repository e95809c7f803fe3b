"""A whole command in a process of its own, and its peak memory."""

import subprocess
import sys
import tempfile
from collections.abc import Container, Sequence
from pathlib import Path

JAXPRIV = (sys.executable, "-m", "jaxpriv")

# A process inherits its parent's peak, so a small one stands between.
_WATCHER = """
import pathlib, resource, subprocess, sys
code = subprocess.call(sys.argv[2:])
unit = 1 if sys.platform == "darwin" else 1024
pathlib.Path(sys.argv[1]).write_text(str(unit * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
sys.exit(code)
"""


def watched(command: Sequence[str], peak_file: str | Path) -> list[str]:
    """The same command, which then leaves its peak in bytes in `peak_file`."""
    return [sys.executable, "-S", "-c", _WATCHER, str(peak_file), *command]


def peak_bytes(arguments: Sequence[str], *, cwd: Path | None = None, codes: Container[int] = (0,)) -> int:
    """Of a `jaxpriv` command. Any exit code but those in `codes` ends the benchmark."""
    with tempfile.NamedTemporaryFile() as peak:
        command = watched([*JAXPRIV, *arguments], peak.name)
        if subprocess.call(command, cwd=cwd, stdout=subprocess.DEVNULL) not in codes:
            sys.exit(f"This failed: jaxpriv {' '.join(arguments)}")
        return int(peak.read())
