"""Telling trainable weights from the rest of a Flax model's variables, such as BatchNorm's statistics."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from flax import nnx

from jaxpriv.compute.model import PyTree

_STATISTICS = {"mean", "var"}


def trainable_leaves(tree: PyTree) -> list[bool]:
    """One flag for each of `jax.tree.leaves(tree)`. A pytree that bears no mark of Flax is trainable throughout."""
    # For each leaf, the NNX variable that holds it, or else the leaf itself.
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, nnx.Variable))
    boxes = [box for box in nodes for _ in jax.tree.leaves(box)]
    if isinstance(tree, nnx.State | nnx.Module) and any(isinstance(box, nnx.Variable) for box in boxes):
        return [isinstance(box, nnx.Param) for box in boxes]
    paths = [
        tuple(jax.tree_util.keystr(path, simple=True, separator="/").split("/"))
        for path, _ in jax.tree.leaves_with_path(tree)
    ]
    known = set(paths)
    # Where linen's collections stand side by side.
    roots = {path[: path.index("params")] for path in paths if "params" in path[:-1]}

    def is_trainable(path: tuple[str, ...], box: Any) -> bool:
        if isinstance(box, nnx.Variable):
            return isinstance(box, nnx.Param)
        if "batch_stats" in path:
            return False
        if "params" in path[:-1]:
            return True
        in_other_collection = any(path[: len(root)] == root and len(path) > len(root) + 1 for root in roots)
        # An NNX state as a pure dict has lost its types, and only the names are left.
        is_statistic = path[-1] in _STATISTICS and all((*path[:-1], name) in known for name in _STATISTICS)
        return not (in_other_collection or is_statistic)

    return list(map(is_trainable, paths, boxes))


def trainable_part(tree: PyTree) -> tuple[list[Any], Callable[..., PyTree]]:
    """The trainable leaves, and `rebuild(leaves, others)`, which gives the tree with new ones in their places.

    Each remaining leaf becomes `others(leaf)`.
    """
    flags = trainable_leaves(tree)
    old_leaves, structure = jax.tree.flatten(tree)

    def rebuild(leaves: Sequence[Any], others: Callable[[Any], Any]) -> PyTree:
        new_leaves = iter(leaves)
        merged = [next(new_leaves) if flag else others(leaf) for flag, leaf in zip(flags, old_leaves, strict=True)]
        return jax.tree.unflatten(structure, merged)

    return list(itertools.compress(old_leaves, flags)), rebuild
