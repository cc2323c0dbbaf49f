"""Combining the votes of stacked members, in memory that does not grow with their number."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxens.core.arrays import iota, window
from jaxens.core.exact import RunningMean
from jaxens.core.protocol import Model
from jaxens.core.targets import as_votes
from jaxens.run import blocks


def votes_of(member: Model, X: Array, hard: bool) -> Array:
    """Return a member's outputs or, in a hard vote, a 1 for each row's likeliest class."""
    if not hard:
        return member.outputs(X)
    shape = jax.eval_shape(member.outputs, X)
    return as_votes(member.labels(X), shape.shape[1], shape.dtype)


def weighted_sum(members: Any, X: Array, weights: Array, hard: bool) -> Array:
    """Sum the members' votes, each times its weight."""
    fast = members.tally(X, weights, hard)
    if fast is not None:
        return fast

    def add(sums: Array, votes: Array, weights: Array) -> Array:
        weights = weights.astype(votes.dtype)[:, None, None]
        # A member of weight 0 may hold anything, NaN included.
        return sums + (weights * jnp.where(weights == 0, 0, votes)).sum(axis=0)

    return _fold(add, _zero_outputs(members, X), members, X, weights, hard)


def centred_mean(members: Any, X: Array, n_members: int) -> Array:
    """Return the mean of the members' real values, to which an offset costs no accuracy."""
    fast = members.average(X)
    if fast is not None:
        return fast

    def add(mean: RunningMean, values: Array, fresh: Array) -> RunningMean:
        return mean.add(values, fresh[:, None, None])

    start = RunningMean.empty(_zero_outputs(members, X))
    return _fold(add, start, members, X, jnp.ones(n_members, bool), hard=False).value


def _zero_outputs(members: Any, X: Array) -> Array:
    return jnp.zeros_like(jax.eval_shape(lambda: jax.tree.map(lambda a: a[0], members).outputs(X)))


def _fold(
    add: Callable[[Any, Array, Array], Any],
    start: Any,
    members: Any,
    X: Array,
    weights: Array,
    hard: bool,
) -> Any:
    """Call `add(state, votes, weights)` on one block of members after another."""
    n_members = len(weights)
    block = blocks.members_at_once(n_members, X.shape[0])

    def add_block(state: Any, index: Array) -> tuple[Any, None]:
        if block == 1:
            votes = votes_of(jax.tree.map(lambda a: a[index], members), X, hard)
            return add(state, votes[None], weights[index][None]), None
        # The last block steps back to stay in bounds, and skips the members it meets again.
        first = jnp.minimum(index * block, n_members - block)
        fresh = first + iota(block) >= index * block
        own = members if block == n_members else window(members, first, block)
        votes = jax.vmap(lambda one: votes_of(one, X, hard))(own)
        return add(state, votes, window(weights, first, block) * fresh.astype(weights.dtype)), None

    return lax.scan(add_block, start, iota(-(-n_members // block)))[0]
