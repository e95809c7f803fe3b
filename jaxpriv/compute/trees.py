"""Pytrees as flat tables of named arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxpriv.compute.model import PyTree


def by_path(tree: PyTree) -> dict[str, Any]:
    """Each leaf under a name such as `params/Dense_0/kernel`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in jax.tree.leaves_with_path(tree)
    }


def from_paths(leaves: Mapping[str, np.ndarray], like: PyTree) -> PyTree:
    """The inverse of `by_path`, with the structure and number types of `like`."""

    def restore(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
        # An .npz file holds bfloat16 as bare bytes.
        if array.dtype.kind == "V" and array.dtype.name.startswith("void"):
            return array.view(dtype)
        return array.astype(dtype)

    return jax.tree.unflatten(
        jax.tree.structure(like), [restore(leaves[path], leaf.dtype) for path, leaf in by_path(like).items()]
    )


def split_like(vector: jax.Array, like: PyTree) -> PyTree:
    """Cuts one value per entry into leaves. Work on one vector compiles far faster than the same work on each leaf."""
    leaves, structure = jax.tree.flatten(like)
    parts = jax.lax.split(vector, [leaf.size for leaf in leaves])
    return jax.tree.unflatten(structure, [part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)])


def stack(trees: Sequence[PyTree]) -> PyTree:
    """One tree of NumPy arrays, with a first axis that runs over `trees`."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def unstack(tree: PyTree, count: int) -> list[PyTree]:
    """The first `count` of the trees that `stack` joined, on the host."""
    leaves, structure = jax.tree.flatten(jax.device_get(tree))
    return [jax.tree.unflatten(structure, [leaf[index] for leaf in leaves]) for index in range(count)]


def shapes(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)


def count_entries(tree: PyTree) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def count_bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
