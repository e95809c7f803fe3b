"""Weights that were trained elsewhere. Every tensor must find its place, or they are refused."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from etils import epath
from flax import nnx

from jaxpriv.compute.devices import Layout
from jaxpriv.compute.fingerprint import fingerprint
from jaxpriv.compute.model import PyTree, Weights
from jaxpriv.compute.saving import alone
from jaxpriv.compute.trees import by_path, from_paths, stack
from jaxpriv.errors import blamed_on, listing, require
from jaxpriv.inputs.arrays import check_finite
from jaxpriv.models.flax_modules import nnx_weights
from jaxpriv.progress import Advance
from jaxpriv.storage import downloaded
from jaxpriv.training.recipe import Checkpointing, Job

# What a training script keeps beside the weights, and which plays no part in a prediction.
_BOOKKEEPING = {"opt_state", "optimizer", "step", "epoch", "rng", "rngs", "metrics"}


@dataclass(frozen=True, eq=False)
class Supplied:
    """The recipe whose result is given."""

    weights: Weights
    takes: tuple[()] = ()
    steps: int = 0
    records_seen: int = 0
    working_bytes: int = 0

    def fingerprint(self, data: PyTree) -> str:
        return fingerprint(*jax.tree.leaves(self.weights))

    def prepare(self, layout: Layout, data: PyTree) -> "Supplied":
        return self

    def train(
        self,
        jobs: Sequence[Job],
        inputs: PyTree,
        advance: Advance,
        *,
        steps: int | None = None,
        checkpointing: Checkpointing | None = None,
    ) -> Weights:
        return stack([self.weights] * len(jobs))


def read_checkpoint(folder: epath.Path) -> PyTree:
    """Reads an Orbax checkpoint, or the latest step of a `CheckpointManager`'s folder, whatever devices wrote it."""
    import orbax.checkpoint as ocp  # Slow to import, and few runs need it.

    require(folder.is_dir(), "there is no such folder. Give the folder that Orbax wrote.")
    if not (folder / "_METADATA").exists():
        children = [child for child in folder.iterdir() if child.is_dir()]
        prefixes = {child.name.rpartition("_")[0] for child in children if child.name.rpartition("_")[2].isdigit()}
        if len(prefixes) == 1:
            steps = {child.name.rpartition("_")[2]: child for child in children}
            folder = steps[max(filter(str.isdigit, steps), key=int)]
        items = sorted(marker.parent for marker in [*folder.glob("_METADATA"), *folder.glob("*/_METADATA")])
        require(items, "this is not an Orbax checkpoint: it has no _METADATA file. Save one with StandardCheckpointer.")
        require(
            len(items) == 1,
            f"it holds several checkpoints ({listing(item.name for item in items)}). Give the path of one.",
        )
        folder = items[0]
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone())
    with (
        blamed_on("the checkpoint cannot be read", "Save or copy it again."),
        ocp.Checkpointer(handler, multiprocessing_options=alone()) as checkpointer,
        downloaded(folder) as local,
    ):
        layout = checkpointer.metadata(local).item_metadata.tree
        as_numpy = jax.tree.map(
            lambda leaf: ocp.RestoreArgs(str if isinstance(leaf, ocp.metadata.StringMetadata) else np.ndarray), layout
        )
        return checkpointer.restore(local, restore_args=as_numpy)


def fit_weights(supplied: PyTree, shapes: Weights) -> Weights:
    """Finds a model's weights in linen variables, bare params, a train state, or an NNX module or its state."""
    if isinstance(supplied, nnx.Module):
        params, state = nnx_weights(supplied)
        supplied = {"params": params, **state}
    found = _without_boxes(supplied)
    params, state = _without_boxes(shapes.params), _without_boxes(shapes.state)

    first = next(iter(params))
    prefixes = [
        path.removesuffix(first)
        for path in found
        if f"/{path}".endswith(f"/{first}") and not _BOOKKEEPING & set(path.removesuffix(first).split("/"))
    ]
    require(
        prefixes,
        f"the weights lack '{first}'; they hold {listing(found)}. Check that `model` is the one that was trained.",
    )
    prefix = min(prefixes, key=lambda prefix: (-sum(prefix + path in found for path in params), len(prefix)))
    rivals = [other for other in prefixes if other != prefix and all(other + path in found for path in params)]
    require(
        not rivals,
        f"it holds several sets of weights ({listing([prefix, *rivals])}). Save alone the one to be released.",
    )
    outer = prefix
    while f"/{outer}".endswith("/params/"):
        outer = outer.removesuffix("params/")

    def place(path: str) -> str:
        homes = (prefix, prefix.removesuffix("params/"), f"{outer}batch_stats/")
        return next((each + path for each in homes if each + path in found), outer + path)

    wanted = {prefix + path: leaf for path, leaf in params.items()} | {
        place(path): leaf for path, leaf in state.items()
    }
    _check_tensors(found, wanted, prefix)
    return from_paths(
        {path: np.asarray(found[source]) for path, source in zip(by_path(shapes), wanted, strict=True)}, shapes
    )


def _without_boxes(tree: PyTree) -> dict[str, Any]:
    """Flax wraps some arrays in a box whose one field is `value`."""
    return {path.removesuffix("/value").removesuffix("/.value"): leaf for path, leaf in by_path(tree).items()}


def _check_tensors(found: Mapping[str, Any], wanted: Mapping[str, jax.ShapeDtypeStruct], prefix: str) -> None:
    remedy = "Check that `model` is the one that was trained."
    missing = [path for path in wanted if path not in found]
    require(not missing, f"the weights lack {listing(missing)}. {remedy} Save BatchNorm's statistics too.")
    unused = [
        path
        for path in found
        if (path.startswith(prefix) or "batch_stats" in path.split("/"))
        and path not in wanted
        and path.removeprefix(prefix).split("/")[0] not in _BOOKKEEPING
        and "rngs" not in path.split("/")
    ]
    require(not unused, f"the model has no place for {listing(unused)}. {remedy}")
    for path, shape in wanted.items():
        tensor = np.asarray(found[path])
        require(
            tensor.shape == shape.shape,
            f"'{path}' has shape {list(tensor.shape)}, but the model needs {list(shape.shape)}. {remedy}",
        )
        check_finite(tensor, f"'{path}'", "The model diverged, which says nothing about privacy. Train it again.")
