"""Hashes by which a bagged model knows its training rows. They are part of the file format."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxens.core import hashing
from jaxens.core.arrays import iota
from jaxens.core.protocol import Task

X, Y = 0, 1  # the words of a fingerprint


@jax.jit
def hash_rows(table: Array) -> Array:
    """Return a uint32 for each row of floats, the same for every NaN and for both zeros."""
    table = lax.stop_gradient(table)
    # Devices differ in whether they keep numbers below `tiny`.
    plain = jnp.where(jnp.abs(table) >= jnp.finfo(table.dtype).tiny, table, 0)
    words = lax.bitcast_convert_type(plain, jnp.uint32).reshape(*table.shape, -1)
    words = jnp.where(jnp.isnan(table)[..., None], jnp.uint32(1), words).reshape(len(table), -1)
    salts = hashing.draw(jnp.uint32(0), iota(words.shape[1]))
    return hashing.scramble(words + salts[None]).sum(axis=1, dtype=jnp.uint32)


def hash_targets(y: Array) -> Array:
    """Hash labels or targets, the same whatever their type."""
    return hash_rows(y.astype(jnp.float32)[:, None])


def combine(row_hashes: Array, live: Array, task: Task) -> Array:
    """Return one uint32 for the live rows and their places."""
    places = task.total_before(jnp.int32(len(live))) + iota(len(live))
    return task.total(hashing.draw(row_hashes, places).sum(where=live, dtype=jnp.uint32))


def of_table(row_hashes: Array, y: Array, live: Array, task: Task) -> Array:
    """Return the fingerprint of a fit."""
    return jnp.stack([combine(h, live, task) for h in (row_hashes, hash_targets(y))])
