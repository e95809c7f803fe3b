"""A tuning's states by step, so that it resumes, and so that a longer one goes on from a shorter."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import jax
from etils import epath

from jaxpriv.errors import located
from jaxpriv.storage import check_format, write_whole, writing
from jaxpriv.training.loop import TrainState

STATE_FORMAT = 1


class Reached(NamedTuple):
    """`seconds` were spent to get there. `first_loss` is that of the first update, and so of the start."""

    state: TrainState
    seconds: float = 0.0
    first_loss: float | None = None


@dataclass(frozen=True)
class Checkpoints:
    """The Orbax checkpoint `STEP` is whole only if `STEP.json`, written after it, exists. None keeps nothing."""

    folder: epath.Path | None

    def latest(self, most: int, start: TrainState) -> Reached:
        """The last whole one up to step `most`, or else `start`."""
        for step, about in sorted(self._markers().items(), reverse=True):
            if step <= most and (state := self._restore(step, start)):
                return Reached(state, about["seconds"], about["first_loss"])
        return Reached(start)

    def save(self, reached: Reached, *, keep: bool) -> None:
        """Earlier ones that were not to be kept are then removed."""
        if self.folder is None:
            return
        import orbax.checkpoint as ocp  # Slow to import, and few runs need it.

        step = int(reached.state.step)
        (self.folder / f"{step}.json").unlink(missing_ok=True)
        with writing(path := self.folder / str(step)), ocp.StandardCheckpointer() as checkpointer:
            checkpointer.save(path.resolve(), jax.tree.leaves(jax.device_get(reached.state)), force=True)
        about = {"format": STATE_FORMAT, "keep": keep, "seconds": reached.seconds, "first_loss": reached.first_loss}
        write_whole(self.folder / f"{step}.json", json.dumps(about).encode())
        for earlier, own in self._markers().items():
            if earlier < step and not own["keep"]:
                (self.folder / f"{earlier}.json").unlink()
                (self.folder / str(earlier)).rmtree(missing_ok=True)

    def _markers(self) -> dict[int, dict]:
        found = {}
        for path in self.folder.glob("*.json") if self.folder and self.folder.exists() else ():
            try:
                about, step = json.loads(path.read_bytes()), int(path.stem)
            except ValueError:
                continue
            with located(path):
                check_format(about.get("format"), STATE_FORMAT)
            found[step] = about
        return found

    def _restore(self, step: int, like: TrainState) -> TrainState | None:
        import orbax.checkpoint as ocp

        assert self.folder
        leaves, structure = jax.tree.flatten(like)
        # Orbax has no error type of its own for a damaged checkpoint, which is then simply made again.
        with suppress(Exception), ocp.StandardCheckpointer() as checkpointer:
            return jax.tree.unflatten(structure, checkpointer.restore((self.folder / str(step)).resolve(), leaves))
        return None
