"""Checks on what users hand to the pure transforms."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxpriv.compute.model import PyTree, as_logits
from jaxpriv.compute.trees import by_path
from jaxpriv.errors import blamed_on, require


def as_floats(tree: PyTree, name: str, *, whole_numbers: bool = False) -> PyTree:
    """With every leaf a JAX array."""
    tree = jax.tree.map(jnp.asarray, tree)
    for path, leaf in by_path(tree).items():
        require(
            jnp.issubdtype(leaf.dtype, jnp.number if whole_numbers else jnp.floating),
            f"'{path}' in {name} is {leaf.dtype}. Give only the trainable weights; for NNX, those of nnx.Param.",
        )
    return tree


def shaped_like(params: PyTree, other: PyTree, name: str) -> PyTree:
    """`other` in the containers of `params`. Shapes must be equal, since broadcasting would hide a wrong one."""
    wanted, given = by_path(params), by_path(other)

    def shape_at(leaves: dict[str, Any], path: str) -> list[int] | str:
        return list(jnp.shape(leaves[path])) if path in leaves else "absent"

    for path in wanted | given:
        require(
            shape_at(wanted, path) == shape_at(given, path),
            f"{name} must be shaped like params, but '{path}' is {shape_at(given, path)} in {name} and "
            f"{shape_at(wanted, path)} in params.",
        )
    return jax.tree.unflatten(jax.tree.structure(params), [given[path] for path in wanted])


def as_records(x: Any, name: str) -> jax.Array:
    with blamed_on(f"{name} is not an array", "Give the inputs as one array, with a first axis of records."):
        return jnp.asarray(x)


def as_members(apply: Any, params: PyTree, members: tuple[Any, Any]) -> tuple[jax.Array, jax.Array]:
    """(x, y) as arrays, checked against each other and against what `apply` returns."""
    x, y = as_records(members[0], "x"), as_records(members[1], "y")
    require(
        x.ndim and len(x) and y.shape == x.shape[:1] and jnp.issubdtype(y.dtype, jnp.integer),
        f"the members have shape {list(x.shape)} and their labels are {y.dtype} {list(y.shape)}. "
        "Give one whole class number per record.",
    )
    outputs = jax.eval_shape(apply, params, x)
    require(
        isinstance(outputs, jax.ShapeDtypeStruct) and outputs.ndim <= 2 and outputs.shape[:1] == y.shape,
        "apply(params, x) must return one array of logits, [records, classes], and nothing beside it.",
    )
    classes = jax.eval_shape(as_logits, outputs).shape[1]
    valid = ((y >= 0) & (y < classes)).all()
    if not isinstance(valid, jax.core.Tracer):
        require(valid, f"the labels must run from 0 to {classes - 1}.")
    return x, y
