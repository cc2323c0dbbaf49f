"""Majority votes among T voters who share one error rate."""

import bisect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from analysis import _arguments as arguments
from analysis import _exact, _tails
from analysis._arguments import Numbers

MAX_VOTERS = 10**12
MAX_LISTED_VOTERS = 10**6  # where every value of R is computed


def ensemble_error(
    T: Numbers, r: Numbers, *, ties: Numbers = 0.0, correlation: Numbers = 0.0, log: bool = False
) -> Any:
    """The probability that a majority vote is wrong: P(R > T/2) + `ties` P(R = T/2).

    Args:
        T: The number of voters: at most 10^12, or 10^6 if they are correlated.
        r: Each voter's error rate. A `Fraction` gives a `Fraction`.
        ties: The share of an error that a tie counts for. A coin toss makes it 0.5.
        correlation: The correlation between two voters' mistakes, in [0, 1]. Above 0, R is
            beta-binomial, which is a model and not a bound.
        log: Return the natural logarithm, which stays accurate where the error underflows.

    Returns:
        A number, or an array if any argument is one.

    Examples:
        >>> from fractions import Fraction
        >>> ensemble_error(3, Fraction(1, 4))
        Fraction(5, 32)
        >>> ensemble_error(101, 0.3, correlation=[0.01, 0.1, 0.3]).round(4)
        array([0.0018, 0.1091, 0.2287])
        >>> round(ensemble_error(10001, 0.3, log=True), 2)
        -876.55
    """
    sizes, rates, shares, correlations = arguments.broadcast(
        T=arguments.count("T", T, most=MAX_VOTERS),
        r=arguments.probability("r", r),
        ties=arguments.probability("ties", ties),
        correlation=arguments.probability("correlation", correlation),
    )
    if arguments.holds_fraction(r):
        exact = np.frompyfunc(_exact_error, 4, 1)(sizes, r, ties, correlation)
        return arguments.plain(np.vectorize(_exact.log)(exact) if log else exact)

    correlated = correlations > 0
    arguments.count("with correlation, T", sizes[correlated], most=MAX_LISTED_VOTERS)
    error, log_error = _tails.binomial_error(sizes.ravel(), rates.ravel(), shares.ravel())
    for i in np.flatnonzero(correlated):
        log_error[i] = _tails.log_correlated_error(
            int(sizes.flat[i]), rates.flat[i], shares.flat[i], correlations.flat[i]
        )
        error[i] = np.exp(log_error[i])
    return arguments.plain((log_error if log else error).reshape(sizes.shape))


def _exact_error(T: float, *values: Any) -> Any:
    return _exact.error(int(T), *map(arguments.as_fraction, values))


def wrong_votes_pmf(T: int, r: Numbers, *, correlation: Numbers = 0.0) -> np.ndarray:
    """The law of the number of wrong votes: P(R = k) for k = 0..T.

    Args:
        T: The number of voters, at most 10^6.
        r: Each voter's error rate. A `Fraction` gives an array of `Fraction`s.
        correlation: As in `ensemble_error`.

    Returns:
        An array whose last axis is k; any others come from broadcasting `r` and `correlation`.

    Examples:
        >>> wrong_votes_pmf(3, 0.25) * 64
        array([27., 27.,  9.,  1.])
    """
    T = int(arguments.single("T", arguments.count("T", T, most=MAX_LISTED_VOTERS)))
    rates, correlations = arguments.broadcast(
        r=arguments.probability("r", r),
        correlation=arguments.probability("correlation", correlation),
    )
    if arguments.holds_fraction(r):
        typed = np.broadcast(np.asarray(r), np.asarray(correlation))
        laws = np.array([_exact.pmf(T, *map(arguments.as_fraction, pair)) for pair in typed])
    else:
        pairs = zip(rates.flat, correlations.flat, strict=True)
        laws = np.exp([_tails.log_pmf(T, *pair) for pair in pairs])
    return laws.reshape(*rates.shape, T + 1)


