"""The arrays that describe grown trees, and their one canonical order."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxens.core.arrays import add, iota, put, running_total, take
from jaxens.trees.binning import midpoint
from jaxens.trees.splits import PAST_ALL_VALUES, Split

NODES_PER_TURN = 64


class NodeArrays(NamedTuple):
    """Nodes. A row goes right if it is above the threshold."""

    column: Array
    threshold: Array
    missing_right: Array
    child: Array  # the left child, which the right one follows; at a leaf, ~(its value's row)


class Grown(NamedTuple):
    """A tree whose leaf values are still integer class weights."""

    nodes: NodeArrays
    gains: Array  # (p,) the fall in impurity by column; in a pool, by node
    values: Array


def blank_nodes(shape: tuple[int, ...], dtype: jnp.dtype) -> NodeArrays:
    """Return nodes that hold zeros."""
    return NodeArrays(*(jnp.zeros(shape, t) for t in (jnp.int32, dtype, bool, jnp.int32)))


def split_nodes(split: Split, edges: Array, table: Array, child: Array) -> NodeArrays:
    """Record splits, each with its threshold in the middle of the gap that it cuts.

    Args:
        split: The splits. One that was not found gives zeros, apart from `child`.
        edges: (tables, p, codes) bin edges.
        table: Which of the tables each split uses.
        child: What each record points to.
    """
    last = edges.shape[-1] - 1
    low, high = (
        take(edges, table, split.column, jnp.clip(code, 0, last))
        for code in (split.cut, split.resume - 1)
    )
    threshold = jnp.where(split.cut == PAST_ALL_VALUES, jnp.inf, midpoint(low, high))
    return NodeArrays(
        column=jnp.where(split.found, split.column, 0),
        threshold=jnp.where(split.found, threshold, 0),
        missing_right=split.missing_right,
        child=child,
    )


class _Walk(NamedTuple):
    trees: Grown
    queue: Array  # (trees, nodes) where in the pool each node is
    n_done: Array
    n_queued: Array
    n_values: Array


def separate(
    pool: Grown, n_trees: int, n_nodes: int, n_features: int, n_pure: int, n_values: int
) -> Grown:
    """Copy trees out of the pool that they grew in, whose first nodes are their roots.

    Numbering each tree breadth first leaves no trace of the order in which its nodes were split.
    """
    turn = min(NODES_PER_TURN, n_nodes)
    tree = iota(n_trees)[:, None]

    def ranks(flags: Array) -> Array:
        counted = running_total(flags.ravel()).reshape(flags.shape)
        return counted - (counted[:, :1] - flags[:, :1])

    def store(array: Array, places: Array, wanted: Array, values: Array) -> Array:
        return put(
            array, (tree, jnp.where(wanted, places, n_trees * array.shape[1])), values, mode="drop"
        )

    def advance(walk: _Walk) -> _Walk:
        node = walk.n_done + iota(turn)[None]
        ready = node < walk.n_queued
        source = jnp.where(node == 0, tree, take(walk.queue, tree, jnp.minimum(node, n_nodes - 1)))
        found = jax.tree.map(lambda field: take(field, source), pool.nodes)
        splits, owns_value = ready & (found.child >= 0), ready & (~found.child >= n_pure)
        left = walk.n_queued + 2 * (ranks(splits) - 1)
        value = walk.n_values + ranks(owns_value) - 1
        child = jnp.where(splits, left, jnp.where(owns_value, ~value, found.child))
        nodes = jax.tree.map(
            lambda field, new: store(field, node, ready, new),
            walk.trees.nodes,
            found._replace(child=child),
        )
        gains = add(
            walk.trees.gains, (tree, found.column), jnp.where(splits, take(pool.gains, source), 0)
        )
        weights = take(pool.values, jnp.maximum(~found.child, 0))
        queue = store(walk.queue, left, splits, found.child)
        return _Walk(
            trees=Grown(nodes, gains, store(walk.trees.values, value, owns_value, weights)),
            queue=store(queue, left + 1, splits, found.child + 1),
            n_done=jnp.minimum(walk.n_done + turn, walk.n_queued),
            n_queued=left[:, -1:] + 2,
            n_values=value[:, -1:] + 1,
        )

    trees = Grown(
        blank_nodes((n_trees, n_nodes), pool.nodes.threshold.dtype),
        jnp.zeros((n_trees, n_features), jnp.float32),
        jnp.zeros((n_trees, n_values, pool.values.shape[1]), jnp.int32),
    )
    zero = jnp.zeros_like(tree)
    start = _Walk(trees, jnp.zeros((n_trees, n_nodes), jnp.int32), zero, zero + 1, zero + n_pure)
    return lax.while_loop(lambda walk: jnp.any(walk.n_done < walk.n_queued), advance, start).trees
