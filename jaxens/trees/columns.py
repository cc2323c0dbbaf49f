"""Which columns a node tries, and how it spreads their codes over histogram buckets.

Each node inherits, for every column, the range of codes in which a useful threshold can still lie.
Ranges only shrink, so buckets get finer with depth until each holds a single code. A column whose
range is spent is never drawn again below that node.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxens.core import hashing
from jaxens.core.arrays import add, barrier, iota, overwrite, running_total, take, total
from jaxens.trees.rules import Rules

SPENT = np.uint32(0xFFFF0000)
ONE = 1 << 16  # of a bucket, in fixed point


def pack_range(low: Any, high: Array, has_missing: Array) -> Array:
    """Pack a range of codes into one word. A single code can still be split from missing values."""
    packed = jnp.asarray(low).astype(jnp.uint32) << 16 | high.astype(jnp.uint32)
    return jnp.where((low < high) | (has_missing & (low == high)), packed, SPENT)


class Buckets(NamedTuple):
    """The drawn columns of some nodes, as (drawn, nodes) arrays.

    Bucket 0 holds the lowest code alone, which sets the zeros of a sparse column apart. The last
    bucket holds missing values, and those between share the range evenly.
    """

    column: Array
    range: Array
    scale: Array  # buckets per code, in fixed point

    @property
    def low(self) -> Array:
        """The lowest code of the range."""
        return (self.range >> 16).astype(jnp.int32)

    @property
    def high(self) -> Array:
        """The highest code of the range."""
        return (self.range & 0xFFFF).astype(jnp.int32)

    def bucket_of(self, code: Array) -> Array:
        """Return the bucket of a code that is not missing. One past the range goes to its end."""
        offset = jnp.maximum(jnp.minimum(code, self.high) - self.low, 0)
        return (offset * self.scale + (ONE - 1)) >> 16

    def last_code(self, bucket: Array) -> Array:
        """Return the highest code in a bucket."""
        return jnp.minimum(self.low + lax.div(bucket * ONE, self.scale), self.high)

    def first_code(self, bucket: Array) -> Array:
        """Return the lowest code in a bucket."""
        return jnp.where(bucket == 0, self.low, self.last_code(bucket - 1) + 1)


def draw_buckets(ranges: Array, seed: Array, rules: Rules) -> Buckets:
    """Draw columns for each node, from its (nodes, p) ranges that are not spent."""
    n_nodes, n_features = ranges.shape
    if rules.n_drawn == n_features:
        column, drawn = jnp.broadcast_to(iota(n_features)[:, None], ranges.T.shape), ranges.T
    else:
        column, exists = _draw_columns(ranges != SPENT, seed, rules.n_drawn)
        drawn = jnp.where(exists, take(ranges, iota(n_nodes)[None], column), SPENT)
    buckets = Buckets(column, drawn, column)
    span, steps = buckets.high - buckets.low, rules.n_buckets - 2
    # A random stretch keeps the trees of a forest from sharing one grid of thresholds.
    stretch = hashing.below(hashing.draw(~seed[None], column), jnp.maximum(span, 0) >> 3)
    scale = jnp.where(
        span > steps, lax.div(jnp.int32(steps * ONE), jnp.maximum(span + stretch, 1)), ONE
    )
    return buckets._replace(scale=scale)


def _draw_columns(usable: Array, seed: Array, n_drawn: int) -> tuple[Array, Array]:
    """Draw (drawn, nodes) distinct columns, and flag the slots that there were enough for."""
    n_nodes = len(usable)
    # With a bit for each column, a population count stands in for 32 steps of a search.
    bits = barrier(usable.astype(jnp.int32) << (iota(usable.shape[1]) & 31)[None])
    if bits.shape[1] > 32:
        bits = barrier(jnp.pad(bits, [(0, 0), (0, -bits.shape[1] % 32)])).reshape(-1, 32)
    words = barrier(total(bits, axis=1)).reshape(n_nodes, -1).T
    counted = running_total(lax.population_count(words))
    rank = _distinct_ranks(counted[-1], seed, n_drawn)
    exists = rank < counted[-1:]
    index = barrier(total(counted[:-1, None] <= rank[None], axis=0))
    word, through = barrier([take(a, index, iota(n_nodes)[None]) for a in (words, counted)])
    rank, bit = rank - through + lax.population_count(word), jnp.zeros_like(rank)
    for step in (16, 8, 4, 2, 1):
        below = lax.population_count(word & ((1 << (bit + step)) - 1))
        bit = jnp.where(below <= rank, bit + step, bit)
    return barrier(jnp.where(exists, index * 32 + bit, 0)), exists


def _distinct_ranks(count: Array, seed: Array, n_drawn: int) -> Array:
    """Draw a uniform subset of range(max(count, n_drawn)) for each node, by Floyd's algorithm."""

    def draw_one(turn: Array, ranks: Array) -> Array:
        newest = jnp.maximum(count - n_drawn, 0) + turn
        rank = hashing.below(hashing.draw(seed, turn + 2), newest + 1)  # 0 and 1 seed the children.
        rank = jnp.where((ranks == rank[None]).any(axis=0), newest, rank)
        return overwrite(ranks, turn, rank[None])

    unset = jnp.full((n_drawn, len(count)), -1, jnp.int32)
    return lax.fori_loop(jnp.int32(0), jnp.int32(n_drawn), draw_one, unset)


def store_ranges(ranges: Array, buckets: Buckets, narrowed: Array) -> Array:
    """Write the narrowed ranges of the drawn columns back into the nodes' (nodes, p) ranges."""
    # A slot that drew nothing names column 0, so it must add nothing.
    change = jnp.where(buckets.range == SPENT, 0, narrowed - buckets.range)
    return add(ranges, (iota(len(ranges))[None], buckets.column), change)
