"""Keeping apart integers that are too long for float64, such as identifiers and nanoseconds."""

import numpy as np

from jaxens.sklearn.cells import LONG, is_rounded
from jaxens.sklearn.tables import Numeric


def reference_points(column: Numeric, for_trees: bool) -> np.ndarray:
    """Return the points with which `rank` keeps a column's integers apart, or none if floats do.

    One point is an origin. If that is not enough, trees get ranks, as order is all that they use.
    """
    finite = np.isfinite(column.numbers)
    if np.all(np.abs(column.numbers[finite]) < LONG) or any_rounded(column.exact[finite]):
        return np.empty(0)
    ascending = np.sort(column.exact[finite])  # np.unique is many times slower on integers.
    distinct = ascending[np.append(True, ascending[1:] != ascending[:-1])]
    if not _crowded(distinct.astype(float)):
        return np.empty(0)
    origin = distinct[:1].copy()
    return distinct if for_trees and _crowded(rank(distinct, origin)) else origin


def _crowded(ascending: np.ndarray) -> bool:
    return bool(np.any(np.diff(ascending) * LONG <= np.abs(ascending[1:])))


def rank(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Map point k to k, linearly between the points and with a slope of 1 beyond them."""
    if values.dtype != points.dtype:  # NumPy would compare them as floats.
        values, points = values.astype(object), points.astype(object)
    after = np.searchsorted(points, values, "right")
    below, above = np.maximum(after - 1, 0), np.minimum(after, len(points) - 1)
    start = points[below].astype(object)
    step = np.where(below < above, points[above].astype(object) - start, 1)
    return below + ((values.astype(object) - start) / step).astype(float)


def any_rounded(values: np.ndarray) -> bool:
    """Tell whether an array holds a float that stands for several integers."""
    return values.dtype.kind in "fO" and any(map(is_rounded, values))


def lost_digits(label: str) -> ValueError:
    """Return the error for floats in a column of integers that floats cannot tell apart."""
    return ValueError(
        f"{label} held long integers in the fit, but now holds floats, which have lost their last "
        "digits; read it as text or as integers (Int64 in pandas, if it has gaps)"
    )
