"""The states of models that are part of the way through training.

They are pieces of the store, not Orbax folders, since hundreds must be saved in the seconds that a pre-emption leaves.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from jaxpriv.sweep.plan import Sweep
from jaxpriv.training.recipe import Job, Stage

# Two, written in turn, so that a save that is cut off or damaged leaves the one before.
_SLOTS = ("state-0", "state-1")
# Saving takes at most about a tenth of the time.
_TRAINING_PER_SAVING = 10


@dataclass
class SavedStates:
    """One group's `States` in one stage. `sharing` models train on a device at once, and split its time."""

    sweep: Sweep
    stage: Stage
    sharing: int
    _began: float = field(default_factory=time.monotonic)
    _last_save: float = field(default_factory=time.monotonic)
    _saving: float = 0.0
    _earlier: dict[Job, float] = field(default_factory=dict)
    _slot: dict[Job, int] = field(default_factory=dict)

    def load(self, job: Job) -> dict[str, np.ndarray] | None:
        found = {
            number: self.sweep.read(job, self.stage, slot)
            for number, slot in enumerate(_SLOTS)
            if self.sweep.has(job, self.stage, slot)
        }
        if not found:
            return None
        self._slot[job] = latest = max(found, key=lambda number: int(found[number]["step"]))
        self._earlier[job] = float(found[latest]["seconds"])
        return found[latest]

    def due(self) -> bool:
        wait = max(self.sweep.settings.checkpoint_seconds, _TRAINING_PER_SAVING * self._saving)
        return time.monotonic() - self._last_save >= wait

    def save(self, states: dict[Job, dict[str, np.ndarray]]) -> None:
        began = time.monotonic()
        for job, arrays in states.items():
            slot = 1 - self._slot.get(job, 1)
            self.sweep.write(job, self.stage, _SLOTS[slot], arrays | {"seconds": np.array(self.seconds(job))})
            self._slot[job] = slot
        self._last_save = time.monotonic()
        self._saving = self._last_save - began

    def seconds(self, job: Job) -> float:
        """What its training has taken of one core or device, in this run and earlier ones."""
        return self._earlier.get(job, 0.0) + (time.monotonic() - self._began) / self.sharing

    def clear(self, also: Sequence[Job]) -> None:
        """Removes what was saved or loaded, and whatever an earlier run left of `also`."""
        for job in {*self._slot, *also}:
            for slot in _SLOTS:
                self.sweep.remove(job, self.stage, slot)
