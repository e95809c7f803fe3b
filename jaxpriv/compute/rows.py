"""Fetching a batch of records inside a compiled program, from its device or from the host."""

from dataclasses import dataclass

import jax
import numpy as np
from jax.sharding import PartitionSpec as P

from jaxpriv.compute.model import PyTree


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class OnHost:
    """Records that stay in the host's memory. A program calls back for the rows that it needs."""

    values: np.ndarray

    def __getitem__(self, rows: jax.Array | slice) -> jax.Array | np.ndarray:
        if isinstance(rows, slice):
            return self.values[rows]
        like = jax.ShapeDtypeStruct((*rows.shape, *self.values.shape[1:]), self.values.dtype)
        return jax.pure_callback(self._fetch, like, rows, vmap_method="expand_dims")

    def _fetch(self, rows: jax.Array) -> np.ndarray:
        return self.values[np.asarray(rows)]


def take(data: PyTree, rows: jax.Array) -> PyTree:
    """Those `rows` of every array in `data`. They must be within its bounds."""

    def of_column(column: jax.Array | OnHost) -> jax.Array | np.ndarray:
        if isinstance(column, OnHost):
            return column[rows]
        return column.at[rows].get(mode="promise_in_bounds")

    return over_data_axis(jax.tree.map(of_column, data, is_leaf=lambda leaf: isinstance(leaf, OnHost)))


def over_data_axis(batch: PyTree) -> PyTree:
    """Spreads a batch over the devices that share a model in a sweep.

    The compiler keeps the meaning of one device, so sums, batch statistics and noise are those of the whole batch.
    """
    mesh = jax.sharding.get_abstract_mesh()
    shared = "data" in mesh.auto_axes and mesh.shape["data"] > 1
    return jax.lax.with_sharding_constraint(batch, P("data")) if shared else batch
