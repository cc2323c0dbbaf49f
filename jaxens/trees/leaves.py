"""The values of leaves."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxens.core.arrays import raise_to, take, total
from jaxens.core.exact import segment_sums
from jaxens.core.precision import standard_promotion
from jaxens.core.protocol import Task
from jaxens.trees.floats import from_ordered_bits, ordered_bits, unit_interval
from jaxens.trees.model import TreeModel


def class_shares(weights: Array, dtype: jnp.dtype) -> Array:
    """Turn (values, K) class weights into probabilities, with the K rows of pure leaves first."""
    weights = weights.astype(dtype)
    sums = weights.sum(axis=1, keepdims=True)
    pure = jnp.eye(len(weights), weights.shape[1], dtype=dtype)
    return jnp.where(pure.any(axis=1, keepdims=True), pure, weights / jnp.where(sums > 0, sums, 1))


def units_suffice(class_weights: Array, units: Array, task: Task) -> Array:
    """Tell whether rounding the weights to units moved no leaf's probabilities by over 1e-3."""
    sums = total(class_weights, axis=1)
    lightest = jnp.where(sums > 0, sums, jnp.iinfo(jnp.int32).max).min()
    # Each row is off by less than a unit, except that equal weights are exact.
    return (task.largest(units.max()) == 1) | (lightest >> 10 >= task.total(total(units > 0)))


def weighted_class_shares(
    leaf: Array, y: Array, weights: Array, n_values: int, task: Task
) -> Array:
    """Return probabilities from real weights, however small one leaf's are beside another's."""
    n_classes = task.n_outputs
    shares = _relative(weights, leaf, n_values, task)
    sums = segment_sums(shares, leaf * n_classes + y, n_values * n_classes, task)
    return class_shares(sums.reshape(n_values, n_classes), weights.dtype)


def weighted_means(leaf: Array, y: Array, weights: Array, n_values: int, task: Task) -> Array:
    """Return each leaf's mean target, which stays within the range of its own rows."""
    live = weights > 0
    high = _maxima(jnp.where(live, y, -jnp.inf), leaf, n_values, task)
    low = -_maxima(jnp.where(live, -y, -jnp.inf), leaf, n_values, task)
    low, high = jnp.where(low <= high, low, 0), jnp.where(low <= high, high, 0)
    shares = _relative(weights, leaf, n_values, task)
    position = unit_interval(y, take(low, leaf), take(high, leaf))
    whole, moment = (segment_sums(s, leaf, n_values, task) for s in (shares, shares * position))
    half_way = (high / 2 - low / 2) * (moment / jnp.where(whole > 0, whole, 1))
    return jnp.clip(low + half_way + half_way, low, high)[:, None]


@jax.custom_jvp
def as_means(
    values: Array, tree: TreeModel, X: Array, y: Array, weights: Array, task: Task
) -> Array:
    """Return a tree's values, which then move with y and the weights as its leaves' means do."""
    return values


@as_means.defjvp
@standard_promotion()
def _follow_rows(primals: Any, tangents: Any) -> tuple[Array, Array]:
    values, (_, tree, X, y, weights, task) = as_means(*primals), primals
    leaf, live, n_values = tree.value_rows(X), weights > 0, len(values)
    heaviest = _maxima(lax.stop_gradient(weights).astype(values.dtype), leaf, n_values, task)

    def sums(y: Array, weights: Array) -> tuple[Array, Array]:
        """Sum each leaf's weighted residuals, which are 0 at its mean, and its weights."""
        shares = jnp.where(live, weights / jnp.where(live, heaviest[leaf], 1), 0)[:, None]
        targets = y[:, None] if task.n_classes is None else jax.nn.one_hot(y, task.n_classes)
        terms = (shares * jnp.where(live[:, None], targets - values[leaf], 0), shares)
        return task.total(tuple(jax.ops.segment_sum(term, leaf, n_values) for term in terms))

    (_, whole), (change, _) = jax.jvp(sums, (y, weights), tangents[3:5])
    return values, (change / jnp.where(whole > 0, whole, 1)).astype(values.dtype)


def _maxima(values: Array, leaf: Array, n_values: int, task: Task) -> Array:
    lowest = ordered_bits(jnp.full(n_values, -jnp.inf, values.dtype))
    return from_ordered_bits(
        task.largest(raise_to(lowest, leaf, ordered_bits(values))), values.dtype
    )


def _relative(weights: Array, leaf: Array, n_values: int, task: Task) -> Array:
    """Divide each weight by the heaviest in its leaf."""
    heaviest = take(_maxima(weights, leaf, n_values, task), leaf)
    return jnp.where(weights < heaviest, weights / heaviest, weights > 0)
