"""Finds a data set of tensorflow-datasets on disk, or has it prepared. The package is an optional extra."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from etils import epath

from jaxpriv.errors import InputError, blamed_on, require, suggest

# No namespace, as in huggingface:mnist: tfds looks those up online and runs code that it finds there.
_NAME = re.compile(r"(?P<bare>[a-zA-Z]\w*)(/[\w+.-]+)?(:(\d+|\*)(\.(\d+|\*)){2})?")


@contextmanager
def open_builder(name: str, folder: epath.Path | None) -> Iterator[Any]:
    """Yields the builder of a prepared data set. Only one that is not prepared yet leads to the network."""
    parts = _NAME.fullmatch(name)
    if parts is None:
        raise InputError("this is no name of a data set. Write tfds:NAME, or tfds:NAME/CONFIG:1.0.0.")
    # tfds prints banners where a command's results go. Its progress bars are on standard error.
    with redirect_stdout(io.StringIO()), _cloud_look_ups_off():
        builder = _find(name, folder) or _prepare(name, parts["bare"], folder)
        formats = {file_format.value for file_format in builder.info.available_file_formats()}
        require(
            formats & {"array_record", "parquet"},
            f"{builder.data_dir} was prepared as TFRecord, which only TensorFlow reads. Remove it or choose another "
            f"data.folder, and run `{_build_command(name, folder)}`.",
        )
        yield builder


@contextmanager
def _cloud_look_ups_off() -> Iterator[None]:
    """Left on, tfds asks its bucket about a data set whenever it makes a builder. It has no public switch."""
    with blamed_on("this source needs tensorflow-datasets", "Run: pip install 'jaxpriv[tfds]'"):
        from tensorflow_datasets.core.utils import gcs_utils

    before = gcs_utils._is_gcs_disabled
    gcs_utils._is_gcs_disabled = True
    try:
        yield
    finally:
        gcs_utils._is_gcs_disabled = before


def _find(name: str, folder: epath.Path | None) -> Any:
    """From the files alone, since `tfds.builder` would download again if it knew of a newer version."""
    from tensorflow_datasets.core import DatasetNotFoundError, read_only_builder

    with blamed_on("its prepared files cannot be opened", f"Remove them, and run `{_build_command(name, folder)}`."):
        try:
            return read_only_builder.builder_from_files(name, data_dir=folder)
        except DatasetNotFoundError:
            return None


def _prepare(name: str, bare_name: str, folder: epath.Path | None) -> Any:
    import tensorflow_datasets as tfds

    absent = f"it is not prepared in {folder or tfds.core.constants.DATA_DIR} (data.folder)"
    remedy = f"Run `{_build_command(name, folder)}` with a network and TensorFlow. Reading it then needs neither."
    with blamed_on(f"{absent}, and tfds could not prepare it", remedy):
        try:
            builder = tfds.builder(name, data_dir=folder, file_format="array_record", try_gcs=False)
        except tfds.core.DatasetNotFoundError:
            known = tfds.list_builders(with_community_datasets=False)
            raise InputError(f"{absent}, and tfds knows no such data set. {suggest(bare_name, known)}") from None
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return builder


def _build_command(name: str, folder: epath.Path | None) -> str:
    return f"tfds build {name} --file_format=array_record" + (f' --data_dir="{folder}"' if folder else "")
