"""Checks on a learner's settings, made when it is built."""

import math
import numbers
from typing import Any

import jax
import numpy as np

Amount = int | float | str | None


def whole(name: str, value: Any, *, least: int = 1, most: int = 2**30) -> int:
    if isinstance(value, jax.core.Tracer):
        raise TypeError(f"{name} sets array shapes, so it cannot be traced; pass a Python int")
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ValueError(f"{name} must be a whole number, not {value!r}")
    if not least <= int(value) <= most:
        raise ValueError(f"{name} must be between {least} and {most:,}, not {value}")
    return int(value)


def real(name: str, value: Any, *, positive: bool = False) -> Any:
    """Return a finite setting that is not negative. Arrays and tracers pass, for `vmap`."""
    if isinstance(value, jax.core.Tracer):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be a number, not {value!r}")
    if not np.all(np.isfinite(array) & (array > 0 if positive else array >= 0)):
        bound = "above 0" if positive else "at least 0"
        raise ValueError(f"{name} must be finite and {bound}, not {value}")
    return float(array) if array.ndim == 0 else value


def one_of(name: str, value: Any, *choices: Any) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def count_or_share(name: str, value: Any) -> int | float:
    """Return a setting that is a count (an int) or a share (a float)."""
    if not isinstance(value, float | np.floating):
        return whole(name, value)
    if not 0 < value <= 1:
        raise ValueError(f"{name} as a float is a share in (0, 1], not {value}; counts are ints")
    return float(value)


def feature_amount(value: Any) -> Amount:
    if value is None or isinstance(value, str):
        return one_of("max_features", value, "sqrt", "log2", None)
    return count_or_share("max_features", value)


def feature_count(amount: Amount, n_features: int) -> int:
    if amount is None:
        return n_features
    if isinstance(amount, str):
        return max(1, math.isqrt(n_features) if amount == "sqrt" else int(math.log2(n_features)))
    if isinstance(amount, float):
        # The nudge keeps 0.29 of 100 at 29, though the product is 28.999...
        return max(1, int(amount * n_features + 1e-9))
    if amount > n_features:
        raise ValueError(f"max_features is {amount}, but there are only {n_features} columns")
    return amount
