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

    def latest(self, most: int, start: TrainState, mesh: Mesh) -> Checkpoint:
        """The last whole one up to step `most`, or else `start`."""
        for name, about in self._markers():
            if about["step"] > most:
                continue
            state = self._restore(name, about["sha256"], start)
            if all(hosts.gather(state is not None, name)):
                return Checkpoint(place(state, mesh), about["seconds"], about["first_loss"])
        return Checkpoint(start)

    def save(self, reached: Checkpoint, *, keep: bool) -> None:
        """Only the first process saves. Of those not to be kept, the one before stays, in case this one is damaged."""
        if self.folder is None or hosts.team().index > 0:
            return
        step, leaves = int(reached.state.step), jax.tree.leaves(jax.device_get(reached.state))
        name = f"{step}-{int(time.time())}-{uuid.uuid4().hex[:8]}"
        save_tree(self.folder / name, leaves)
        about = {"format": STATE_FORMAT, "step": step, "sha256": hash_arrays(*leaves), "keep": keep}
        about |= {"seconds": reached.seconds, "first_loss": reached.first_loss}
        write_whole(self.folder / f"{name}.json", json.dumps(about).encode())
        with hosts.alone():
            earlier = [old for old, own in self._markers() if own["step"] < step and not own["keep"]]
        for old in earlier if keep else earlier[1:]:
            (self.folder / f"{old}.json").unlink(missing_ok=True)
            remove_folder(self.folder / old)
        for path in self.folder.iterdir():
            found = re.fullmatch(r"(\d+-(\d+)-\w+)(\.orbax-checkpoint-tmp)?", path.name)
            stale = found and time.time() - int(found[2]) > _SECONDS_TO_SAVE
            if found and stale and not (self.folder / f"{found[1]}.json").exists():
                remove_folder(path)

    @hosts.by_the_first
    def _markers(self) -> list[tuple[str, dict[str, Any]]]:
        """The latest first."""
        found = {}
        for path in self.folder.glob("*.json") if self.folder and self.folder.exists() else ():
            try:
                about = json.loads(path.read_bytes())
                with located(path):
                    check_format(about["format"], STATE_FORMAT)
                found[path.stem] = {key: about[key] for key in ("step", "sha256", "keep", "seconds", "first_loss")}
            except InputError:
                raise
            except (OSError, ValueError, KeyError, TypeError):
                warn(f"{path} is damaged, and is not used.")
        return sorted(found.items(), key=lambda each: (each[1]["step"], each[0]), reverse=True)

    def _restore(self, name: str, digest: str, like: TrainState) -> TrainState | None:
        """To the host, so that it does not matter which devices saved it."""
        assert self.folder
        leaves, structure = jax.tree.flatten(like)
        # Orbax has no error type of its own for a damaged checkpoint.
        with suppress(Exception):
            found = restore_tree(self.folder / name, [np.empty(leaf.shape, leaf.dtype) for leaf in leaves])
            if hash_arrays(*found) == digest:
                return jax.tree.unflatten(structure, found)
        warn(f"{self.folder / name} is damaged, and is not used.")
        return None
