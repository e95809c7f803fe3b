"""One function over many batches, on all local devices, with the same weights."""

import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax

from jaxpriv.core import devices
from jaxpriv.core.model import PyTree

Work = TypeVar("Work")

# On a CPU, batches side by side fill the gaps between one batch's matrix products. More would only take memory.
_CPU_THREADS = 4


class Workers:
    """Holds a copy of `weights` on each accelerator. CPU devices share the host's one."""

    def __init__(self, weights: PyTree) -> None:
        if devices.on_cpu():
            self._copies = [weights] * self.count()
        else:
            self._copies = [_copy_to(device, weights) for device in jax.local_devices()]

    @staticmethod
    def count() -> int:
        return min(devices.core_count(), _CPU_THREADS) if devices.on_cpu() else jax.local_device_count()

    def map(self, function: Callable[[PyTree, Work], PyTree], work: Sequence[Work]) -> Iterator[PyTree]:
        """Yields `function(weights, each)` in order, as NumPy arrays. Matrix products keep all of float32's digits."""
        free: queue.SimpleQueue[PyTree] = queue.SimpleQueue()
        for copy in self._copies:
            free.put(copy)

        def run(each: Work) -> PyTree:
            weights = free.get()
            try:
                with jax.default_matmul_precision("highest"):
                    return jax.device_get(function(weights, each))
            finally:
                free.put(weights)

        pool = ThreadPoolExecutor(len(self._copies))
        try:
            yield from pool.map(run, work)
        finally:
            pool.shutdown(cancel_futures=True)


def _copy_to(device: jax.Device, weights: PyTree) -> PyTree:
    """An array that occurs twice, as a base does in its adapted model, is copied once."""
    copies = {id(leaf): leaf for leaf in jax.tree.leaves(weights)}
    copies = jax.device_put(copies, device)
    return jax.tree.map(lambda leaf: copies[id(leaf)], weights)
