"""`fit`: validate, prepare, fit, and stamp the model with its status."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxens import execution, inputs
from jaxens.learner import Learner, Model, Signature, Task
from jaxens.progress import Progress
from jaxens.status import Fault, first_fault, raise_for


def fit(
    learner: Learner,
    key: Array,
    X: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    n_classes: int | None = None,
    categorical: inputs.Categorical = None,
    mesh: jax.sharding.Mesh | None = None,
    progress: bool | None = None,
) -> Any:
    """Fit a learner to a table.

    Args:
        learner: A recipe such as `random_forest(100)`.
        key: A JAX random key.
        X: (n, p) numbers. Trees take NaN as missing.
        y: (n,) labels from 0 to K - 1, or real targets in regression.
        weights: (n,) row weights. A weight of 0 leaves the row out, whatever it holds.
        n_classes: K. Needed when `y` is traced or lacks class 0.
        categorical: Indices of the columns that hold category codes 0, 1, 2 and so on. A traced
            X may have 1,024 levels a column; a mapping from column to number of levels sets that.
        mesh: Devices to spread the fit over, with an axis "members", an axis "rows", or both.
        progress: Whether to show a bar. By default long plain fits in a terminal or notebook do.

    Returns:
        The model, a pytree of arrays. Under a trace, bad values set its status: see `check`.

    Raises:
        ValueError: For bad shapes and settings and, in a plain call, bad values.
    """
    if not isinstance(learner, Learner):
        raise TypeError(f"learner must be one such as jaxens.random_forest(), not {learner!r}")
    key = inputs.random_key(key)
    X, y, weights, task = _read(learner, X, y, weights, n_classes, categorical)
    signature = Signature(
        n_rows=X.shape[0],
        n_features=X.shape[1],
        regression=learner.regression,
        accepts_missing=learner.accepts_missing,
        float64=bool(X.dtype == np.float64),
    )
    if execution.is_staging((learner, key, X, y, weights)):
        model = _fit_traced(learner, key, X, y, weights, task)
    else:
        model = _fit_plain(learner, key, X, y, weights, task, Progress(progress))
    return model.replace(signature=signature)


def _read(
    learner: Learner,
    X: Any,
    y: Any,
    weights: Any,
    n_classes: int | None,
    categorical: inputs.Categorical,
) -> tuple[Any, Any, Any, Task]:
    """Check shapes and types, and work out the static facts of the fit."""
    X = inputs.table(X)
    y = inputs.per_row("y", y, len(X))
    live: Any = slice(None)
    if weights is None:
        weights = np.ones(len(X), np.int32)
    else:
        weights = inputs.floats(inputs.per_row("weights", weights, len(X)))
        if not execution.is_traced(weights):
            live = np.asarray(weights) > 0
    if not learner.regression:
        n_classes = inputs.class_count(y, live, n_classes)
        y = inputs.floats(y)
    elif n_classes is None:
        y = inputs.narrowed("y", y, live, columns=False)
    else:
        raise ValueError("n_classes does not apply to regression; leave it out")
    columns, n_levels = inputs.categories(categorical, X, live)
    if columns and not learner.accepts_categorical:
        raise ValueError("this learner takes no categorical columns; one-hot encode them")
    task = Task(X.shape[1], n_classes, columns, n_levels)
    return inputs.narrowed("X", X, live), y, weights, task


def _fit_plain(
    learner: Learner, key: Array, X: Any, y: Any, weights: Any, task: Task, progress: Progress
) -> Model:
    # Rows of weight 0 change nothing, and let tables of similar length share compiled programs.
    X, y, weights = (execution.pad_to_size_class(array) for array in (X, y, weights))
    status, X, y, weights = _admit(learner, jax.device_put(X), y, weights, task)
    raise_for(status)
    features = learner.prepare(X, weights, task)
    model = learner.fit_plain(key, features, y, weights, task, progress)
    if caveat := model.caveat():
        warnings.warn(caveat, RuntimeWarning, stacklevel=3)
    return model.replace(status=status)


@jax.jit
def _fit_traced(
    learner: Learner, key: Array, X: Array, y: Array, weights: Array, task: Task
) -> Model:
    status, X, y, weights = _admit(learner, X, y, weights, task)
    features = learner.prepare(X, weights, task)
    return learner.fit(key, features, y, weights, task).replace(status=status)


@jax.jit
def _admit(
    learner: Learner, X: Array, y: Array, weights: Array, task: Task
) -> tuple[Array, Array, Array, Array]:
    """Find bad values, and replace them with harmless ones."""
    sound = jnp.isfinite(weights) & (weights >= 0)
    weights = jnp.where(sound, weights, 0)
    live = weights > 0

    def anywhere(flags: Array) -> Array:
        return task.total(jnp.any(flags, axis=0).astype(jnp.int32)) > 0

    found = {Fault.WEIGHTS: anywhere(~sound), Fault.NO_WEIGHT: ~anywhere(live)}
    usable = inputs.usable_targets(y, task.n_classes)
    found[Fault.TARGETS if learner.regression else Fault.LABELS] = anywhere(live & ~usable)
    y = jnp.where(usable, y, 0).astype(y.dtype if learner.regression else jnp.int32)
    if not learner.accepts_missing:
        found[Fault.NOT_FINITE] = anywhere(live[:, None] & ~jnp.isfinite(X))
        X = jnp.where(jnp.isfinite(X), X, 0)
    if task.categorical:
        listed = np.isin(np.arange(task.n_features), task.categorical)
        no_code = (X >= task.n_levels) | (X > jnp.floor(X))
        found[Fault.CATEGORY] = anywhere(live[:, None] & no_code) & listed
    found |= learner.faults(task.total(jnp.sum(live, dtype=jnp.int32)))
    return first_fault(found), X, y, weights
