"""The checkpoints of a sweep's model that is part of the way through a stage.

They are pieces of the store, not Orbax folders, since hundreds must be saved in the seconds that a pre-emption leaves.
"""

import time

import numpy as np

from jaxpriv.runs.store import Store

# Two, written in turn, so that a save that is cut off or damaged leaves the one before.
_SLOTS = ("state-0", "state-1")


class ModelCheckpoints:
    """Keeps the arrays of one model's `TrainState`, and the time that its training has taken.

    Args:
        store: Where they are kept.
        name: The model's name in the store.
        models_per_device: How many models train on a device at once, and so split its time.
    """

    def __init__(self, store: Store, name: str, models_per_device: int) -> None:
        self._store = store
        self._pieces = [f"{name}/{slot}" for slot in _SLOTS]
        self._models_per_device = models_per_device
        self._began = time.monotonic()
        self._earlier_seconds = 0.0
        self._latest_slot: int | None = None

    @property
    def used(self) -> bool:
        """Whether a checkpoint was loaded or saved."""
        return self._latest_slot is not None

    def load(self) -> dict[str, np.ndarray] | None:
        """The latest whole checkpoint, if there is one."""
        states = {slot: self._store.read(piece) for slot, piece in enumerate(self._pieces) if self._store.has(piece)}
        if not states:
            return None
        self._latest_slot = max(states, key=lambda slot: int(states[slot]["step"]))
        latest = states[self._latest_slot]
        self._earlier_seconds = float(latest["seconds"])
        return latest

    def save(self, arrays: dict[str, np.ndarray]) -> None:
        slot = 1 if self._latest_slot == 0 else 0
        self._store.write(self._pieces[slot], arrays | {"seconds": np.array(self.seconds())})
        self._latest_slot = slot

    def seconds(self) -> float:
        """What its training has taken of one core or device, in this run and earlier ones."""
        return self._earlier_seconds + (time.monotonic() - self._began) / self._models_per_device

    def remove(self) -> None:
        for piece in self._pieces:
            self._store.remove(piece)
