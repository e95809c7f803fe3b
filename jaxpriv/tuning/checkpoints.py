"""A tuning's states by step, so that it resumes, and so that a longer one goes on from a shorter."""

import json
import re
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath
from jax.sharding import Mesh

from jaxpriv import hosts
from jaxpriv.compute.placement import place
from jaxpriv.compute.saving import restore_tree, save_tree
from jaxpriv.errors import InputError, located
from jaxpriv.inputs.labelled.examples import hash_arrays
from jaxpriv.progress import warn
from jaxpriv.storage import check_format, remove_folder, write_whole
from jaxpriv.training.loop import TrainState

STATE_FORMAT = 1

# A checkpoint that has no marker after so long was cut off, and is not another writer's.
_SECONDS_TO_SAVE = 3600


class Checkpoint(NamedTuple):
    """`seconds` were spent to get there. `first_loss` is that of the first update, and so of the start."""

    state: TrainState
    seconds: float = 0.0
    first_loss: float | None = None


@dataclass(frozen=True)
class Checkpoints:
    """An Orbax checkpoint `STEP-TIME-TAG` counts only if a `.json` of that name, written after it, holds its hash.

    The tag keeps two writers of one step apart. With no `folder`, nothing is kept.
    """

    folder: epath.Path | None

    def latest(self, last_step: int, start: TrainState, mesh: Mesh) -> Checkpoint:
        """The last one up to `last_step` that every process can read, or else `start`."""
        for name, marker in self._markers():
            if marker["step"] > last_step:
                continue
            state = self._restore(name, marker["sha256"], start)
            if all(hosts.gather(state is not None, name)):
                return Checkpoint(place(state, mesh), marker["seconds"], marker["first_loss"])
        return Checkpoint(start)

    def save(self, checkpoint: Checkpoint, *, keep: bool) -> None:
        """Only the first process saves. Of those not to be kept, the one before stays, in case this one is damaged."""
        if self.folder is None or hosts.team().index > 0:
            return
        step = int(checkpoint.state.step)
        leaves = jax.tree.leaves(jax.device_get(checkpoint.state))
        name = f"{step}-{int(time.time())}-{uuid.uuid4().hex[:8]}"
        save_tree(self.folder / name, leaves)
        marker = {
            "format": STATE_FORMAT,
            "step": step,
            "sha256": hash_arrays(*leaves),
            "keep": keep,
            "seconds": checkpoint.seconds,
            "first_loss": checkpoint.first_loss,
        }
        write_whole(self.folder / f"{name}.json", json.dumps(marker).encode())

        with hosts.alone():
            earlier = [old for old, marker in self._markers() if marker["step"] < step and not marker["keep"]]
        for old in earlier if keep else earlier[1:]:
            (self.folder / f"{old}.json").unlink(missing_ok=True)
            remove_folder(self.folder / old)
        _remove_cut_off(self.folder)

    @hosts.by_the_first
    def _markers(self) -> list[tuple[str, dict[str, Any]]]:
        """Each checkpoint's name and marker, the latest first."""
        if self.folder is None or not self.folder.exists():
            return []
        markers = {}
        for path in self.folder.glob("*.json"):
            try:
                content = json.loads(path.read_bytes())
                with located(path):
                    check_format(content["format"], STATE_FORMAT)
                markers[path.stem] = {key: content[key] for key in ("step", "sha256", "keep", "seconds", "first_loss")}
            except InputError:
                raise
            except (OSError, ValueError, KeyError, TypeError):
                warn(f"{path} is damaged, and is not used.")
        names = sorted(markers, key=lambda name: (markers[name]["step"], name), reverse=True)
        return [(name, markers[name]) for name in names]

    def _restore(self, name: str, digest: str, like: TrainState) -> TrainState | None:
        """To the host, so that it does not matter which devices saved it."""
        assert self.folder
        leaves, structure = jax.tree.flatten(like)
        # Orbax has no error type of its own for a damaged checkpoint.
        with suppress(Exception):
            restored = restore_tree(self.folder / name, [np.empty(leaf.shape, leaf.dtype) for leaf in leaves])
            if hash_arrays(*restored) == digest:
                return jax.tree.unflatten(structure, restored)
        warn(f"{self.folder / name} is damaged, and is not used.")
        return None


def _remove_cut_off(folder: epath.Path) -> None:
    for path in folder.iterdir():
        match = re.fullmatch(r"(?P<name>\d+-(?P<time>\d+)-\w+)(\.orbax-checkpoint-tmp)?", path.name)
        if match is None or time.time() - int(match["time"]) <= _SECONDS_TO_SAVE:
            continue
        if not (folder / f"{match['name']}.json").exists():
            remove_folder(path)
