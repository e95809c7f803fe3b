"""A model's folder, from a path or from its name on the hub."""

import hashlib
import os
import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from jaxpriv.data.bounds import bounded_json
from jaxpriv.errors import InputError, located, require
from jaxpriv.report.folder import RELEASE_FILE
from jaxpriv.storage import PathLike, as_path, read_text

TOKENIZER_FILES = (
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "vocab.json",
    "merges.txt", "vocab.txt", "chat_template.jinja", "chat_template.json",
)  # fmt: skip
# Nothing that is pickled, and no code.
_WANTED = (
    "config.json", "model.safetensors", "model.safetensors.index.json", "model*-of-*.safetensors",
    "adapter_config.json", "adapter_model.safetensors", RELEASE_FILE, *TOKENIZER_FILES,
)  # fmt: skip


def find_folder(name: PathLike) -> Path:
    """A folder wins over a hub model of the same name. What looks like a mistyped path is never sent to the hub."""
    path = Path(name).expanduser()
    if path.is_dir():
        return path
    with located(name):
        require(not path.exists(), "this is a file. Give the folder that holds it.")
        on_hub = isinstance(name, str) and re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name, re.ASCII)
        require(
            on_hub and not (len(path.parts) > 1 and path.parent.is_dir()), "there is no such folder. Check the path."
        )
        return _download(os.fspath(name))


def read_settings(path: PathLike) -> dict[str, Any]:
    with located(path):
        content = bounded_json(read_text(as_path(path)))
        require(isinstance(content, dict), "it must hold one JSON object.")
    return content


def file_hashes(paths: Sequence[Any]) -> dict[str, str]:
    """What `sha256sum` prints for each, by name."""
    hashes = {}
    for path in paths:
        with path.open("rb") as stream:
            hashes[path.name] = hashlib.file_digest(stream, "sha256").hexdigest()
    return hashes


def _download(name: str) -> Path:
    from huggingface_hub import errors, snapshot_download, try_to_load_from_cache, utils

    try:
        cached = any(isinstance(try_to_load_from_cache(name, each), str) for each in _WANTED)
        with nullcontext() if sys.stderr.isatty() and not cached else utils.disable_progress_bars():
            return Path(snapshot_download(name, allow_patterns=list(_WANTED)))
    except Exception as error:
        # The client wraps a refusal in "not cached", and passes on whatever its HTTP library raises.
        refusal = next((each for each in (error, error.__cause__) if isinstance(each, errors.HfHubHTTPError)), None)
        status = None if refusal is None else refusal.response.status_code
        if isinstance(refusal, errors.GatedRepoError):
            cause = "this hub model is gated. Ask for access on its page and log in with `hf auth login`"
        elif status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            cause = (
                "there is no such folder, and the hub has no such model or does not let you read it. Check the name, "
                "log in with `hf auth login` if it is private"
            )
        else:
            cause = (
                f"there is no such folder, and it could not be fetched from the hub ({status or type(error).__name__})"
                ". Check the network and the free disk space, unset HF_HUB_OFFLINE"
            )
        raise InputError(f"{cause}, or give a folder that holds the model.") from error
