"""What a model has learned: its rules, and the columns that matter."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxens.core import inputs, settings
from jaxens.core.arrays import is_traced
from jaxens.core.precision import standard_promotion
from jaxens.core.status import Fault, blank_unless, check, ok, raise_for, without_derivative
from jaxens.run import prediction, threads

Metric = Callable[[Array, Array], Array]


def describe(model: Any, feature_names: Sequence[str] | None = None) -> str:
    """Return a model as readable text, such as a tree's rules.

    Args:
        model: A fitted model.
        feature_names: A name for each column. By default a frame's own, or x0, x1 and so on.
    """
    signature = check(prediction.one_model(model)).signature
    width = signature.n_features
    default = signature.names or (f"x{j}" for j in range(width))
    names = list(default if feature_names is None else feature_names)
    if len(names) != width:
        raise ValueError(f"the model has {width} columns, but there are {len(names)} feature_names")
    return jax.device_get(model).describe([str(name) for name in names])


def feature_importances(model: Any) -> Array:
    """Return each column's share of the fall in impurity, as (p,) values that sum to 1.

    They are all 0 if no tree has a split that gains anything. Columns with many distinct values
    score too high; `permutation_importances` on held-out rows has no such bias.

    Raises:
        TypeError: If they are differentiated, through a fit or by the model.
    """
    if not is_traced(prediction.one_model(model)):
        check(model)
    gains = model.importances()
    if gains.ndim > 1:
        raise ValueError("this is a stack of members; pass their ensemble, or one `member` of it")
    # Gains are summed in integers, whose derivative of 0 would be a false one.
    advice = "feature_importances has no derivative; pass it jax.lax.stop_gradient(model)"
    return _shares(without_derivative(advice, gains, model), ok(model))


@jax.jit
def _shares(gains: Array, valid: Array) -> Array:
    return blank_unless(valid, gains / jnp.where(gains.any(), gains.sum(), 1))


@standard_promotion()
def accuracy(y: Array, predicted: Array) -> Array:
    """Return the share of right labels."""
    return jnp.mean(y == predicted)


@standard_promotion()
def negative_squared_error(y: Array, predicted: Array) -> Array:
    """Return minus the mean squared error."""
    return -jnp.mean(jnp.square(y - predicted))


def permutation_importances(
    model: Any,
    key: Array,
    X: ArrayLike,
    y: ArrayLike,
    *,
    metric: Metric | None = None,
    n_repeats: int = 1,
) -> Array:
    """Return how far a score falls when each column is shuffled, as (p,) values.

    Args:
        model: A fitted model.
        key: A JAX random key.
        X: (n, p) rows, best held out from the fit.
        y: (n,) their labels or targets.
        metric: A JAX function `metric(y, predict(model, X))` in which higher is better. The
            default is accuracy, or minus the mean squared error in regression.
        n_repeats: How many shuffles to average.
    """
    rows = inputs.table(prediction.read_rows(model, X))
    targets = inputs.per_row("y", y, len(rows))
    regression = prediction.is_regression(model)
    metric = metric or (negative_squared_error if regression else accuracy)
    keys = jax.random.split(inputs.random_key(key), settings.whole("n_repeats", n_repeats))
    orders = jax.vmap(lambda one: jax.random.permutation(one, len(rows)))(keys)
    baseline = metric(targets, prediction.predict(model, rows))
    rows = jax.device_put(rows)
    score = functools.partial(_shuffled_score, metric, model, rows, targets, orders)
    n_classes = None if regression else jax.eval_shape(model.outputs, rows).shape[1]
    valid = inputs.usable_targets(targets, n_classes).all()
    if is_traced(baseline) or is_traced(orders):
        valid &= ok(model) & (prediction.accepts_missing(model) | jnp.isfinite(rows).all())
        return blank_unless(valid, baseline - lax.map(score, jnp.arange(rows.shape[1])))
    if not valid:
        raise_for(Fault.TARGETS if regression else Fault.LABELS)
    with threads.guard_threads(model):
        scores = list(threads.map_threads(score, range(rows.shape[1])))
    return baseline - jnp.array(jax.device_get(scores))


@functools.partial(jax.jit, static_argnums=0)
def _shuffled_score(
    metric: Metric, model: Any, X: Array, y: Array, orders: Array, column: Array
) -> Array:
    def score(order: Array) -> Array:
        return metric(y, prediction.predict(model, X.at[:, column].set(X[order, column])))

    return lax.map(score, orders).mean()
