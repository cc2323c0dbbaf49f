"""Columns of level codes, which stand for one-hot columns that are never built."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxens.core.protocol import Task
from jaxens.core.records import Record, static


class OneHot(Record):
    """A table of zeros and ones, held as the places of its ones.

    Attributes:
        places: (c, n) a column index for each row and coded column, or `width` for none.
        width: The number of columns.
    """

    places: Array
    width: int = static()

    def per_row(self, theta: Array) -> Array:
        """Multiply (k, width) coefficients by the transposed table."""
        padded = jnp.pad(theta.T, ((0, 1), (0, 0)))
        zeros = jnp.zeros((self.places.shape[1], len(theta)), theta.dtype)
        return lax.scan(lambda sums, at: (sums + padded[at], None), zeros, self.places)[0].T

    def per_column(self, values: Array) -> Array:
        """Multiply (k, n) values by the table."""
        by_row, zeros = values.T, jnp.zeros((self.width + 1, len(values)), values.dtype)
        sums, _ = lax.scan(lambda sums, at: (sums.at[at].add(by_row), None), zeros, self.places)
        return sums[:-1].T

    def take(self, rows: Array | slice) -> "OneHot":
        """Pick rows."""
        return self.replace(places=self.places[:, rows])

    def last_columns(self, count: int) -> Array:
        """Build the last few columns, as (n, count) booleans."""
        columns = jnp.arange(self.width - count, self.width, dtype=jnp.int32)
        return (self.places[:, :, None] == columns[None, None]).any(axis=0)


class Split(NamedTuple):
    """A table as its columns of numbers and its one-hot columns.

    Attributes:
        numbers: The indices of the columns of numbers.
        one_hot: The one-hot columns, from the rarest level to the commonest.
        order: Where each column of the expanded table is, among the one-hot ones and the numbers.
    """

    numbers: np.ndarray
    one_hot: OneHot
    order: Array


def split(X: Array, weights: Array, n_levels: tuple[int, ...], task: Task) -> Split:
    """Separate the columns of codes, which are those with any levels, from the others."""
    if len(n_levels) != X.shape[1]:
        raise ValueError(f"n_levels has {len(n_levels)} entries, but X has {X.shape[1]} columns")
    counts = np.array(n_levels, np.int32)
    sizes = counts[counts > 0, None]
    codes, width = X.T[counts > 0].astype(jnp.int32), int(sizes.sum())
    starts = np.cumsum(sizes, axis=0, dtype=np.int32) - sizes
    given = OneHot(jnp.where((codes >= 0) & (codes < sizes), starts + codes, width), width)
    totals = task.total(given.per_column((weights > 0)[None].astype(jnp.int32))[0])
    rank = jnp.argsort(jnp.argsort(totals)).astype(jnp.int32)
    is_level = np.repeat(counts > 0, np.maximum(counts, 1))
    order = jnp.asarray(width + np.cumsum(~is_level) - 1, jnp.int32).at[is_level].set(rank)
    ranked = OneHot(jnp.pad(rank, (0, 1), constant_values=width)[given.places], width)
    return Split(np.flatnonzero(counts == 0), ranked, order)
