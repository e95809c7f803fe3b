"""The folder in which the command keeps compiled programs from one run to the next."""

import os
import warnings
from contextlib import suppress
from pathlib import Path

_MOST_BYTES = 2**30


def keep_compiled_programs() -> None:
    """Turns on JAX's cache through the environment, so JAX must not be imported yet. The user's own settings win."""
    # A damaged entry or a full disk only costs a compilation.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    with suppress(OSError, RuntimeError):
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxpriv", "programs")
        # Whoever can write there can run code as this user.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        about = folder.stat()
        if os.name == "posix" and (about.st_uid != os.getuid() or about.st_mode & 0o022):
            return
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
        drop_oldest(folder, _MOST_BYTES)


def drop_oldest(folder: Path, most_bytes: int) -> None:
    """JAX's own limit takes a lock, for which hundreds of shards with one home folder would queue."""
    entries = {path: path.stat() for path in folder.glob("*-cache")}
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime):
        most_bytes -= entries[path].st_size
        if most_bytes < 0:
            path.unlink(missing_ok=True)