def error_floor(r: Numbers, *, correlation: Numbers = 0.0) -> Any:
    """The limit of `ensemble_error` as T grows: the share of rows on which most voters err.

    Examples:
        >>> round(error_floor(0.3, correlation=0.1), 6)
        0.100401
    """
    rates, correlations = arguments.broadcast(
        r=arguments.probability("r", r),
        correlation=arguments.probability("correlation", correlation),
    )
    floor = _tails.beta_above_half(rates.ravel(), correlations.ravel())
    return arguments.plain(floor.reshape(rates.shape))


def members_needed(r: Numbers, target: Numbers, *, correlation: Numbers = 0.0) -> Any:
    """The smallest odd T whose error is at most `target`.

    An even T never helps: with a tie as half an error, it has the error of T - 1 voters.

    Raises:
        ValueError: If no T reaches the target. The message names the floor.

    Examples:
        >>> members_needed(0.3, [0.05, 0.01, 1e-6])
        array([ 17,  31, 131])
    """
    cases = arguments.broadcast(
        r=arguments.probability("r", r),
        target=arguments.probability("target", target),
        correlation=arguments.probability("correlation", correlation),
    )
    sizes = [_members_needed(*case) for case in zip(*(a.flat for a in cases), strict=True)]
    return arguments.plain(np.array(sizes, dtype=np.int64).reshape(cases[0].shape))


def _members_needed(r: float, target: float, correlation: float) -> int:
    if r <= target:
        return 1
    floor = min(r, error_floor(r, correlation=correlation))
    if target <= floor:
        raise ValueError(
            f"no number of members reaches an error of {target:g}: at rate {r:g} and "
            f"correlation {correlation:g} the floor is {floor:.6g}"
            + (", which is approached but never reached" if floor < r else ", that of one member")
        )
    # The slack lets a target that is met exactly, such as 0.028 at r = 0.1, survive rounding.
    log_target = math.log(target) + 1e-13
    limit = MAX_LISTED_VOTERS if correlation else MAX_VOTERS
    size = smallest_odd(
        lambda T: ensemble_error(T, r, correlation=correlation, log=True) <= log_target, limit
    )
    if size is None:
        raise ValueError(
            f"an error of {target:g} needs more than the limit of {limit:,} members "
            f"(the floor is {floor:.6g})"
        )
    return size


def smallest_odd(enough: Callable[[int], bool], limit: int) -> int | None:
    """The first odd size up to `limit` that is `enough`, given that all later ones are too."""
    sizes = range(1, limit + 1, 2)
    low = high = 0
    while not enough(sizes[high]):
        if high == len(sizes) - 1:
            return None
        low, high = high + 1, min(2 * high + 1, len(sizes) - 1)
    return sizes[bisect.bisect_left(sizes, True, low, high, key=enough)]


def variance_of_mean(variance: Numbers, T: Numbers, *, correlation: Numbers = 0.0) -> Any:
    """The variance of the mean of T members: `variance` (c + (1 - c)/T) at correlation c.

    The correlation may be negative, down to -1/(T - 1). A `Fraction` variance gives a `Fraction`.

    Examples:
        >>> variance_of_mean(4.0, 10, correlation=0.5)
        2.2
    """
    variances, sizes, c = arguments.broadcast(
        variance=arguments.non_negative("variance", variance),
        T=arguments.count("T", T),
        correlation=arguments.finite("correlation", correlation),
    )
    possible = (c <= 1) & (c >= -1 / np.maximum(sizes - 1, 1))
    arguments.require(possible, c, "correlation must be between -1/(T - 1) and 1")
    if arguments.holds_fraction(variance):
        exact = np.frompyfunc(arguments.as_fraction, 1, 1)
        variances, sizes, c = exact(variance), exact(T), exact(correlation)
    return arguments.plain(variances * ((1 + (sizes - 1) * c) / sizes))
