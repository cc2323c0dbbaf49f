"""Tails of S, the total weight of the wrong voters, when voters err independently.

Rates lie strictly between 0 and 1 and weights are positive. Results are logarithms.
"""

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy import special

from analysis._arguments import Floats

Integers = NDArray[np.int64]

MAX_DIRECT_STEPS = 3 * 10**8


def log_tail(log_odds: Floats, weights: Integers, k: int) -> float:
    """ln P(S >= k) for whole weights, given each voter's log-odds of being wrong."""
    total = int(weights.sum())
    if k <= 0:
        return 0.0
    if k > total:
        return -np.inf
    # An FFT is accurate only near the middle of a law. Tilting moves the middle to k.
    tilt = _tilt(log_odds, weights, k - 0.5)
    tilted = log_odds + tilt * weights
    law = _law(tilted, weights)
    damping = np.exp(-tilt * np.arange(total + 1 - k))
    tail = law[k:] @ damping
    if tail < 1e-6 * np.linalg.norm(law) * np.linalg.norm(damping):
        # Lumpy weights left almost no mass near k, so the FFT's noise would show.
        return _log_tail_directly(log_odds, weights, k)
    log_scale = np.sum(special.log_expit(-log_odds) - special.log_expit(-tilted))
    return float(log_scale - tilt * k + np.log(tail))


def _tilt(log_odds: Floats, weights: Integers, mean: float) -> float:
    """The tilt of at least 0 that raises the mean of S to `mean`."""

    def excess(tilt: float) -> float:
        return np.sum(weights * special.expit(log_odds + tilt * weights)) - mean

    if excess(0) >= 0:
        return 0.0
    # At this tilt the voters who are right weigh under 1/2 in expectation.
    enough = np.max((np.log(4 * weights.sum()) - log_odds) / weights)
    return scipy.optimize.brentq(excess, 0, enough, rtol=1e-6, maxiter=500)


def _law(log_odds: Floats, weights: Integers) -> Floats:
    """P(S = s) for every s: the product of each voter's polynomial, right + wrong z^weight."""
    law = np.ones(1)
    # Voters whose weights are within a factor of two share an array with little padding.
    magnitude = np.frexp(weights)[1]
    for level in np.unique(magnitude):
        odds, sizes = log_odds[magnitude == level], weights[magnitude == level]
        factors = np.zeros((len(sizes), sizes.max() + 1))
        factors[:, 0] = special.expit(-odds)
        factors[np.arange(len(sizes)), sizes] = special.expit(odds)
        while len(factors) > 1:
            if len(factors) % 2:
                factors = np.vstack([factors, np.eye(1, factors.shape[1])])
            factors = _multiply(factors[::2], factors[1::2])[:, : sizes.sum() + 1]
        law = _multiply(law, factors[0])
    return law


def _multiply(a: Floats, b: Floats) -> Floats:
    """Products of the polynomials along the last axis."""
    length = a.shape[-1] + b.shape[-1] - 1
    padded = scipy.fft.next_fast_len(length, real=True)
    spectrum = scipy.fft.rfft(a, padded) * scipy.fft.rfft(b, padded)
    return scipy.fft.irfft(spectrum, padded)[..., :length]


def _log_tail_directly(log_odds: Floats, weights: Integers, k: int) -> float:
    """`log_tail` one voter at a time, lightest first: slow, but nothing can cancel."""
    order = np.argsort(weights)
    if np.minimum(np.cumsum(weights[order]), k).sum() > MAX_DIRECT_STEPS:
        raise ValueError(
            f"these weights are too uneven to sum within the limit of {MAX_DIRECT_STEPS:,} "
            "steps: round them to smaller whole numbers, or lower the bracket's resolution"
        )
    logs, log_lost = np.zeros(1), -np.inf  # logs[s] is ln P(S = s so far), for s below k
    for odds, weight in zip(log_odds[order], weights[order], strict=True):
        wrong, room = logs + special.log_expit(odds), max(k - weight, 0)
        log_lost = np.logaddexp.reduce(wrong[room:], initial=log_lost)
        grown = min(len(logs) + weight, k) - len(logs)
        logs = np.append(logs + special.log_expit(-odds), np.full(grown, -np.inf))
        logs[weight:] = np.logaddexp(logs[weight:], wrong[:room])
    return float(log_lost)


def log_tails_by_halves(log_odds: Floats, weights: Floats, thresholds: Floats) -> list[float]:
    """ln P(S > threshold) for real weights, by listing the outcomes of each half of the voters."""
    sums, logs = _outcomes(log_odds[::2], weights[::2])
    other_sums, other_logs = _outcomes(log_odds[1::2], weights[1::2])
    other_tail = np.append(np.logaddexp.accumulate(other_logs[::-1])[::-1], -np.inf)
    firsts = (np.searchsorted(other_sums, limit - sums, side="right") for limit in thresholds)
    return [float(special.logsumexp(logs + other_tail[first])) for first in firsts]


def _outcomes(log_odds: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Every outcome's value of S, in increasing order, and its log-probability."""
    sums, logs = np.zeros(1), np.zeros(1)
    for odds, weight in zip(log_odds, weights, strict=True):
        sums = np.concatenate([sums, sums + weight])
        logs = np.concatenate([logs + special.log_expit(-odds), logs + special.log_expit(odds)])
    order = np.argsort(sums)
    return sums[order], logs[order]
