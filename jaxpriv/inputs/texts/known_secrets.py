"""The strings that a user knows to be secret. No message repeats one."""

import os
from collections.abc import Iterable

from jaxpriv.errors import InputError, located, require
from jaxpriv.inputs.decoding import read_text
from jaxpriv.storage import PathLike, as_path


def read_known_secrets(source: PathLike | Iterable[str]) -> dict[int, str]:
    """Each secret by its line, from 1. Spaces around it, empty lines and repeats are dropped.

    >>> read_known_secrets(["tiger-4821 ", "", "tiger-4821", "maple 9307"])
    {1: 'tiger-4821', 4: 'maple 9307'}
    """
    lines = _read_lines(source) if isinstance(source, str | os.PathLike) else source
    require(isinstance(lines, Iterable), "--secrets: give a file, or in Python a list of strings.")
    first_lines: dict[str, int] = {}
    for number, line in enumerate(lines, start=1):
        require(isinstance(line, str), f"--secrets: entry {number} is not a string. Write it as the records do.")
        if line.strip():
            first_lines.setdefault(line.strip(), number)
    require(first_lines, "--secrets: there is no secret in it. Write one on each line.")
    return {number: secret for secret, number in first_lines.items()}


def _read_lines(name: PathLike) -> list[str]:
    try:
        path = as_path(name)
        is_file = path.exists() and not path.is_dir()
    except (OSError, InputError):
        is_file = False
    # The name is not shown, since it may be a secret that was given in place of a file.
    require(is_file, "--secrets: that file cannot be found. Give one with a secret on each line, or in Python a list.")
    with located(name):
        return read_text(path).splitlines()
