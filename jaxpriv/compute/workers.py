"""One program over many batches, on all devices of all processes, with the same weights."""

import io
import itertools
import queue
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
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

Batch = TypeVar("Batch")
Settings = TypeVar("Settings", bound=Hashable)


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

    def map(
        self,
        function: Callable[[Settings, PyTree, Any], PyTree],
        settings: Settings,
        batches: Sequence[Batch],
        arrays_of: Callable[[Batch], PyTree],
        *,
        split_if_alone: bool = False,
    ) -> Iterator[PyTree]:
        """Yields `function(settings, weights, arrays_of(batch))` for each batch, in order, as NumPy arrays.

        The function is compiled here, and not by the caller, so that no program runs in threads without
        `devices.UNSPLIT`. Its matrix products keep all of float32's digits.

        Args:
            function: A pure function at the top level of a module, by which its compiled programs are remembered.
            settings: Its static argument.
            batches: The work.
            arrays_of: Makes a batch's arrays with NumPy, just before they are needed.
            split_if_alone: Whether a single batch, which runs beside no other, may spread its elementwise work over
                all cores. That takes a program of its own.
        """
        program = _compiled(function, unsplit=not (split_if_alone and len(batches) == 1))
        run = partial(self._run_in_threads, partial(program, settings), arrays_of)
        team = hosts.team()
        if team.count == 1:
            yield from run(batches)
            return
        hosts.gather(None, f"{len(batches)} batches")
        # A process with nothing to do repeats a batch, which shows it the form of the results.
        last = len(batches) - 1
        share = [batches[min(first + team.index, last)] for first in range(0, len(batches), team.count)]
        rounds = (_exchanged(result, team) for result in run(share))
        yield from itertools.islice(itertools.chain.from_iterable(rounds), len(batches))

    def _run_in_threads(
        self,
        program: Callable[[PyTree, PyTree], PyTree],
        arrays_of: Callable[[Batch], PyTree],
        batches: Sequence[Batch],
    ) -> Iterator[PyTree]:
        free: queue.SimpleQueue[PyTree] = queue.SimpleQueue()
        for copy in self._copies:
            free.put(copy)
        precision = exact_precision()

        def run(batch: Batch) -> PyTree:
            weights = free.get()
            try:
                with jax.default_matmul_precision(precision):
                    return jax.device_get(program(weights, arrays_of(batch)))
            finally:
                free.put(weights)

        pool = ThreadPoolExecutor(len(self._copies))
        try:
            yield from pool.map(run, batches)
        finally:
            pool.shutdown(cancel_futures=True)


@cache
def _compiled(function: Callable[..., PyTree], *, unsplit: bool) -> Callable[..., PyTree]:
    return jax.jit(function, static_argnums=0, compiler_options=devices.UNSPLIT if unsplit else None)


def _exchanged(result: PyTree, team: hosts.Team) -> list[PyTree]:
    """Every process's result of this round, in order."""
    leaves, structure = jax.tree.flatten(result)
    messages = team.exchange(npz_bytes({str(number): leaf for number, leaf in enumerate(leaves)}))
    archives = (np.load(io.BytesIO(message), allow_pickle=False) for message in messages)
    return [jax.tree.unflatten(structure, archive.values()) for archive in archives]
