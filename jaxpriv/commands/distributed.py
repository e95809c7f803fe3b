"""`jaxpriv.distributed`."""

from collections.abc import Iterator
from contextlib import contextmanager

from jaxpriv.compute.cluster import joined
from jaxpriv.runs.folder import open_run
from jaxpriv.storage import PathLike


@contextmanager
def distributed(
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    *,
    cluster: bool = False,
    peer_timeout: float = 120,
    out: PathLike | None = None,
) -> Iterator[None]:
    """Makes the commands inside share their work among several processes, which must all call the same ones.

    Use it once, in the main thread, and before anything else uses JAX.

    Args:
        coordinator: `HOST:PORT`, where process 0 will listen.
        processes: How many there are.
        process_id: This one's number, from 0.
        cluster: Lets JAX find those three, on TPU VMs and under Slurm.
        peer_timeout: After how many seconds a process that is absent or silent ends this one.
        out: The folder of the run inside. If the processes never meet, `gate` then refuses an earlier pass there.

    Raises:
        InputError: If the arguments cannot be used, or another process refuses its input.
    """
    open_run(out)
    with joined(coordinator, processes, process_id, cluster=cluster, peer_timeout=peer_timeout):
        yield
