"""Sending rows down a tree."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array, lax

from jaxens.arrays import take

if TYPE_CHECKING:
    from jaxens.trees.model import TreeModel


def value_rows(tree: "TreeModel", X: Array) -> Array:
    """Return, for each row of X, the row of the tree's value table that its leaf points to."""
    row = jnp.arange(X.shape[0], dtype=jnp.int32)

    def descend(node: Array) -> Array:
        column, threshold, missing_right, child = (
            take(field, node)
            for field in (tree.column, tree.threshold, tree.missing_right, tree.child)
        )
        x = take(X, row, column)
        if tree.levels is not None:
            x = tree.levels.rank_of(x, column)
        right = jnp.where(jnp.isnan(x), missing_right, x > threshold)
        return jnp.where(child < 0, node, child + right)

    node = lax.while_loop(lambda n: (take(tree.child, n) >= 0).any(), descend, jnp.zeros_like(row))
    return ~take(tree.child, node)
