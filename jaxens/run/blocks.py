"""Cutting work into blocks, and padding it to sizes that share compiled programs."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxens.core.arrays import is_traced
from jaxens.run import tuning

ALIGNMENT = 64


def size_class(size: int) -> int:
    """Round up to one of eight sizes between consecutive powers of two."""
    grain = max(1, (1 << (size - 1).bit_length()) // 16)
    return -(-size // grain) * grain


def resize(array: Any, shape: tuple[int, ...], fill: int = 0) -> Any:
    """Cut or fill the end of each axis: on the host unless traced, so that nothing compiles."""
    if array.shape == shape:
        return array
    if is_traced(array):
        ends = [(0, wanted - size, 0) for size, wanted in zip(array.shape, shape, strict=True)]
        return lax.pad(array, jnp.array(fill, array.dtype), ends)
    n_bytes, kept = math.prod(shape) * array.dtype.itemsize, tuple(map(slice, shape))
    # JAX adopts an aligned buffer where it would copy any other.
    raw = np.empty(n_bytes + ALIGNMENT, np.uint8)
    resized = raw[-raw.ctypes.data % ALIGNMENT :][:n_bytes].view(array.dtype).reshape(shape)
    resized[tuple(map(slice, array.shape))] = np.asarray(array)[kept]
    for axis, size in enumerate(array.shape):
        resized.swapaxes(0, axis)[size:] = fill
    return resized


def pad_rows(array: Any, n_rows: int) -> Any:
    return resize(array, (n_rows, *array.shape[1:]))


def one_at_a_time(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make `vmap` of a function a loop on a CPU, and leave it a batch on an accelerator."""
    return jax.custom_batching.sequential_vmap(function) if tuning.on_cpu() else function


def map_blocks(function: Callable[[Any], Any], items: Any, block: int) -> Any:
    """Apply a function to blocks of the leading axis, in a compiled loop, and join the results."""
    count = len(jax.tree.leaves(items)[0])
    if count <= block:
        return function(items)
    n_blocks = -(-count // block)
    block = -(-count // n_blocks)

    def in_blocks(array: Array) -> Array:
        repeats = jnp.broadcast_to(array[-1:], (n_blocks * block - count, *array.shape[1:]))
        return jnp.concatenate([array, repeats]).reshape(n_blocks, block, *array.shape[1:])

    results = lax.map(function, jax.tree.map(in_blocks, items))
    return jax.tree.map(lambda a: a.reshape(n_blocks * block, *a.shape[2:])[:count], results)


def block_size(n_members: int, member_bytes: int, n_workers: int = 1) -> int:
    """Choose how many members to fit together, given the working memory of one."""
    most = min(tuning.sizes().block_bytes // member_bytes, tuning.sizes().block_members)
    return part_size(n_members, most, n_workers)


def members_at_once(n_members: int, n_rows: Any) -> int:
    """Choose how many members to apply together to a number of rows, which may be symbolic."""
    if not isinstance(n_rows, int):
        return 1
    most = 1 if n_rows > tuning.sizes().few_rows else tuning.sizes().walkers // max(n_rows, 1)
    return part_size(n_members, most)


def part_size(count: int, most: int, n_workers: int = 1) -> int:
    """Cut some work into parts of at most `most`, so that workers end together."""
    return -(-count // (n_workers * -(-count // (n_workers * max(1, most)))))
