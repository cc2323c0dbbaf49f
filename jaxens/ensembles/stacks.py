"""Members stacked along a leading axis."""

from collections.abc import Callable, Sequence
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
        return self.model.outputs(X[:, self.columns])

    def labels(self, X: Array) -> Array:
        """Return the model's labels on its own columns."""
        return self.model.labels(X[:, self.columns])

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


def sum_over_members(term: Callable[[Any], Any], members: Any, n_rows: Any) -> Any:
    """Add up `term(member)`, a block of members at a time so that memory does not grow with them."""
    n_members = len(jax.tree.leaves(members)[0])
    block = execution.members_at_once(n_members, n_rows)
    n_blocks = -(-n_members // block)

    def block_sum(index: Any) -> Any:
        # The last block steps back to stay in bounds, and skips the members it meets again.
        start = jnp.minimum(index * block, n_members - block)
        fresh = start + iota(block) >= index * block
        terms = jax.vmap(term)(window(members, start, block))
        return jax.tree.map(
            lambda t: jnp.where(jnp.expand_dims(fresh, range(1, t.ndim)), t, 0).sum(
                0, dtype=t.dtype
            ),
            terms,
        )

    def accumulate(sums: Any, index: Array) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, sums, block_sum(index)), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(block_sum, 0))
    return lax.scan(accumulate, zeros, iota(n_blocks))[0]


def mean_over_members(term: Callable[[Any], Array], members: Any, n_rows: Any) -> Array:
    """Average `term(member)`."""
    return sum_over_members(term, members, n_rows) / len(jax.tree.leaves(members)[0])


def to_host(block: Any) -> Any:
    """Compact a finished block of members into NumPy arrays, releasing its reserved space."""
    return jax.tree.map(np.array, jax.tree.map(np.asarray, block).compact())


def join(blocks: Sequence[Any], n_members: int) -> Any:
    """Stack compacted blocks, padding with zeros where they were cut to different sizes."""

    def concatenate(*arrays: np.ndarray) -> Array:
        shape = np.max([array.shape for array in arrays], axis=0)
        joined = np.zeros((len(arrays), *shape), arrays[0].dtype)
        for slot, array in zip(joined, arrays, strict=True):
            slot[tuple(map(slice, array.shape))] = array
        return jax.device_put(joined.reshape(len(arrays) * shape[0], *shape[1:])[:n_members])

    return jax.tree.map(concatenate, *blocks)
