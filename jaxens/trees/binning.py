"""Turning each column's values into small integer codes that keep their order."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxens.core.arrays import (
    count_below,
    iota,
    put,
    running_total,
    search_tree,
    set_positions,
    take,
    window,
)
from jaxens.core.protocol import Task
from jaxens.run import blocks, threads
from jaxens.trees.floats import from_ordered_bits, ordered_bits

SMALLEST_SORT = 2048
COLUMNS_PER_CACHE_LINE = 16


class Column(NamedTuple):
    """One binned column, or all of them along a leading axis."""

    codes: Array  # (n,) how many edges lie below each value; the type's largest value if missing
    edges: Array  # midpoints between neighbouring distinct values, then infinity
    n_values: Array
    has_missing: Array


def missing_code(codes: Any) -> int:
    """Return the code that stands for NaN."""
    return int(jnp.iinfo(codes.dtype).max)


def midpoint(low: Array, high: Array) -> Array:
    """Return t with low <= t < high, or low if they are equal: halfway wherever floats allow."""
    largest = jnp.finfo(low.dtype).max
    middle = jnp.maximum(low, -largest) / 2 + jnp.minimum(high, largest) / 2
    return jnp.where((low <= middle) & (middle < high), middle, low)


def bin_columns(X: Array, weights: Array, code_type: Any, task: Task) -> Sequence[Column]:
    """Bin X from its rows of positive weight, in groups of columns that `join_groups` unites.

    A column with no more distinct values than the code type can count keeps them all apart,
    however rare. Any other keeps evenly spaced quantiles of a sample.
    """
    n_columns = X.shape[1]
    most = max(COLUMNS_PER_CACHE_LINE, n_columns // 32)
    width = blocks.part_size(n_columns, most, threads.thread_count())
    starts = [min(start, n_columns - width) for start in range(0, n_columns, width)]
    bin_group = functools.partial(
        _bin_group, X, weights, width=width, code_type=code_type, task=task
    )
    return threads.map_parts(bin_group, starts, (X, weights))


def join_groups(groups: Sequence[Column], n_columns: int) -> Column:
    """Unite groups of columns, of which the last steps back to be as wide as the others."""

    def join(*parts: Array) -> Array:
        overlap = sum(map(len, parts)) - n_columns
        return jnp.concatenate([*parts[:-1], parts[-1][overlap:]])

    return jax.tree.map(join, *groups)


@functools.partial(jax.jit, static_argnames=("width", "code_type"))
def _bin_group(
    X: Array, weights: Array, start: Array, width: int, code_type: Any, task: Task
) -> Column:
    columns = window(lax.stop_gradient(X), start, width, axis=1).T
    return lax.map(lambda values: _bin_column(values, weights > 0, code_type, task), columns)


def _bin_column(values: Array, live: Array, code_type: Any, task: Task) -> Column:
    missing = jnp.isnan(values)
    present = live & ~missing
    keys = ordered_bits(values)
    unused = jnp.iinfo(keys.dtype).max
    n_rows = len(values) * task.n_shards
    capacity = min(jnp.iinfo(code_type).max, n_rows)
    n_sampled = min(max(capacity, SMALLEST_SORT - capacity), n_rows)

    def encode(candidates: Array) -> tuple[Column, Array]:
        distinct, n_values = _distinct(candidates, capacity)
        points = from_ordered_bits(distinct, values.dtype)
        edges = midpoint(points, jnp.roll(points, -1))
        edges = jnp.where(iota(capacity) < n_values - 1, edges, jnp.inf)
        has_missing = task.total(jnp.any(live & missing).astype(jnp.int32)) > 0
        return Column(
            count_below(search_tree(edges), values), edges, n_values, has_missing
        ), distinct

    def learn_more(state: Any) -> Any:
        _, known, unseen, _ = state
        column, known = encode(jnp.append(known, _sample(keys, unseen, n_sampled, task)))
        unseen = present & (take(known, column.codes) != keys)
        more = task.total(jnp.any(unseen).astype(jnp.int32)) > 0
        return column, known, unseen, more & (column.n_values < capacity)

    if capacity == len(values) and task.row_axis is None:
        column, _ = encode(jnp.where(present, keys, unused))
    else:
        edges = jnp.zeros(capacity, values.dtype)
        empty = Column(jnp.zeros(len(values), jnp.int32), edges, jnp.int32(0), jnp.bool(False))
        start = (empty, jnp.full(capacity, unused, keys.dtype), present, jnp.bool(True))
        column = lax.while_loop(lambda state: state[-1], learn_more, start)[0]
    codes = jnp.where(missing, jnp.iinfo(code_type).max, column.codes)
    return column._replace(codes=codes.astype(code_type))


def _sample(keys: Array, eligible: Array, size: int, task: Task) -> Array:
    """Take up to `size` eligible keys, at evenly spaced ranks among them across all devices."""
    counted = running_total(eligible)
    ranks = _spread(size, task.total(counted[-1])) - task.total_before(counted[-1])
    rows = take(set_positions(eligible, counted), jnp.clip(ranks, 0, len(keys) - 1))
    here = (ranks >= 0) & (ranks < counted[-1])
    return task.smallest(jnp.where(here, take(keys, rows), jnp.iinfo(keys.dtype).max))


def _spread(size: int, count: Array) -> Array:
    """Return 0 to size - 1 if that covers `count` ranks, else ranks spaced evenly over all."""
    steps = jnp.uint32(max(size - 1, 1))
    position = jnp.arange(size, dtype=jnp.uint32)
    whole, rest = jnp.divmod(jnp.maximum(count, size).astype(jnp.uint32) - 1, steps)
    return (position * whole + position * rest // steps).astype(jnp.int32)


def _distinct(keys: Array, capacity: int) -> tuple[Array, Array]:
    """Return the sorted distinct keys, thinned to a capacity, and how many there are."""
    unused = jnp.iinfo(keys.dtype).max
    keys = lax.sort(keys, is_stable=False)
    counted = running_total((keys != jnp.append(unused, keys[:-1])) & (keys != unused))
    places = jnp.where(keys == unused, len(keys), counted - 1)
    distinct = put(jnp.full(len(keys) + 1, unused, keys.dtype), places, keys)
    return take(distinct, _spread(capacity, counted[-1])), jnp.minimum(counted[-1], capacity)
