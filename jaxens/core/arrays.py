"""Kinds of arrays; and indexing, products and prefix sums in the forms that XLA runs fastest."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}

# Keeps XLA from fusing across it: a gather inside a fusion stops the whole loop from vectorising.
barrier = lax.optimization_barrier


def is_traced(values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def if_known(values: Any) -> Any:
    """Return a pytree's values in NumPy, or None if a trace hides them."""
    return None if is_traced(values) else jax.device_get(values)


def is_key(array: Any) -> bool:
    return isinstance(array, Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def through_key_data(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function that moves or joins NumPy arrays take random keys too."""

    def moved(*arrays: Any) -> Any:
        if not is_key(arrays[0]):
            return function(*arrays)
        words = function(*map(jax.random.key_data, arrays))
        return jax.random.wrap_key_data(words, impl=jax.random.key_impl(arrays[0]))

    return moved


def _flatten(array: Array, indices: tuple[Any, ...]) -> tuple[Array, Array, tuple[int, ...]]:
    """Merge the indexed axes and flatten the indices, the form that XLA runs fastest."""
    flat, *others = jnp.broadcast_arrays(*indices)
    for size, index in zip(array.shape[1:], others, strict=False):
        flat = flat * size + index
    rest = array.shape[len(indices) :]
    merged = array.reshape(math.prod(array.shape[: len(indices)]), *rest)
    return merged, _barrier_if_large(_barrier_if_large(flat).ravel()), flat.shape + rest


def _barrier_if_large(array: Array) -> Array:
    """Keep a large array out of fusions. For a small one, that would cost more than it saves."""
    return barrier(array) if isinstance(array.size, int) and array.size >= 512 else array


def take(array: Array, *indices: Any) -> Array:
    """Gather along leading axes, at indices that are known to be in bounds."""
    if isinstance(array.size, int) and array.size >= 2**31:
        return array.at[indices].get(**UNCHECKED)
    merged, index, shape = _flatten(array, indices)
    return _barrier_if_large(_barrier_if_large(merged.at[index].get(**UNCHECKED)).reshape(shape))


def _scatter(operation: str, array: Array, indices: Any, values: Any, **options: Any) -> Array:
    merged, index, shape = _flatten(array, indices if isinstance(indices, tuple) else (indices,))
    values = _barrier_if_large(jnp.broadcast_to(values, shape).astype(array.dtype))
    values = _barrier_if_large(values.reshape(index.shape + merged.shape[1:]))
    return getattr(merged.at[index], operation)(values, **UNCHECKED | options).reshape(array.shape)


put = functools.partial(_scatter, "set")
add = functools.partial(_scatter, "add")
raise_to = functools.partial(_scatter, "max")


def window(arrays: Any, start: Any, size: int, axis: int = 0) -> Any:
    """Slice every array of a pytree."""
    cut = functools.partial(lax.dynamic_slice_in_dim, axis=axis, allow_negative_indices=False)
    return jax.tree.map(lambda array: cut(array, start, size), arrays)


def overwrite(arrays: Any, start: Any, updates: Any, axis: int = 0) -> Any:
    """Replace a slice of every array of a pytree."""
    paste = functools.partial(lax.dynamic_update_slice_in_dim, allow_negative_indices=False)
    return jax.tree.map(lambda a, new: paste(a, new.astype(a.dtype), start, axis), arrays, updates)


def matmul(left: Array, right: Array) -> Array:
    """Multiply matrices in full precision. By default a GPU keeps ten bits of a float32."""
    # A CPU keeps them all, and asking it to picks slower kernels.
    cpu, other = (functools.partial(jnp.matmul, precision=p) for p in ("default", "highest"))
    return lax.platform_dependent(left, right, cpu=cpu, default=other)


def iota(size: int) -> Array:
    """Return 0 to size - 1 as int32, whether or not x64 is on."""
    return jnp.arange(size, dtype=jnp.int32)


def total(array: Array, axis: int | None = None) -> Array:
    """Sum flags or counts as int32, whether or not x64 is on."""
    return jnp.sum(array, axis=axis, dtype=jnp.int32)


def running_total(values: Array) -> Array:
    """Return the inclusive prefix sums of flags or integers along the leading axis, as int32."""

    def in_turn(values: Array) -> Array:
        zero = jnp.zeros(values.shape[1:], jnp.int32)
        return lax.scan(lambda sum_, value: (sum_ + value,) * 2, zero, values)[1]

    # On a CPU, adding one entry or slab after another is five times as fast as the parallel form.
    return lax.platform_dependent(values.astype(jnp.int32), cpu=in_turn, default=lax.cumsum)


def set_positions(flags: Array, counted: Array) -> Array:
    """List the positions of the set flags, then zeros, given their `running_total`."""
    size = len(flags)
    places = jnp.where(flags, counted - 1, size)
    return put(jnp.zeros(size + 1, jnp.int32), places, iota(size))[:size]


def search_tree(table: Array) -> Array:
    """Lay a sorted table out as a binary heap, whose top levels then share a few cache lines."""
    height = max(1, (len(table) - 1).bit_length())
    node = jnp.maximum(iota(1 << height), 1)
    rank = ((2 * node + 1) << (height + lax.clz(node) - 32)) - (1 << height) - 1
    return take(table, jnp.minimum(rank, len(table) - 1))


def count_below(tree: Array, values: Array) -> Array:
    """Count the entries of a `search_tree` below each value, which must not exceed the largest."""

    def descend(_: Array, node: Array) -> Array:
        return 2 * node + (tree.at[node].get(**UNCHECKED) < values.ravel()).astype(jnp.int32)

    height = jnp.int32((len(tree) - 1).bit_length())
    node = lax.fori_loop(jnp.int32(0), height, descend, jnp.ones(values.size, jnp.int32))
    return node.reshape(values.shape) - len(tree)
