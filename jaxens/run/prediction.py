"""Applying a model to rows."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxens.core import inputs, precision
from jaxens.core.protocol import Model, likeliest
from jaxens.core.records import Record, static
from jaxens.core.status import COLUMN_SHIFT, Fault, blank_unless, check, raise_for
from jaxens.run import blocks, sharding, threads, tracing

ROWS_PER_CALL = 2**14

# Maps a model and (n, p) rows to a result whose leading axis is the rows.
RowFunction = Callable[[Any, Array], Array]


def predict_proba(model: Any, X: ArrayLike, *, mesh: Mesh | None = None) -> Array:
    """Return (n, K) class probabilities for (n, p) rows, or (K,) for one row of shape (p,).

    Under a trace, a row that the model cannot take, and every row of a failed model, gives NaN.
    Rows are shared out over `mesh`, or answered where they lie if X is split over one.
    """
    if is_regression(model):
        raise ValueError("a regression model has no probabilities; use predict")
    return apply(_outputs, model, X, mesh=mesh)


def predict(model: Any, X: ArrayLike, *, mesh: Mesh | None = None) -> Array:
    """Return the likeliest class of each row, the lowest in a tie, or the value in regression.

    Where `predict_proba` gives NaN, the label is -1. `mesh` is as it is there.
    """
    return apply(_values if is_regression(model) else _labels, model, X, mesh=mesh)


def is_regression(model: Any) -> bool:
    """Tell whether a model predicts real values."""
    signature = getattr(model, "signature", None)
    return signature is not None and signature.regression


def _outputs(model: Model, X: Array) -> Array:
    return model.outputs(X)


def _values(model: Model, X: Array) -> Array:
    return model.outputs(X)[:, 0]


def _labels(model: Model, X: Array) -> Array:
    return likeliest(model.outputs(X))


def one_model(model: Any) -> Any:
    """Return a model, after checking that it is a single one, and that this process can use it."""
    if not hasattr(model, "outputs"):
        raise TypeError(f"expected a model from jaxens.fit, not a {type(model).__name__}")
    if getattr(getattr(model, "status", None), "ndim", 0):
        raise ValueError(
            "this is a stack of models; map over it with jax.vmap, or pick one with "
            "jax.tree.map(lambda leaf: leaf[0], stack)"
        )
    threads.refuse_after_fork()
    return model


def read_rows(model: Any, X: Any) -> Any:
    """Return X in the working precision, after checking that it suits the model."""
    signature = getattr(one_model(model), "signature", None)
    names, X = inputs.column_names(X), precision.floats(inputs.numbers("X", X))
    width = signature.n_features if signature else getattr(model, "n_features", None)
    if X.ndim not in (1, 2) or width not in (None, X.shape[-1]):
        raise ValueError(
            f"the model was fitted on {width} columns, so X must have shape (rows, {width}) or "
            f"({width},), not {X.shape}"
        )
    if signature and signature.float64 and not jax.enable_x64.value:
        raise ValueError("the model was fitted in float64; turn on jax_enable_x64 to use it")
    if signature and signature.names and names and names != signature.names:
        found, wanted = next(p for p in zip(names, signature.names, strict=True) if p[0] != p[1])
        raise ValueError(
            f"X has the column {found!r} where the fit had {wanted!r}; they must be the same and "
            "in the same order, as in X[list(model.signature.names)]"
        )
    return X


def accepts_missing(model: Any) -> bool:
    """Tell whether a model takes NaN and infinities."""
    signature = getattr(model, "signature", None)
    return signature is not None and signature.accepts_missing


def apply(function: RowFunction, model: Any, X: Any, row_axis: int = 0, mesh: Any = None) -> Array:
    """Check X, run a function on its rows, and blank or refuse what cannot be answered."""
    X = read_rows(model, X)
    finite_only = not accepts_missing(model)
    if isinstance(model, Model):
        model = model.for_prediction()
    if mesh is None and _is_one_row_off_any_mesh(model, X):
        # Asking first whether there is a trace would take longer than the answer does.
        result = _apply_traced(function, finite_only, row_axis, model, X)
        if not isinstance(result, jax.core.Tracer):
            _refuse_bad_values(model, X, finite_only)
        return result
    plain = not tracing.is_staging((model, X))
    if plain:
        _refuse_bad_values(model, X, finite_only)
    if (mesh := sharding.mesh_for_rows(X, mesh)) is not None:
        question = _Question(function, finite_only, model)
        return jnp.moveaxis(sharding.map_rows(_answer_own, mesh, question, X), 0, row_axis)
    if not plain:
        return _apply_traced(function, finite_only, row_axis, model, X)
    with tracing.plain_call():
        model, X = sharding.local((model, X))
        compiled = functools.partial(_apply_traced, function, False, row_axis, model)
        if X.ndim == 1 or len(X) <= 1:
            return compiled(X)
        with threads.guard_threads(model):
            return _apply_on_threads(compiled, np.asarray(X), row_axis)


def _is_one_row_off_any_mesh(model: Any, X: Any) -> bool:
    layout = getattr(getattr(model, "status", None), "sharding", None)
    return (
        isinstance(X, np.ndarray)
        and X.size == X.shape[-1]
        and layout is not None
        and not isinstance(layout, jax.NamedSharding)
        and jax.sharding.get_abstract_mesh().empty
    )


def _refuse_bad_values(model: Any, X: Any, finite_only: bool) -> None:
    check(model)
    isfinite = jnp.isfinite if finite_only and sharding.is_split(X) else np.isfinite
    if finite_only and not isfinite(X).all():
        column = np.argmin(np.asarray(isfinite(X).all(axis=tuple(range(X.ndim - 1)))))
        raise_for((column << COLUMN_SHIFT) + Fault.NOT_FINITE)
    if isinstance(model, Model) and not sharding.is_split(X):
        model.check_rows(X)


class _Question(Record):
    function: RowFunction = static()
    finite_only: bool = static()
    model: Any


def _answer_own(layout: sharding.RowLayout, question: _Question, X: Array) -> Array:
    """Answer one device's rows, together with the devices that have the same ones."""
    own = X
    if layout.spare:
        own = X.at[sharding.own_share(len(X), layout.spare)].get(mode="clip")
    result = _apply_traced(question.function, question.finite_only, 0, question.model, own)
    return sharding.gather(result, layout.spare, len(X))


