"""`fit`: validate, prepare, fit, and stamp the model with its status."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxens.core import inputs, precision
from jaxens.core.arrays import is_traced
from jaxens.core.protocol import Learner, Model, Signature, Task
from jaxens.core.status import Fault, check, either, first_fault, raise_for
from jaxens.ensembles import stacks
from jaxens.ensembles.bagging import Bagging
from jaxens.run import blocks, memory, sharding, threads, tracing
from jaxens.run.progress import Progress
from jaxens.run.sharding import WHOLE, MeshTask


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
            By default, the mesh that X is split over, if any.
        progress: Whether to show a bar. By default long plain fits in a terminal or notebook do.

    Returns:
        The model, a pytree of arrays. Under a trace, bad values set its status: see `check`.

    Raises:
        ValueError: For bad shapes and settings, a fit too large for the device and, in a plain
            call, bad values.
    """
    model, caveat = fit_without_warning(
        learner,
        key,
        X,
        y,
        weights=weights,
        n_classes=n_classes,
        categorical=categorical,
        mesh=mesh,
        progress=progress,
    )
    if caveat:
        warnings.warn(caveat, RuntimeWarning, stacklevel=2)
    return model


def fit_without_warning(
    learner: Learner,
    key: Array,
    X: Any,
    y: Any,
    *,
    weights: Any,
    n_classes: int | None,
    categorical: inputs.Categorical,
    progress: bool | None,
    mesh: jax.sharding.Mesh | None = None,
) -> tuple[Any, str | None]:
    """Do as `fit` does, and hand back its warning, so that no caller needs a warnings filter."""
    if not isinstance(learner, Learner):
        raise TypeError(f"learner must be one such as jaxens.random_forest(), not {learner!r}")
    threads.refuse_after_fork()
    key = inputs.random_key(key)
    plain = not tracing.is_staging((learner, key, X, y, weights))
    names = inputs.column_names(X)
    X, y, weights, task = _read(learner, X, y, weights, n_classes, categorical, plain)
    devices = sharding.mesh_of(X, y, weights) if mesh is None else mesh
    if devices is not None:
        task = sharding.spread(task, learner, devices)
        if plain:
            words = jax.random.key_data(key)
            sharding.check_same_on_every_process(devices, key=words, X=X, y=y, weights=weights)
    signature = Signature(
        n_rows=X.shape[0],
        n_features=X.shape[1],
        regression=learner.regression,
        accepts_missing=learner.accepts_missing,
        float64=bool(X.dtype == np.float64),
        names=names,
    )
    n_rows = sharding.padded_length(X, task.n_shards, plain)
    n_threads = memory.threads_that_fit(learner, n_rows // task.n_shards, task, plain)
    table = (X, y, weights)
    if isinstance(task, MeshTask):
        table = sharding.split_rows(table, n_rows, task.mesh, task.by_row, plain)
    if not plain:
        return _fit_staged(learner, key, table, task).replace(signature=signature), None
    with (
        tracing.plain_call(),
        threads.thread_limit(n_threads),
        threads.guard_threads(learner),
    ):
        if isinstance(task, MeshTask):
            model = _fit_on_mesh(learner, key, table, task, Progress(progress))
        else:
            model = _fit_plain(learner, key, table, task, Progress(progress))
    return check(model).replace(signature=signature), model.caveat()


def _read(
    learner: Learner,
    X: Any,
    y: Any,
    weights: Any,
    n_classes: int | None,
    categorical: inputs.Categorical,
    plain: bool,
) -> tuple[Any, Any, Any, Task]:
    """Check shapes and types, and work out the static facts of the fit."""
    given, X = X, inputs.table(X)
    y = inputs.per_row("y", y, len(X))
    live: Any = slice(None)
    if weights is None:
        weights = (np if plain else jnp).broadcast_to(np.int32(1), (len(X),))
    else:
        weights = inputs.per_row("weights", weights, len(X))
        if not (is_traced(weights) or sharding.is_split(weights)):
            weights = np.asarray(weights)
        weights = precision.row_weights(weights, learner.ignores_weight_scale)
        if plain and all(map(sharding.is_split, (X, y, weights))):
            live = weights > 0
        elif not is_traced(weights):
            live = sharding.to_host(weights) > 0
    if not learner.regression:
        n_classes = inputs.class_count(*sharding.live_extremes(y, live), n_classes)
        y = precision.floats(y)
    elif n_classes is None:
        y = precision.narrowed("y", y, live)
    else:
        raise ValueError("n_classes does not apply to regression; leave it out")
    codes = (X, live) if categorical is None else sharding.live_extremes(X, live)
    columns, n_levels = inputs.categories(categorical, *codes)
    if columns and not learner.accepts_categorical:
        raise ValueError("this learner takes no categorical columns; one-hot encode them")
    task = Task(X.shape[1], n_classes, columns, n_levels)
    precision.check_frame(given, X, live)
    return precision.narrowed("X", X, live), y, weights, task


def _fit_plain(learner: Learner, key: Array, table: Any, task: Task, progress: Progress) -> Model:
    learner, key, table = sharding.local((learner, key, table))
    # Rows of weight 0 change nothing, and let tables of similar length share compiled programs.
    X, y, weights = map(blocks.pad_to_size_class, table)
    status, X, y, weights = _admit(learner, jax.device_put(X), y, weights, task)
    raise_for(status)
    features = learner.prepare(X, weights, task)
    return _stamp(learner.fit_plain(key, features, y, weights, task, progress), status)


def _fit_on_mesh(
    learner: Learner, key: Array, table: Any, task: MeshTask, progress: Progress
) -> Model:
    """Fit in stages, and return a model that is no longer on the mesh."""
    specs = (WHOLE, task.by_row)
    status, stowed = sharding.run(_prepare_own, task.mesh, specs, specs, (learner, task), table)
    raise_for(status)
    if isinstance(learner, Bagging):
        model = learner.fit_on_mesh(key, stowed, task, progress)
    else:
        model = sharding.run(_fit_own, task.mesh, specs, WHOLE, (learner, task, key), stowed)
        model = jax.device_put(stacks.to_host(model))
    return _stamp(model, jax.device_put(np.asarray(status)))


def _prepare_own(settled: tuple[Learner, Task], table: tuple[Array, Array, Array]) -> Any:
    learner, task = settled
    status, X, y, weights = _admit(learner, *table, task)
    return status, sharding.stow((learner.prepare(X, weights, task), y, weights))


def _fit_own(settled: tuple[Learner, Task, Array], stowed: Any) -> Model:
    learner, task, key = settled
    features, y, weights = sharding.unstow(stowed)
    return learner.fit(key, features, y, weights, task)


def _fit_staged(learner: Learner, key: Array, table: Any, task: Task) -> Model:
    """Add the whole fit to the caller's trace."""
    if not isinstance(task, MeshTask):
        return _fit_traced(learner, key, *table, task)
    specs = (WHOLE, WHOLE, *[task.by_row] * 3, WHOLE)
    return sharding.run(_fit_traced, task.mesh, specs, WHOLE, learner, key, *table, task)


@jax.jit
def _fit_traced(
    learner: Learner, key: Array, X: Array, y: Array, weights: Array, task: Task
) -> Model:
    status, X, y, weights = _admit(learner, X, y, weights, task)
    features = learner.prepare(X, weights, task)
    return _stamp(learner.fit(key, features, y, weights, task), status)


def _stamp(model: Model, status: Array) -> Model:
    """Give a model the status of its data or, if that is sound, of the fits inside it."""
    inner = stacks.recorded_fault(model)
    return model.replace(status=status if inner is None else jnp.where(status == 0, inner, status))


def _admit(
    learner: Learner, X: Array, y: Array, weights: Array, task: Task
) -> tuple[Array, Array, Array, Array]:
    """Find bad values, and replace them with harmless ones."""
    status, finite, y, weights = _screen(learner, X, y, weights, task)
    return status, X if finite is None else finite, y, weights


@jax.jit
def _screen(
    learner: Learner, X: Array, y: Array, weights: Array, task: Task
) -> tuple[Array, Array | None, Array, Array]:
    finite = None  # Returning an unchanged X would copy it.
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
        finite = jnp.where(jnp.isfinite(X), X, 0)
    if task.categorical:
        listed = np.isin(np.arange(task.n_features), task.categorical)
        no_code = (task.n_levels <= X) | (jnp.floor(X) < X)
        found[Fault.CATEGORY] = anywhere(live[:, None] & no_code) & listed
    found = either(found, learner.faults(task.total(jnp.sum(live, dtype=jnp.int32))))
    return first_fault(found), finite, y, weights
