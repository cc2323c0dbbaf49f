"""Bringing columns of any unit and offset to where float32 can work with them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxens.learner import Task

MEDIAN_ROWS = 15
# Only a row of weight 0 can reach this. Bounded, it cannot make 0 times infinity.
FARTHEST = 2.0**20


class Columns(NamedTuple):
    """A table X, held as `values = X * unit - centre`.

    Attributes:
        values: (n, p) numbers, between -2 and 2 in rows of positive weight.
        unit: (p,) powers of two, so that scaling rounds nothing.
        centre: (p,) typical values of the scaled columns.
    """

    values: Array
    unit: Array
    centre: Array


class LiveRows(NamedTuple):
    """The rows of positive weight, numbered across all devices.

    Attributes:
        running: (n,) how many of them there are up to and including each of this device's rows.
        before: How many are on earlier devices.
        size: How many there are in all.
    """

    running: Array
    before: Array
    size: Array

    def find(self, ranks: Array) -> tuple[Array, Array]:
        """Return the indices of the rows with these numbers, and which this device holds."""
        held = (ranks >= self.before) & (ranks < self.running[-1])
        return jnp.where(held, jnp.searchsorted(self.running, ranks, side="right"), 0), held


def live_rows(weights: Array, task: Task) -> LiveRows:
    """Number the rows of positive weight, so that a choice among them ignores the others."""
    running = jnp.cumsum(weights > 0, dtype=jnp.int32)
    before = task.total_before(running[-1])
    return LiveRows(before + running, before, task.total(running[-1]))


@jax.jit
def rescale(X: Array, weights: Array, task: Task) -> Columns:
    """Scale and centre each column. The optimum depends on neither, so they carry no gradient."""
    fixed = lax.stop_gradient(X)
    largest = task.largest(jnp.max(jnp.where(weights[:, None] > 0, jnp.abs(fixed), 0), axis=0))
    limit = jnp.finfo(X.dtype).maxexp - 2
    unit = jnp.ldexp(jnp.ones_like(largest), jnp.clip(-jnp.frexp(largest)[1], -limit, limit))
    centre = _rough_median(fixed, weights, task) * unit
    values = jnp.clip(X * unit[None] - centre[None], -FARTHEST, FARTHEST)
    return Columns(values, unit, centre)


def _rough_median(X: Array, weights: Array, task: Task) -> Array:
    """Take the median of a few rows. Unlike a mean, it ignores outliers and zeroes a constant."""
    live = live_rows(weights, task)
    places = (jnp.arange(MEDIAN_ROWS, dtype=jnp.float32) + 0.5) / MEDIAN_ROWS
    rows, held = live.find((places * live.size).astype(jnp.int32))
    return jnp.sort(task.total(jnp.where(held[:, None], X[rows], 0)), axis=0)[MEDIAN_ROWS // 2]
