"""Members stacked along a leading axis."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxens import execution
from jaxens.arrays import iota, window
from jaxens.learner import Model


class Ensemble(Model):
    """A model made of members.

    Attributes:
        members: One model whose arrays have a leading axis of members.
    """

    members: Any

    @property
    def n_members(self) -> int:
        """The number of members."""
        return len(jax.tree.leaves(self.members)[0])

    def member(self, index: int | Array) -> Model:
        """Return one member."""
        return jax.tree.map(lambda array: array[index], self.members)

    def compact(self) -> "Ensemble":
        """Compact the members."""
        return self.replace(members=self.members.compact())

    def caveat(self) -> str | None:
        """Pass on the members' warning."""
        return self.members.caveat()

    def list_members(self, heading: str, names: Sequence[str], notes: Sequence[str]) -> str:
        """Describe each member under a heading, with a note beside its number."""
        on_host = jax.device_get(self)
        lines = [heading]
        for index, note in enumerate(notes):
            lines.append(f"member {index}{note}:")
            lines += ["  " + line for line in on_host.member(index).describe(names).splitlines()]
        return "\n".join(lines)


class OnColumns(Model):
    """A model that was fitted on some of the columns, applied to all of them.

    Attributes:
        model: The model.
        columns: The indices of its columns.
        uses: (p,) whether each column is one of them.
    """

    model: Any
    columns: Array
    uses: Array

    def outputs(self, X: Array) -> Array:
        """Return the model's outputs on its own columns."""
        wide = self._widened()
        return self.model.outputs(X[:, self.columns]) if wide is None else wide.outputs(X)

    def labels(self, X: Array) -> Array:
        """Return the model's labels on its own columns."""
        wide = self._widened()
        return super().labels(X) if wide is None else wide.labels(X)

    def tally(self, X: Array, say: Array, hard: bool) -> Array | None:
        """Pass on the stacked models' fast sum."""
        wide = jax.vmap(OnColumns._widened)(self)
        return None if wide is None else wide.tally(X, say, hard)

    def _widened(self) -> Model | None:
        return self.model.on_columns(self.columns, len(self.uses))

    def importances(self) -> Array:
        """Return the model's importances, with zeros for the other columns."""
        own = self.model.importances()
        return jnp.zeros(self.uses.shape, own.dtype).at[self.columns].set(own)

    def describe(self, names: Sequence[str]) -> str:
        """Describe the model with the names of its own columns."""
        return self.model.describe([names[column] for column in np.asarray(self.columns)])

    def compact(self) -> "OnColumns":
        """Compact the model."""
        return self.replace(model=self.model.compact())

    def caveat(self) -> str | None:
        """Pass on the model's warning."""
        return self.model.caveat()


def ballots(member: Model, X: Array, hard: bool) -> Array:
    """Return a member's outputs or, in a hard vote, a 1 for each row's likeliest class."""
    if not hard:
        return member.outputs(X)
    shape = jax.eval_shape(member.outputs, X)
    return jax.nn.one_hot(member.labels(X), shape.shape[1], dtype=shape.dtype)


def tally(members: Any, X: Array, say: Array, hard: bool) -> Array:
    """Sum the members' ballots, each times its say, in memory that does not grow with them."""
    fast = members.tally(X, say, hard)
    if fast is not None:
        return fast
    n_members = len(say)
    block = execution.members_at_once(n_members, X.shape[0])

    def block_sum(index: Any) -> Array:
        if block == 1:
            return say[index] * ballots(jax.tree.map(lambda a: a[index], members), X, hard)
        # The last block steps back to stay in bounds, and skips the members it meets again.
        start = jnp.minimum(index * block, n_members - block)
        fresh = jnp.where(start + iota(block) >= index * block, window(say, start, block), 0)
        own = members if block == n_members else window(members, start, block)
        return (fresh[:, None, None] * jax.vmap(lambda one: ballots(one, X, hard))(own)).sum(axis=0)

    zeros = jnp.zeros_like(jax.eval_shape(block_sum, 0))
    indices = iota(-(-n_members // block))
    return lax.scan(lambda sums, index: (sums + block_sum(index), None), zeros, indices)[0]


def to_host(block: Any) -> Any:
    """Compact a finished block of members into NumPy arrays, releasing its reserved space."""
    block = jax.block_until_ready(block)  # Unlike np.asarray, this lets Ctrl-C through.
    return jax.tree.map(np.array, jax.tree.map(np.asarray, block).compact())


def join(blocks: Sequence[Any], n_members: int) -> Any:
    """Stack compacted blocks, padding with zeros where they were cut to different sizes."""

    def concatenate(*arrays: np.ndarray) -> Array:
        shape = [max(sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]
        joined = np.zeros((len(arrays), *shape), arrays[0].dtype)
        for slot, array in zip(joined, arrays, strict=True):
            slot[tuple(map(slice, array.shape))] = array
        return jax.device_put(joined.reshape((len(arrays) * shape[0], *shape[1:]))[:n_members])

    return jax.tree.map(concatenate, *blocks)
