"""An adapter that is given as a PEFT model in memory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from jaxpriv.errors import InputError, require
from jaxpriv.language.hf.adapter_config import task_of
from jaxpriv.language.hf.hub import find_folder
from jaxpriv.language.hf.revision import base_revision
from jaxpriv.storage import PathLike

LIVE_NAME = "a PEFT model in memory"


class PeftModel(Protocol):
    """Stands for PEFT's class, which the default install lacks."""

    @property
    def peft_config(self) -> object: ...


def is_live(adapter: object) -> bool:
    return adapter is not None and not isinstance(adapter, str | os.PathLike)


def classifies(adapter: PathLike | PeftModel) -> bool:
    """Whether its task is to classify texts."""
    if isinstance(adapter, str | os.PathLike):
        return task_of(find_folder(adapter)) == "SEQ_CLS"
    return getattr(getattr(adapter, "active_peft_config", None), "task_type", None) == "SEQ_CLS"


@contextmanager
def as_folder(adapter: PathLike | PeftModel | None, base: PathLike) -> Iterator[PathLike | None]:
    """A folder's or hub's name as it is. A PEFT model is written to a folder that lasts as long as the block."""
    if adapter is None or isinstance(adapter, str | os.PathLike):
        yield adapter
        return
    require(
        hasattr(adapter, "peft_config"),
        f"the adapter is a {type(adapter).__name__}. Give a folder, a hub name or a PeftModel.",
    )
    from jaxpriv.language.pytorch.live import check_live_vocabulary, write_live_adapter

    with TemporaryDirectory() as folder:
        write_live_adapter(adapter, Path(folder))
        check_live_vocabulary(adapter, find_folder(base, revision=base_revision(Path(folder))))
        try:
            yield Path(folder)
        except InputError as error:
            raise type(error)(str(error).replace(folder, LIVE_NAME)) from error.__cause__
