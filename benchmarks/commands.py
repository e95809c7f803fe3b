"""A whole `jaxpriv` command in a process of its own."""

import os
import subprocess
import sys
from collections.abc import Container, Sequence
from pathlib import Path

JAXPRIV = (sys.executable, "-m", "jaxpriv")


def peak_bytes(arguments: Sequence[str], *, cwd: Path | None = None, codes: Container[int] = (0,)) -> int:
    """Runs it and returns its peak memory. Any exit code but those in `codes` ends the benchmark."""
    process = subprocess.Popen([*JAXPRIV, *arguments], cwd=cwd, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in codes:
        sys.exit(f"This failed: jaxpriv {' '.join(arguments)}")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
