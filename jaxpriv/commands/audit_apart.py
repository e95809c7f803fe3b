"""An adapter's audit in a process of its own, for a caller that is in the middle of a training.

That process shares no random state with the caller, gives all its memory back, and knows nothing of the caller's
process group, under which transformers would load a model as a shard and wait for the other ranks.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxpriv.errors import InputError, require
from jaxpriv.inputs.entries import Expected, Source, located_in, read_entries
from jaxpriv.report.report import Report
from jaxpriv.runs.report_files import read_report
from jaxpriv.storage import as_path

# JAX would otherwise claim most of a GPU that the trainer already holds.
_BESIDE_A_TRAINER = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def audit_apart(arguments: Mapping[str, Any], environment: Mapping[str, str]) -> Report:
    """Does what `audit_adapter(**arguments)` does. They must name an `out`, and `environment` adds to this process's.

    Raises:
        InputError: If the audit is refused, or its process fails.
    """
    # The records go through a pipe, and so are written nowhere.
    done = subprocess.run(
        [sys.executable, "-m", "jaxpriv.cli.checkpoint"],
        input=json.dumps({**arguments, **plain_records(arguments)}, default=_as_json),
        stdout=subprocess.PIPE,
        text=True,
        env={**_BESIDE_A_TRAINER, **os.environ, **environment},
        check=False,
    )
    require(
        done.returncode == 0,
        f"the audit's process ended with code {done.returncode}. If the GPU was full, give GateCallback "
        'environment={"CUDA_VISIBLE_DEVICES": ""} to audit on the CPU, or name a free GPU there.',
    )
    refusal = json.loads(done.stdout.splitlines()[-1])
    if refusal is not None:
        raise InputError(refusal)
    return read_report(as_path(arguments["out"]))


def plain_records(arguments: Mapping[str, Any]) -> dict[str, Source]:
    """The arguments that hold records, each as a file that exists or as a list."""
    plain: dict[str, Source] = {}
    for name in ("members", "non_members", "data"):
        source = arguments.get(name)
        if isinstance(source, str | os.PathLike):
            require(as_path(source).exists(), f"{source}: there is no such file. Check the path.")
            plain[name] = source
        elif source is not None:
            with located_in(source, name):
                plain[name] = [entry.content for entry in read_entries(source, Expected((), (), str))]
    return plain


def _as_json(value: object) -> object:
    """For what JSON lacks. A value such as a date becomes its text, as in a table."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Sequence) and not isinstance(value, bytes) else str(value)
