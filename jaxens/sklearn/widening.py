"""When an estimator works in float64."""

import numpy as np

from jaxens.core.precision import SAMPLED_ROWS, blurred_columns


def needs_float64(X: np.ndarray) -> bool:
    """Tell whether float32 would blur a column of (n, p) numbers, as it does timestamps.

    The core refuses a column that is mostly lost. Here float64 is at hand, so less is enough.
    """
    if X.dtype.itemsize < 4 or X.dtype == np.float32:
        return False
    low, high = np.fmin.reduce(X).astype(float), np.fmax.reduce(X).astype(float)
    for j in np.flatnonzero(np.isinf(low) | np.isinf(high)):
        finite = X[np.isfinite(X[:, j]), j]
        low[j], high[j] = (finite.min(), finite.max()) if len(finite) else (0, 0)
    size = np.maximum(-low, high)
    return bool(
        np.any((size > 1e30) | ((size > 0) & (size < 1e-30)))
        or np.any((high - low > 1e-15 * size) & (high - low < size / 4096))
        or np.any(_lost_share(X[:: max(1, len(X) // SAMPLED_ROWS)]) > 0.01)
        # Past 2^24 even whole numbers merge, so there a single lost value counts.
        or _lost_share(X[:, size > 2**24]).any()
        or blurred_columns(X, slice(None)).any()
    )


def _lost_share(X: np.ndarray) -> np.ndarray:
    """Return the share of each column's steps that rounding to float32 closes."""
    ordered = np.sort(X.astype(np.float64), axis=0)
    with np.errstate(invalid="ignore"):
        steps = np.diff(ordered, axis=0) > np.minimum(1e-15 * np.abs(ordered[1:]), 0.5)
    narrow = ordered.astype(np.float32)
    return (steps & (narrow[1:] == narrow[:-1])).sum(axis=0) / np.maximum(steps.sum(axis=0), 1)


def in_precision(array: np.ndarray, wide: bool) -> np.ndarray:
    """Convert to float64 or to float32."""
    with np.errstate(over="ignore"):  # Trees put infinity on the right side of any threshold.
        return array.astype(np.float64 if wide else np.float32, copy=False)
