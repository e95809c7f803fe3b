"""One function over many batches, on all devices of all processes, with the same weights."""

import io
import itertools
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

from jaxpriv import hosts
from jaxpriv.compute import devices
from jaxpriv.compute.accelerated import exact_precision
from jaxpriv.compute.model import PyTree
from jaxpriv.compute.placement import devices_of, local_copies, place
from jaxpriv.storage import npz_bytes
from jaxpriv.threads import thread_count

Work = TypeVar("Work")


class Workers:
    """Holds a copy of `weights` on each accelerator, or each group that shares one. CPU devices share the host's."""

    def __init__(self, weights: PyTree) -> None:
        if devices.on_cpu() and devices_of(weights) == 1:
            # Batches side by side fill the gaps between one batch's matrix products.
            self._copies = [weights] * thread_count()
        else:
            self._copies = [place(weights, mesh) for mesh in local_copies(devices_of(weights))]

    @staticmethod
    def count() -> int:
        """The most that all processes have together."""
        return sum(hosts.gather(thread_count() if devices.on_cpu() else jax.local_device_count(), "workers"))

    def map(self, function: Callable[[PyTree, Work], PyTree], work: Sequence[Work]) -> Iterator[PyTree]:
        """Yields `function(weights, each)` in order, as NumPy arrays. Matrix products keep all of float32's digits."""
        team = hosts.team()
        if team.count == 1:
            yield from self._map(function, work)
            return
        hosts.gather(None, f"{len(work)} batches")
        # A process with nothing to do repeats a batch, which shows it the form of the results.
        own = [work[min(first + team.index, len(work) - 1)] for first in range(0, len(work), team.count)]
        rounds = (_exchanged(result, team) for result in self._map(function, own))
        yield from itertools.islice(itertools.chain.from_iterable(rounds), len(work))

    def _map(self, function: Callable[[PyTree, Work], PyTree], work: Sequence[Work]) -> Iterator[PyTree]:
        free: queue.SimpleQueue[PyTree] = queue.SimpleQueue()
        for copy in self._copies:
            free.put(copy)
        precision = exact_precision()

        def run(each: Work) -> PyTree:
            weights = free.get()
            try:
                with jax.default_matmul_precision(precision):
                    return jax.device_get(function(weights, each))
            finally:
                free.put(weights)

        pool = ThreadPoolExecutor(len(self._copies))
        try:
            yield from pool.map(run, work)
        finally:
            pool.shutdown(cancel_futures=True)


def _exchanged(result: PyTree, team: hosts.Team) -> list[Any]:
    leaves, structure = jax.tree.flatten(result)
    messages = team.exchange(npz_bytes({str(number): leaf for number, leaf in enumerate(leaves)}))
    return [jax.tree.unflatten(structure, np.load(io.BytesIO(each), allow_pickle=False).values()) for each in messages]
