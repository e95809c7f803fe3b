"""`jaxpriv init`."""

import os
from importlib import resources

from jaxpriv.errors import require, suggest
from jaxpriv.storage import PathLike, as_path, write_new

# Each kind of job, and the command that runs its config.
COMMANDS = {
    "audit": "audit",
    "defend": "defend",
    "weights": "weights",
    "tune": "tune",
    "remedies": "defend",
    "recover": "recover",
}


def init(kind: str, out: PathLike | None = None) -> str:
    """Writes a commented config to start from, and returns its path.

    Args:
        kind: For a classifier `audit`, `defend` or `weights`. For a language model `tune`, `recover`, or `remedies`,
            which `defend` runs.
        out: The file to write. By default `KIND.yaml`.

    Raises:
        InputError: If there is no such kind, or the file exists.
    """
    require(kind in COMMANDS, f"there is no starting config for '{kind}'. {suggest(str(kind), COMMANDS)}")
    name = f"{kind}.yaml" if out is None else os.fspath(out)
    require(
        name.lower().endswith((".yaml", ".yml")),
        f"'{name}': a config is a YAML file. End the name of --out with .yaml.",
    )
    write_new(as_path(name), resources.files(__package__).joinpath("starters", f"{kind}.yaml").read_bytes())
    return name
