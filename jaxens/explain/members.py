"""Looking at an ensemble's members one by one."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxens.core.arrays import is_traced
from jaxens.core.status import Fault
from jaxens.ensembles.stacks import Ensemble, OnColumns
from jaxens.run import blocks, prediction


def member(model: Any, t: int | Array) -> Any:
    """Return member t of an ensemble, as a model that takes the full X.

    Raises:
        IndexError: If there is no such member. Under a trace, the model's status says so.
    """
    count = _ensemble(model).n_members
    status = model.status
    if is_traced(t):
        status = jnp.where((-count <= t) & (t < count), status, int(Fault.SETTING))
    elif not -count <= operator.index(t) < count:
        raise IndexError(f"there is no member {t} among {count}")
    return model.member(t).replace(status=status, signature=model.signature)


def member_predictions(model: Any, X: ArrayLike) -> Array:
    """Return every member's labels, or values in regression, as (T, n)."""
    function = _member_values if prediction.is_regression(model) else _member_labels
    return prediction.apply(function, _ensemble(model), X, row_axis=1)


def member_probabilities(model: Any, X: ArrayLike) -> Array:
    """Return every member's class probabilities, as (T, n, K)."""
    if prediction.is_regression(model):
        raise ValueError("a regression model has no probabilities; use member_predictions")
    return prediction.apply(_member_outputs, _ensemble(model), X, row_axis=1)


def member_features(model: Any) -> Array:
    """Return which columns each member was given, as (T, p) booleans."""
    if isinstance(_ensemble(model).members, OnColumns):
        return model.members.uses
    return jnp.ones((model.n_members, model.signature.n_features), bool)


def _ensemble(model: Any) -> Ensemble:
    if not isinstance(model, Ensemble):
        raise TypeError(f"a {type(model).__name__} has no members; fit bagging or adaboost")
    return prediction.one_model(model)


def _each(model: Ensemble, X: Array, function: Any) -> Array:
    block = blocks.members_at_once(model.n_members, X.shape[0])
    return blocks.map_blocks(jax.vmap(function), model.members, block).swapaxes(0, 1)


def _member_outputs(model: Ensemble, X: Array) -> Array:
    return _each(model, X, lambda one: one.outputs(X))


def _member_values(model: Ensemble, X: Array) -> Array:
    return _member_outputs(model, X)[..., 0]


def _member_labels(model: Ensemble, X: Array) -> Array:
    return _each(model, X, lambda one: one.labels(X))