def _apply_on_threads(compiled: Callable[[Any], Array], X: np.ndarray, row_axis: int) -> Array:
    n_threads = threads.thread_count() if len(X) > 512 else 1
    n_calls = n_threads * -(-len(X) // (n_threads * ROWS_PER_CALL))
    size = blocks.size_class(max(8, -(-len(X) // n_calls)))

    def answer(start: int) -> np.ndarray:
        rows = X[start : start + size]
        result = np.asarray(compiled(blocks.pad_rows(rows, size)))
        return result[(slice(None),) * row_axis + (slice(len(rows)),)]

    starts = range(0, len(X), size)
    parts = [answer(0)] if len(starts) == 1 else list(threads.map_threads(answer, starts))
    return jax.device_put(np.concatenate(parts, axis=row_axis))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _apply_traced(
    function: RowFunction, finite_only: bool, row_axis: int, model: Any, X: Array
) -> Array:
    if X.ndim == 1:
        return _apply_traced(function, finite_only, 0, model, X[None])[0]
    if isinstance(X.shape[0], int):
        result = blocks.map_blocks(functools.partial(function, model), X, ROWS_PER_CALL)
    else:
        result = function(model, X)  # An exported batch size is symbolic, so it has no blocks.
    valid = jnp.isfinite(X).all(axis=1) if finite_only else jnp.ones(X.shape[:1], bool)
    if getattr(model, "status", None) is not None:
        valid &= model.status == 0
    result = blank_unless(jnp.expand_dims(valid, range(1, result.ndim)), result)
    return jnp.moveaxis(result, 0, row_axis)
