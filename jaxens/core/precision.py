"""Bringing numbers to the working precision, without losing what tells them apart."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

SAMPLED_ROWS = 1024
ENOUGH_VALUES = 2**16  # A column that keeps so many has lost only its last digits.
WIDE_STEP = 256  # in units of the last place; 4 * ENOUGH_VALUES / SAMPLED_ROWS
NOISE = 1e-15  # Relative steps as small as that from 0.3 to 0.1 + 0.2 are float64's own rounding.
WEIGHT_EXPONENT = 60  # Weights within a factor of 2^60 from 1 can be summed and divided in float32.


@contextlib.contextmanager
def standard_promotion() -> Iterator[None]:
    """Let our own arithmetic mix flags, counts and floats. Users' code keeps the caller's rule."""
    with jax.numpy_dtype_promotion("standard"):
        yield


def working_type(dtype: Any) -> np.dtype:
    """Return float32, or float64 for a wide type when x64 is on."""
    wide = dtype.itemsize >= 4 and dtype != np.float32
    return jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32)


def floats(array: Any) -> Any:
    """Convert to the working precision."""
    if array.dtype == np.float32:
        return array
    with np.errstate(over="ignore"):
        return array.astype(working_type(array.dtype))


def narrowed(name: str, array: Any, live: Any) -> Any:
    """Convert a table or a column with `floats`, refusing one that this would blur."""
    if isinstance(array, np.ndarray):
        dtype, table = working_type(array.dtype), array.reshape(len(array), -1)
        for column in np.flatnonzero(blurred_columns(table, live, dtype)):
            wider = not blurred_columns(table[:, column, None], live, np.float64).any()
            raise ValueError(
                f"{f'column {column} of ' if array.ndim == 2 else ''}{name} would lose most of "
                f"its distinct values in {dtype}; subtract its mean (from integers, their least) "
                "or rescale it" + (", or turn on jax_enable_x64" if wider else "")
            )
    return floats(array)


def needs_float64(X: np.ndarray) -> bool:
    """Tell whether float32 would blur a column of (n, p) numbers, as it does timestamps.

    `narrowed` refuses a column that is mostly lost. Where float64 is at hand, less is enough.
    """
    if X.dtype.itemsize < 4 or X.dtype == np.float32:
        return False
    low, high = np.fmin.reduce(X).astype(float), np.fmax.reduce(X).astype(float)
    for j in np.flatnonzero(np.isinf(low) | np.isinf(high)):
        finite = X[np.isfinite(X[:, j]), j]
        low[j], high[j] = (finite.min(), finite.max()) if len(finite) else (0, 0)
    size = np.maximum(-low, high)
    if np.any((size > 1e30) | ((size > 0) & (size < 1e-30))):
        return True
    steps, lost = _steps(_sorted_sample(X).astype(float), np.float32)
    return bool(
        np.any((high - low > NOISE * size) & (high - low < size / 4096))
        or np.any(lost.sum(axis=0) > 0.01 * steps.sum(axis=0))
        # Past 2^24 even whole numbers merge, so there a single lost value counts.
        or _steps(np.sort(X[:, size > 2**24].astype(float), axis=0), np.float32)[1].any()
        or blurred_columns(X, slice(None)).any()
    )


def check_frame(frame: Any, table: Any, live: Any) -> None:
    """Refuse a frame's long integers, if the table that NumPy made of it has merged them."""
    if table.dtype == np.float64 and hasattr(frame, "columns"):
        for column in np.flatnonzero((np.abs(table) > 2**53).any(axis=0)):
            name = getattr(frame, "column_names", frame.columns)[column]
            narrowed(f"column {name!r} of X", np.asarray(frame[name]), live)


