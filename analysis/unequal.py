"""Votes among independent voters who have their own error rates and weights."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from analysis import _arguments as arguments
from analysis import _exact, _weighted_sums
from analysis._arguments import Floats, Numbers

MAX_TOTAL_WEIGHT = 4_000_000  # in units of the weights' common divisor
MAX_ENUMERATED = 40


class Bracket(NamedTuple):
    """Two numbers between which the answer lies."""

    lower: float
    upper: float


class NotExactError(ValueError):
    """The answer can only be bracketed: see `unequal_error_bracket`."""


def unequal_ensemble_error(
    rates: Numbers, *, weights: Numbers | None = None, ties: Numbers = 0.0, log: bool = False
) -> Any:
    """The probability that the wrong voters hold more than half of the weight.

    Args:
        rates: Each voter's error rate, for up to 4,000,000 voters. `Fraction`s give a `Fraction`.
        weights: Each voter's weight; equal by default. Sums that are equal up to rounding tie, as
            0.1 + 0.2 does with 0.3.
        ties: The share of an error that a tie counts for.
        log: Return the natural logarithm, which stays accurate where the error underflows.

    Raises:
        NotExactError: For more than 40 voters, unless their weights are multiples of one unit
            and total at most 4,000,000 units. `unequal_error_bracket` takes any weights.

    Examples:
        >>> round(unequal_ensemble_error([0.1, 0.2, 0.3]), 6)
        0.098
        >>> round(unequal_ensemble_error([0.1, 0.2, 0.3], weights=[3, 1, 1]), 6)
        0.1
    """
    chances, sizes, tie_share = _read_voters(rates, weights, ties)
    if arguments.holds_fraction(rates):
        typed = np.frompyfunc(arguments.as_fraction, 1, 1)
        exact = _exact.unequal_error(
            list(typed(rates)), list(typed(sizes if weights is None else weights)), typed(ties)
        )
        return _exact.log(exact) if log else exact

    chances, sizes = chances[sizes > 0], sizes[sizes > 0]
    whole = _whole_multiples(sizes, single_precision=np.asarray(weights).dtype == np.float32)
    if whole is not None and whole.sum() <= _lattice_limit(len(whole)):
        log_error = _log_error(chances, whole.astype(np.int64), whole.sum() / 2, tie_share)
    elif len(sizes) <= MAX_ENUMERATED:
        sizes = sizes / sizes.max() if whole is None else whole
        # Whole numbers add up exactly, and miss half their total by 0 or by at least 1/2.
        slack = 0.25 if whole is not None else len(sizes) * sizes.sum() * np.finfo(float).eps
        log_error = _log_error(chances, sizes, sizes.sum() / 2, tie_share, slack)
    else:
        raise NotExactError(
            f"the error of more than {MAX_ENUMERATED} voters is exact only if their weights are "
            f"multiples of one unit and total at most {MAX_TOTAL_WEIGHT:,} units: round the "
            "weights, or call unequal_error_bracket for a lower and an upper bound"
        )
    return log_error if log else math.exp(log_error)


def unequal_error_bracket(
    rates: Numbers,
    *,
    weights: Numbers | None = None,
    ties: Numbers = 0.0,
    log: bool = False,
    resolution: int = 500_000,
) -> Bracket:
    """Bounds on `unequal_ensemble_error` for any weights; they are equal where it is exact.

    The weights are rounded to a grid, and the rounding is charged first wholly for the vote and
    then wholly against it. The bracket widens as the number of voters to the power 1.5.

    Args:
        rates: Each voter's error rate.
        weights: Each voter's weight.
        ties: The share of an error that a tie counts for.
        log: Return natural logarithms.
        resolution: The number of grid steps in the total weight, at most 4,000,000. The width
            falls, and the time grows, in proportion.

    Examples:
        >>> rates = np.linspace(0.3, 0.45, 60)
        >>> lower, upper = unequal_error_bracket(rates, weights=np.log((1 - rates) / rates))
        >>> round(lower, 4), round(upper, 4)
        (0.0174, 0.0174)
    """
    chances, sizes, tie_share = _read_voters(rates, weights, ties)
    steps = arguments.count("resolution", resolution, most=MAX_TOTAL_WEIGHT)
    try:
        exact = unequal_ensemble_error(chances, weights=weights, ties=tie_share, log=log)
    except NotExactError:
        scaled = sizes / sizes.max()
        scaled *= arguments.single("resolution", steps) / scaled.sum()
        grid = np.rint(scaled).astype(np.int64)
        # The margin covers the rounding of these float sums themselves.
        half, residue, margin = scaled.sum() / 2, scaled - grid, 1e-6
        lower = _log_error(chances, grid, half - residue[residue < 0].sum() + margin, 0.0)
        upper = _log_error(chances, grid, half - residue[residue > 0].sum() - margin, 1.0)
        return Bracket(lower, upper) if log else Bracket(math.exp(lower), math.exp(upper))
    return Bracket(exact, exact)


def _read_voters(rates: Numbers, weights: Any, ties: Numbers) -> tuple[Floats, Floats, float]:
    chances = arguments.vector("rates", arguments.probability("rates", rates))
    arguments.count("the number of voters", len(chances), most=MAX_TOTAL_WEIGHT)
    sizes = arguments.weights_for(weights, len(chances), "voter")
    return chances, sizes, arguments.single("ties", arguments.probability("ties", ties))


def _lattice_limit(voters: int) -> int:
    """The total weight up to which convolving beats listing the outcomes."""
    return MAX_TOTAL_WEIGHT if voters > MAX_ENUMERATED else 2 ** (voters // 2)


def _whole_multiples(weights: Floats, *, single_precision: bool) -> Floats | None:
    """The smallest whole numbers in the weights' ratios, or None if they have no common unit."""
    if not (weights.max() < 2**50 / len(weights) and (weights == np.floor(weights)).all()):
        eps = float(np.finfo(np.float32 if single_precision else np.float64).eps)
        ratios, units = weights / weights.max(), 1
        # Denominators this small almost never fit a number to within rounding by chance.
        most_units = int(eps**-0.4)
        while (off := np.abs(np.rint(ratios * units) / units - ratios) > 4 * eps * ratios).any():
            fraction = Fraction(ratios[off][0]).limit_denominator(most_units)
            previous, units = units, math.lcm(units, fraction.denominator)
            if not previous < units <= most_units:
                return None
        weights = np.rint(ratios * units)
    return weights / np.gcd.reduce(weights.astype(np.int64))


