"""Handing weights out as an Orbax checkpoint."""

import json
from typing import Any

from etils import epath

from jaxpriv.core.model import Weights
from jaxpriv.errors import blamed_on, listing, located, require
from jaxpriv.storage import check_format, write_whole, writing

CHECKPOINT_FORMAT = 1

_CHECKPOINT, _MANIFEST = "checkpoint", "checkpoint.json"


def write_checkpoint(folder: epath.Path, weights: Weights, dp: dict[str, Any] | None) -> None:
    """Saves `folder/checkpoint` as variables: `params`, beside any state. It holds no seed, key or record."""
    import orbax.checkpoint as ocp  # Slow to import, and few runs need it.

    check_replaceable(folder)
    path, about = folder / _CHECKPOINT, {"jaxpriv_checkpoint_format": CHECKPOINT_FORMAT, "dp": dp}
    # Until the files are listed again, whatever is there is from this attempt.
    write_whole(folder / _MANIFEST, json.dumps(about | {"files": None}).encode())
    with writing(path), ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(
            path.resolve(), {**weights.state, "params": weights.params}, force=True, custom_metadata=about
        )
    write_whole(folder / _MANIFEST, json.dumps(about | {"files": _files(path)}, indent=1).encode())


def check_replaceable(folder: epath.Path) -> None:
    """Orbax replaces a checkpoint's whole folder, so it must hold nothing of the user's."""
    path, ours = folder / _CHECKPOINT, []
    if (folder / _MANIFEST).exists():
        with located(folder / _MANIFEST), blamed_on("this is not jaxpriv's list of files", "Move it away."):
            manifest = json.loads((folder / _MANIFEST).read_bytes())
            check_format(manifest["jaxpriv_checkpoint_format"], CHECKPOINT_FORMAT)
            ours = manifest["files"]
    require(not path.exists() or path.is_dir(), f"{path}: a file is in the way. Move it, or choose another --out.")
    foreign = sorted(set(_files(path)) - set(ours)) if path.exists() and ours is not None else []
    require(
        not foreign,
        f"{path}: it holds files that jaxpriv did not write ({listing(foreign)}). Move them, or choose another --out.",
    )


def _files(folder: epath.Path) -> list[str]:
    return [
        name
        for child in sorted(folder.iterdir())
        for name in ([f"{child.name}/{inner}" for inner in _files(child)] if child.is_dir() else [child.name])
    ]
