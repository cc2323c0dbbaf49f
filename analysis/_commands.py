"""What each subcommand computes. Arguments are the parsed options; results are named figures."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import analysis
from analysis import _arguments as arguments
from analysis import _exact
from analysis._numerals import Number


class Figure(NamedTuple):
    """One line of an answer. `log` lets a probability be shown where a float underflows."""

    key: str
    label: str
    value: Any
    log: float | None = None


def _vote_error(key: str, label: str, error: Callable[..., Any], **options: Any) -> Figure:
    value = error(**options)
    log = _exact.log(value) if isinstance(value, Fraction) else error(log=True, **options)
    return Figure(key, label, value, log)


def _with_ties(error: Callable[..., Any], ties: Number | None, can_tie: bool) -> list[Figure]:
    """The error under the given rule for ties, or else under both usual rules."""
    if ties is not None or not can_tie:
        return [_vote_error("error", "ensemble error", error, ties=ties or 0)]
    return [
        _vote_error("error", "ensemble error, a tie is no error", error, ties=0),
        _vote_error("error_ties_half", "ensemble error, a tie is half an error", error, ties=0.5),
    ]


def _floor(rate: Number, correlation: Number) -> list[Figure]:
    floor = analysis.error_floor(rate, correlation=correlation)
    return [Figure("floor", "floor, with unlimited members", floor)] if correlation else []


def error(members: int, rate: Number, correlation: Number, ties: Number | None) -> list[Figure]:
    """The probability that a majority vote is wrong."""

    def compute(**options: Any) -> Any:
        return analysis.ensemble_error(members, rate, correlation=correlation, **options)

    return _with_ties(compute, ties, members % 2 == 0) + _floor(rate, correlation)


def votes(members: int, rate: Number, correlation: Number) -> list[Figure]:
    """The probability of each number of wrong votes."""
    law = analysis.wrong_votes_pmf(members, rate, correlation=correlation)
    return [Figure(str(k), f"P(R = {k})", chance) for k, chance in enumerate(law.tolist())]


def unequal(rates: list[Number], weights: list[Number] | None, ties: Number | None) -> list[Figure]:
    """The error of voters who have their own rates and weights."""

    def compute(**options: Any) -> Any:
        return analysis.unequal_ensemble_error(rates, weights=weights, **options)

    try:
        figures = _with_ties(compute, ties, weights is not None or len(rates) % 2 == 0)
    except analysis.NotExactError:
        lower, upper = analysis.unequal_error_bracket(rates, weights=weights, log=True)
        return [
            Figure("lower", "ensemble error is at least", math.exp(lower), lower),
            Figure("upper", "ensemble error is at most", math.exp(upper), upper),
        ]
    if len(figures) == 2 and figures[0].log == figures[1].log:
        return [figures[0]._replace(label="ensemble error")]
    return figures


def plurality(members: int, probabilities: list[Number], true_class: int) -> list[Figure]:
    """The error of a plurality vote among several classes."""
    value = analysis.plurality_error(members, probabilities, true_class)
    return [Figure("error", "ensemble error, ties drawn at random", value)]


def members(rate: Number, target: Number, correlation: Number) -> list[Figure]:
    """The fewest members that reach a target error."""
    T = analysis.members_needed(rate, target, correlation=correlation)
    try:
        reached = error(T, rate, correlation, None)
    except ValueError:  # the size is the answer, even where its error is too long as a fraction
        reached = error(T, float(rate), correlation, None)
    return [Figure("members", "members needed", T), *reached]


def variance(variance: Number, members: int, correlation: Number) -> list[Figure]:
    """The variance of the mean of correlated members."""
    if isinstance(correlation, Fraction):
        variance = arguments.as_fraction(variance)
    value = analysis.variance_of_mean(variance, members, correlation=correlation)
    return [Figure("variance", "variance of the mean", value)]


def bootstrap(rows: int, draws: int | None, risk: Number) -> list[Figure]:
    """What a bootstrap sample leaves out."""
    left_out = analysis.exclusion_probability(rows, draws)
    mean, spread = analysis.distinct_rows_moments(rows, draws)
    arguments.probability("risk", risk, strict=True)
    try:
        needed = analysis.oob_members_needed(rows, float(risk), draws=draws)
    except ValueError:  # the input is valid, so no number within the limit is enough
        needed = None
    return [
        Figure("exclusion", "chance that a row is left out", left_out),
        Figure("distinct_mean", "distinct rows, mean", mean),
        Figure("distinct_variance", "distinct rows, variance", spread),
        Figure("oob_members", "members for every row to be out of bag", needed),
    ]


def holdout(errors: int, rows: int, delta: Number) -> list[Figure]:
    """An upper bound on the true error, from mistakes on fresh rows."""
    bound = analysis.holdout_bound(errors, rows, delta=float(delta))
    return [
        Figure("observed", "observed error", errors / rows),
        Figure("bound", f"upper bound, which fails with chance {float(delta):g}", bound),
    ]


def adaboost(errors: list[Number], classes: int, learning_rate: Number) -> list[Figure]:
    """An upper bound on AdaBoost's training error."""
    rates, step = [float(rate) for rate in errors], float(learning_rate)
    bound = analysis.adaboost_bound(rates, n_classes=classes, learning_rate=step)
    return [Figure("bound", "training error is at most", bound)]
