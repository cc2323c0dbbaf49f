"""How cells make up nodes, and the layouts in which sums over a node's cells run fastest.

A cell is the rows of one class in one node, or all of a node's rows in regression. Both classes
below turn (buckets, drawn, cells) arrays into a layout of their own, sum that by node, and turn the
result into (buckets, drawn, nodes).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxens.core.arrays import add, barrier, iota, take


class Full(NamedTuple):
    """Every node has a slot for every class, class by class. Best for one or two classes."""

    n_nodes: int
    n_slots: int

    @property
    def node_of(self) -> Array:
        """The node of each slot."""
        return jnp.tile(iota(self.n_nodes), self.n_slots // self.n_nodes)

    def arrange(self, sums: Array) -> Array:
        """Return (buckets, drawn, classes, nodes)."""
        return sums.reshape(*sums.shape[:2], -1, self.n_nodes)

    def whole(self, arranged: Array) -> Array:
        """Return the last of the running totals."""
        return arranged[-1:, :1]

    def by_node(self, arranged: Array) -> Array:
        """Sum each node's cells."""
        first, *others = jnp.split(arranged, arranged.shape[2], axis=2)
        return sum(others, first)

    def to_cells(self, summed: Array) -> Array:
        """Give each cell its node's sums."""
        return summed

    def restore(self, summed: Array, n_buckets: int) -> Array:
        """Return (buckets, drawn, nodes)."""
        return summed[:, :, 0]


class Sparse(NamedTuple):
    """A node has a slot for each class that it holds, which deep in a tree is only a few."""

    n_nodes: int
    node_of: Array

    def arrange(self, sums: Array) -> Array:
        """Return a row for each cell, as whole rows scatter and gather fastest."""
        return barrier(barrier(sums.reshape(-1, sums.shape[-1])).T)

    def whole(self, arranged: Array) -> Array:
        """Return the last of the running totals."""
        return arranged[:, -1:]

    def by_node(self, arranged: Array) -> Array:
        """Sum each node's cells."""
        zeros = jnp.zeros((self.n_nodes, arranged.shape[1]), arranged.dtype)
        return add(zeros, self.node_of, arranged)

    def to_cells(self, summed: Array) -> Array:
        """Give each cell its node's sums."""
        return take(summed, self.node_of)

    def restore(self, summed: Array, n_buckets: int) -> Array:
        """Return (buckets, drawn, nodes)."""
        return barrier(barrier(summed.T).reshape(n_buckets, -1, self.n_nodes))


Grouping = Full | Sparse
