"""Orbax checkpoints that one process saves or restores on its own, on a disk or in a bucket."""

from typing import Any

import jax
from etils import epath

from jaxpriv.core.model import PyTree
from jaxpriv.errors import InputError
from jaxpriv.storage import downloaded, uploading, writing


def save_tree(folder: epath.Path, tree: PyTree, about: dict[str, Any] | None = None) -> None:
    """Replaces the whole of `folder`."""
    with writing(folder), uploading(folder) as local, _checkpointer() as checkpointer:
        try:
            checkpointer.save(local, tree, force=True, custom_metadata=about)
            checkpointer.wait_until_finished()
        except ValueError as error:  # That is how TensorStore reports a full disk.
            cause = str(error).partition("[")[0].strip().rpartition(": ")[2]
            raise InputError(
                f"{folder}: cannot write it: {cause}. Choose a writable folder with free space."
            ) from error


def restore_tree(folder: epath.Path, like: PyTree) -> PyTree:
    with downloaded(folder) as local, _checkpointer() as checkpointer:
        return checkpointer.restore(local, like)


def alone() -> Any:
    """Orbax's options for a process that waits for no other."""
    import orbax.checkpoint as ocp  # Slow to import, and few runs need it.

    own = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp

    return ocp.StandardCheckpointer(multiprocessing_options=alone())