def _log_error(
    rates: Floats, weights: np.ndarray, half: float, ties: float, slack: float = 0.0
) -> float:
    """ln(P(S > half) + ties P(S = half)), where S within `slack` of `half` counts as equal."""
    half -= weights[rates == 1].sum()
    uncertain = (rates > 0) & (rates < 1) & (weights > 0)
    log_odds, weights = special.logit(rates[uncertain]), weights[uncertain]
    log_error = _log_mixed_tail(log_odds, weights, half, ties, slack)
    if log_error < math.log(0.9):
        return log_error
    # Near 1 the digits are in the chance of being right, which is the mirrored problem.
    log_right = _log_mixed_tail(-log_odds, weights, weights.sum() - half, 1 - ties, slack)
    return math.log1p(-math.exp(log_right))


def _log_mixed_tail(
    log_odds: Floats, weights: np.ndarray, half: float, ties: float, slack: float
) -> float:
    """ln((1 - ties) P(S > half) + ties P(S >= half)), in which nothing cancels."""
    shares = np.array([1 - ties, ties])
    used = shares > 0
    if weights.dtype == np.int64:
        firsts = np.array([math.floor(half) + 1, math.ceil(half)])[used].tolist()
        by_first = {k: _weighted_sums.log_tail(log_odds, weights, k) for k in set(firsts)}
        tails = [by_first[k] for k in firsts]
    else:
        thresholds = np.array([half + slack, half - slack])[used]
        tails = _weighted_sums.log_tails_by_halves(log_odds, weights, thresholds)
    return float(np.logaddexp.reduce(np.log(shares[used]) + tails))
