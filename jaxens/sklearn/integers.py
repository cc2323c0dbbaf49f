"""Keeping apart integers that are too long for float64, such as identifiers and nanoseconds."""

import numpy as np

from jaxens.sklearn.cells import LONG, is_rounded


def learn_knots(values: np.ndarray, for_trees: bool) -> np.ndarray | None:
    """Return the knots with which `place` keeps exact values apart, or None if floats do.

    One knot is an origin. If that is not enough, trees get ranks, as order is all that they use.
    """
    ascending = np.sort(values)  # np.unique is many times slower on integers.
    distinct = ascending[np.append(True, ascending[1:] != ascending[:-1])]
    if not _crowded(distinct.astype(float)):
        return None
    origin = distinct[:1].copy()
    return distinct if for_trees and _crowded(place(distinct, origin)) else origin


def _crowded(ascending: np.ndarray) -> bool:
    return bool(np.any(np.diff(ascending) * LONG <= np.abs(ascending[1:])))


def place(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Map knot k to k, linearly between the knots and with a slope of 1 beyond them."""
    if values.dtype != knots.dtype:  # NumPy would compare them as floats.
        values, knots = values.astype(object), knots.astype(object)
    after = np.searchsorted(knots, values, "right")
    below, above = np.maximum(after - 1, 0), np.minimum(after, len(knots) - 1)
    start = knots[below].astype(object)
    step = np.where(below < above, knots[above].astype(object) - start, 1)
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