def blurred_columns(X: np.ndarray, live: Any, dtype: Any = np.float32) -> np.ndarray:
    """Flag the columns whose live rows would lose most of their distinct values in a float type.

    Any long column loses some. That counts only if few are left, or if whole numbers merge.
    """
    flags = np.zeros(X.shape[1], bool)
    if X.dtype.itemsize < 4 or (X.dtype.kind == "f" and np.can_cast(X.dtype, dtype)):
        return flags
    X = X[live]
    if not len(X):
        return flags
    whole_limit = 2 / float(np.finfo(dtype).eps)
    with np.errstate(over="ignore", invalid="ignore"):
        suspect = np.zeros_like(flags) if X.dtype.kind in "iu" else ~_spread_out(X, dtype)
        if np.fmax.reduce(X, None) > whole_limit or np.fmin.reduce(X, None) < -whole_limit:
            suspect |= (np.fmax.reduce(X) > whole_limit) | (np.fmin.reduce(X) < -whole_limit)
        if X.dtype.kind == "f" and suspect.any():
            suspect &= ((X.astype(dtype) != X) & ~np.isnan(X)).any(axis=0)
        for column in np.flatnonzero(suspect):
            ordered = np.sort(X[:, column])
            distinct = np.append(ordered[:1], ordered[1:][ordered[1:] > ordered[:-1]])
            flags[column] = _is_blurred(distinct, dtype, whole_limit)
    return flags


def _sorted_sample(X: np.ndarray) -> np.ndarray:
    return np.sort(X[:: max(1, len(X) // SAMPLED_ROWS)], axis=0)


def _spread_out(X: np.ndarray, dtype: Any) -> np.ndarray:
    """Flag the columns that a sample shows to be safe, which saves sorting them."""
    sample, limits = _sorted_sample(X), np.finfo(dtype)
    wide = np.diff(sample, axis=0) > WIDE_STEP * limits.eps * np.abs(sample[1:]) + limits.tiny
    return wide.sum(axis=0) > 0.75 * len(sample)


def _is_blurred(ordered: np.ndarray, dtype: Any, whole_limit: float) -> bool:
    steps, lost = _steps(ordered, dtype, most_noise=np.inf)
    large = np.abs(ordered[1:].astype(float)) > whole_limit
    few_left = steps.sum() - lost.sum() < ENOUGH_VALUES
    return (few_left and 2 * lost.sum() > steps.sum()) or (
        2 * (lost & large).sum() > (steps & large).sum()
    )


@np.errstate(over="ignore", invalid="ignore")
def _steps(ordered: np.ndarray, dtype: Any, most_noise: float = 0.5) -> tuple[np.ndarray, ...]:
    """Flag the steps up between sorted values, and those of them that rounding to `dtype` closes.

    A step between floats counts if it is above `NOISE` of their size, or above `most_noise`.
    """
    steps, kept = ordered[1:] > ordered[:-1], ordered.astype(dtype)
    if ordered.dtype.kind == "f":
        steps &= np.diff(ordered, axis=0) > np.minimum(NOISE * np.abs(ordered[1:]), most_noise)
    vanish = np.abs(kept[1:]) + np.abs(kept[:-1]) < np.finfo(dtype).tiny  # XLA takes those for 0.
    return steps, steps & ((kept[1:] == kept[:-1]) | vanish)


def row_weights(weights: Any, any_scale: bool) -> Any:
    """Convert weights with `floats`, so that none overflows and a positive one stays positive.

    With `any_scale`, only their ratios matter, so that extreme ones can be rescaled.
    """
    if weights.dtype.kind in "biu":
        return floats(weights)
    on_host = isinstance(weights, np.ndarray)
    xp: Any = np if on_host else jnp
    limits = np.finfo(working_type(weights.dtype))
    weights = weights.astype(np.float64) if on_host else floats(weights)
    heaviest = xp.max(weights, initial=0, where=xp.isfinite(weights))
    exponent = xp.frexp(heaviest if on_host else jax.lax.stop_gradient(heaviest))[1]
    if any_scale:
        weights = xp.ldexp(weights, xp.where(abs(exponent) > WEIGHT_EXPONENT, -exponent, 0))
    elif on_host and heaviest and not limits.tiny <= heaviest <= limits.max:
        raise ValueError(
            f"weights of up to {heaviest:.3g} are outside the range of {limits.dtype}, and their "
            "scale matters to this learner; rescale them, or turn on jax_enable_x64"
        )
    # XLA takes a number below `tiny` for 0, which would leave the row out or hide its sign.
    faint = (weights != 0) & (abs(weights) < limits.tiny)
    return xp.where(faint, xp.sign(weights) * limits.tiny, weights).astype(limits.dtype)
