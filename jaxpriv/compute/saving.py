"""Orbax checkpoints that one process saves or restores on its own, on a disk or in a bucket."""

import errno
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
from etils import epath

from jaxpriv.compute.model import PyTree
from jaxpriv.storage import downloaded, uploading, writing


def save_tree(folder: epath.Path, tree: PyTree, about: dict[str, Any] | None = None) -> None:
    """Replaces the whole of `folder`."""
    with writing(folder), uploading(folder) as local, _checkpointer() as checkpointer:
        try:
            checkpointer.save(local, tree, force=True, custom_metadata=about)
            checkpointer.wait_until_finished()
        except ValueError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):  # So TensorStore reports a full disk.
                raise
            shutil.rmtree(f"{local}.orbax-checkpoint-tmp", ignore_errors=True)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error


def restore_tree(folder: epath.Path, like: PyTree) -> PyTree:
    """With the structure, shapes and placing of `like`."""
    with downloaded(folder) as local, _checkpointer() as checkpointer:
        return checkpointer.restore(local, like)


def alone() -> Any:
    """Orbax's options for a process that waits for no other."""
    import orbax.checkpoint as ocp  # Slow to import, and few runs need it.

    process = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})


@contextmanager
def _checkpointer() -> Iterator[Any]:
    """Orbax would log the traceback of each error that it also raises."""
    import orbax.checkpoint as ocp

    def quiet(record: logging.LogRecord) -> bool:
        return "orbax" not in record.pathname

    logging.getLogger("absl").addFilter(quiet)
    try:
        with ocp.StandardCheckpointer(multiprocessing_options=alone()) as checkpointer:
            yield checkpointer
    finally:
        logging.getLogger("absl").removeFilter(quiet)
