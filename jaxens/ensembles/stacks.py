"""Members stacked along a leading axis."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxens.core.arrays import iota, through_key_data, window
from jaxens.core.exact import RunningMean
from jaxens.core.protocol import Model, as_votes
from jaxens.run import blocks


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

    def average(self, X: Array) -> Array | None:
        """Pass on the stacked models' fast mean."""
        wide = jax.vmap(OnColumns._widened)(self)
        return None if wide is None else wide.average(X)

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
    return as_votes(member.labels(X), shape.shape[1], shape.dtype)


def tally(members: Any, X: Array, say: Array, hard: bool) -> Array:
    """Sum the members' ballots, each times its say, in memory that does not grow with them."""
    fast = members.tally(X, say, hard)
    if fast is not None:
        return fast

    def add(sums: Array, votes: Array, say: Array) -> Array:
        say = say.astype(votes.dtype)[:, None, None]
        # A member with no say may hold anything, NaN included.
        return sums + (say * jnp.where(say == 0, 0, votes)).sum(axis=0)

    return _fold(add, _zero_outputs(members, X), members, X, say, hard)


def average(members: Any, X: Array, n_members: int) -> Array:
    """Return the mean of the members' real values, to which an offset costs no accuracy."""
    fast = members.average(X)
    if fast is not None:
        return fast

    def add(mean: RunningMean, values: Array, fresh: Array) -> RunningMean:
        return mean.add(values, fresh[:, None, None])

    start = RunningMean.empty(_zero_outputs(members, X))
    return _fold(add, start, members, X, jnp.ones(n_members, bool), hard=False).value


def outputs_shape(members: Any, X: Array) -> jax.ShapeDtypeStruct:
    """Return the shape and type of one member's outputs."""
    return jax.eval_shape(lambda: jax.tree.map(lambda a: a[0], members).outputs(X))


def _zero_outputs(members: Any, X: Array) -> Array:
    return jnp.zeros_like(outputs_shape(members, X))


def _fold(
    add: Callable[[Any, Array, Array], Any],
    start: Any,
    members: Any,
    X: Array,
    say: Array,
    hard: bool,
) -> Any:
    """Call `add(state, ballots, say)` on one block of members after another."""
    n_members = len(say)
    block = blocks.members_at_once(n_members, X.shape[0])

    def add_block(state: Any, index: Array) -> tuple[Any, None]:
        if block == 1:
            votes = ballots(jax.tree.map(lambda a: a[index], members), X, hard)
            return add(state, votes[None], say[index][None]), None
        # The last block steps back to stay in bounds, and skips the members it meets again.
        first = jnp.minimum(index * block, n_members - block)
        fresh = first + iota(block) >= index * block
        own = members if block == n_members else window(members, first, block)
        votes = jax.vmap(lambda one: ballots(one, X, hard))(own)
        return add(state, votes, window(say, first, block) * fresh.astype(say.dtype)), None

    return lax.scan(add_block, start, iota(-(-n_members // block)))[0]


def recorded_fault(model: Any) -> Any:
    """Return a fault that a model or any of its members has recorded, or None if none could."""
    inner = None
    if isinstance(model, Ensemble | OnColumns):
        inner = recorded_fault(model.members if isinstance(model, Ensemble) else model.model)
    if model.status is None:
        return inner
    return model.status.max() if inner is None else jnp.maximum(model.status.max(), inner)


def to_host(block: Any) -> Any:
    """Compact a finished block of members into NumPy arrays, releasing its reserved space."""
    block = jax.block_until_ready(block)  # Unlike np.asarray, this lets Ctrl-C through.
    view, copy = through_key_data(np.asarray), through_key_data(np.array)
    return jax.tree.map(copy, jax.tree.map(view, block).compact())


def join(blocks: Sequence[Any], n_members: int) -> Any:
    """Stack compacted blocks, padding with zeros where they were cut to different sizes."""

    def concatenate(*arrays: np.ndarray) -> Array:
        shape = [max(sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]
        joined = np.zeros((len(arrays), *shape), arrays[0].dtype)
        for slot, array in zip(joined, arrays, strict=True):
            slot[tuple(map(slice, array.shape))] = array
        return jax.device_put(joined.reshape((len(arrays) * shape[0], *shape[1:]))[:n_members])

    return jax.tree.map(through_key_data(concatenate), *blocks)
