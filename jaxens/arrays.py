"""Indexing and prefix sums, in the forms that XLA runs fastest."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
WORD = 32

# Keeps XLA from fusing across it: a gather inside a fusion stops the whole loop from vectorising.
settle = lax.optimization_barrier


def take(array: Array, *indices: Any) -> Array:
    """Gather at indices that are known to be in bounds."""
    return array.at[indices].get(**UNCHECKED)


def put(array: Array, indices: Any, values: Any) -> Array:
    """Scatter to indices that are known to be in bounds."""
    return array.at[indices].set(values, **UNCHECKED)


def add(array: Array, indices: Any, values: Any) -> Array:
    """Scatter-add to indices that are known to be in bounds."""
    return array.at[indices].add(values, **UNCHECKED)


def window(arrays: Any, start: Any, size: int, axis: int = 0) -> Any:
    """Slice every array of a pytree."""
    return jax.tree.map(
        lambda a: lax.dynamic_slice_in_dim(a, start, size, axis, allow_negative_indices=False),
        arrays,
    )


def overwrite(arrays: Any, start: Any, updates: Any, axis: int = 0) -> Any:
    """Replace a slice of every array of a pytree."""
    return jax.tree.map(
        lambda a, u: lax.dynamic_update_slice_in_dim(
            a, u.astype(a.dtype), start, axis, allow_negative_indices=False
        ),
        arrays,
        updates,
    )


def iota(size: int) -> Array:
    """Return 0 to size - 1 as int32, whether or not x64 is on."""
    return jnp.arange(size, dtype=jnp.int32)


def total(array: Array, axis: int | None = None) -> Array:
    """Sum flags or counts as int32, whether or not x64 is on."""
    return jnp.sum(array, axis=axis, dtype=jnp.int32)


def running_total(values: Array) -> Array:
    """Return the inclusive prefix sums of integers along the leading axis."""
    size, rest = len(values), values.shape[1:]
    if size <= 32 and values.size >= 16 * size:
        # Adding whole slabs in turn is ten times as fast as jnp.cumsum.
        return lax.scan(lambda sum_, slab: (sum_ + slab,) * 2, jnp.zeros_like(values[0]), values)[1]
    if size <= 32 or values.size <= 512:
        earlier = jnp.expand_dims(iota(size)[:, None] <= iota(size), range(2, 2 + len(rest)))
        return jnp.where(earlier, values[:, None], 0).sum(axis=0, dtype=values.dtype)
    groups = jnp.pad(values, [(0, -size % 16)] + [(0, 0)] * len(rest)).reshape(-1, 16, *rest)
    within = running_total(groups.swapaxes(0, 1)).swapaxes(0, 1)
    before = running_total(within[:, -1]) - within[:, -1]
    return (within + before[:, None]).reshape(-1, *rest)[:size]


def running_count(flags: Array) -> Array:
    """Return how many of a vector's flags are set up to and including each position."""
    if len(flags) <= 128:
        return running_total(flags.astype(jnp.int32))
    # Packing the flags into words lets one population count stand in for 32 additions.
    bit = jnp.arange(WORD, dtype=jnp.uint32)[None]
    grouped = jnp.pad(flags, (0, -len(flags) % WORD)).reshape(-1, WORD)
    words = settle(jnp.sum(grouped.astype(jnp.uint32) << bit, axis=1, dtype=jnp.uint32))
    counts = lax.population_count(words).astype(jnp.int32)
    before = settle(running_total(counts) - counts)
    within = lax.population_count(words[:, None] << (WORD - 1 - bit)).astype(jnp.int32)
    return (before[:, None] + within).ravel()[: len(flags)]


def set_positions(flags: Array, counted: Array) -> Array:
    """List the positions of the set flags, then zeros, given their `running_count`."""
    size = len(flags)
    places = jnp.where(flags, counted - 1, size)
    return put(jnp.zeros(size + 1, jnp.int32), places, iota(size))[:size]


def count_below(table: Array, values: Array) -> Array:
    """Count the entries of a sorted table that lie below each value, up to len(table) - 1."""
    last = len(table) - 1

    def halve(count: Array, step: Array) -> tuple[Array, None]:
        ahead = jnp.minimum(count + step, last)
        return jnp.where(take(table, ahead - 1) < values, ahead, count), None

    steps = 1 << iota(last.bit_length())[::-1]
    return lax.scan(halve, jnp.zeros(values.shape, jnp.int32), steps)[0]
