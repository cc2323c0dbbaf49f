"""A tree of one split. No row has to move, so whole columns of codes are counted where they lie."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxens.core import hashing
from jaxens.core.arrays import add, barrier, iota, take, total, window
from jaxens.core.precision import standard_promotion
from jaxens.run import blocks, tuning
from jaxens.trees.columns import SPENT, Buckets, draw_buckets, store_ranges
from jaxens.trees.grouping import Sparse
from jaxens.trees.grow import TreeInputs, is_mixed
from jaxens.trees.layout import Grown, split_nodes
from jaxens.trees.rules import Rules
from jaxens.trees.splits import Search, Sums, row_sums, search


class _Attempt(NamedTuple):
    found: Search
    ranges: Array
    seed: Array
    again: Array


def grow_stump(inputs: TreeInputs, rules: Rules) -> Grown:
    """Split the root of a tree whose codes are (p, n) bytes, a bucket for each."""
    # A CPU scatters fastest into one small histogram at a time.
    return blocks.one_at_a_time(functools.partial(_grow_stump, rules=rules))(inputs)


@standard_promotion()  # A vmap traces this anew, outside `Tree.fit`.
def _grow_stump(inputs: TreeInputs, rules: Rules) -> Grown:
    n_cells = rules.task.n_outputs
    scale = jax.tree.map(lambda a: a[None], inputs.scale)
    sums = row_sums(inputs.weights, inputs.y, scale, rules)
    cell = jnp.zeros_like(inputs.weights) if rules.regression else inputs.y

    def attempt(ranges: Array, seed: Array) -> _Attempt:
        buckets = draw_buckets(ranges, seed, rules)
        histogram = _count(inputs.codes, buckets, cell, sums, rules)
        mixed = is_mixed(total(histogram.weight[:, 0].any(axis=0))[None], scale)
        found = search(
            histogram,
            Sparse(1, jnp.zeros(n_cells, jnp.int32)),
            buckets,
            seed,
            mixed,
            inputs.weight[None],
            rules,
        )
        ranges = store_ranges(ranges, buckets, jnp.full_like(found.narrowed, SPENT))
        again = (mixed & ~found.split.found)[0] & (ranges != SPENT).any()
        return _Attempt(found, ranges, hashing.draw(seed, 0), again)

    start = (inputs.ranges[None], inputs.seed[None])
    if rules.n_drawn == len(inputs.ranges):
        return _assemble(attempt(*start).found, inputs.edges, rules)
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt, *start).found)
    last = lax.while_loop(
        lambda last: last.again,
        lambda last: attempt(last.ranges, last.seed),
        _Attempt(blank, *start, jnp.bool(True)),
    )
    return _assemble(last.found, inputs.edges, rules)


def _count(codes: Array, buckets: Buckets, cell: Array, sums: Sums, rules: Rules) -> Sums:
    """Fill (buckets, drawn, cells) histograms. A code is its own bucket."""
    n_cells = rules.task.n_outputs
    # Rows take turns between two copies, as additions to one entry in a row wait for each other.
    shape = (2 if n_cells <= 3 else 1, rules.n_buckets, rules.n_drawn, n_cells)
    offset = barrier(iota(len(cell)) % shape[0] * math.prod(shape[1:]) + cell)
    together = 1 if tuning.on_cpu() else rules.n_drawn

    def count_columns(first: Array, histogram: Sums) -> Sums:
        columns = window(buckets.column[:, 0], first, together)
        code = window(codes, columns[0], 1) if together == 1 else take(codes, columns)
        slot = first + iota(together)[:, None]
        index = (code.astype(jnp.int32) * rules.n_drawn + slot) * n_cells + offset[None]
        return jax.tree.map(lambda h, s: add(h, index, s[None]), histogram, sums)

    empty = jax.tree.map(lambda _: jnp.zeros(math.prod(shape), jnp.int32), sums)
    histogram = lax.fori_loop(
        jnp.int32(0), jnp.int32(rules.n_drawn // together), count_columns, empty
    )
    return rules.task.total(jax.tree.map(lambda h: total(h.reshape(shape), axis=0), histogram))


def _assemble(found: Search, edges: Array, rules: Rules) -> Grown:
    """Lay out the root and its two leaves, each with a value of its own."""
    split, n_pure = found.split, rules.n_pure_values
    child = jnp.where(split.found, 1, ~n_pure).astype(jnp.int32)
    root = split_nodes(split, edges[None], jnp.zeros_like(child), child)
    nodes = jax.tree.map(lambda field: jnp.pad(field, (0, 2)), root)
    leaves = jnp.where(split.found, ~(n_pure + iota(2)), 0)
    gains = jnp.where(iota(len(edges)) == split.column, split.gain, 0)
    values = jnp.pad(found.sides.weight, [(n_pure, 0), (0, 0)])
    return Grown(nodes._replace(child=jnp.append(child, leaves)), gains, values)
