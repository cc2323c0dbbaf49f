"""Why a real ensemble errs as often as it does, and whether more members would help."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from analysis import _arguments as arguments
from analysis._arguments import Floats
from analysis._report import table
from analysis._votes import Tally, Votes
from analysis.curve import checked_tally, measure_curve
from analysis.voting import ensemble_error, error_floor, smallest_odd

MAX_ADVISED_MEMBERS = 100_001

_FEWEST_TO_FIT = 7  # a shorter curve has too few odd sizes to show how it levels off
_ORIGIN_UNKNOWN = (
    "If these are training rows, none of this holds for new ones: pass inbag. "
    "If they are not, pass held_out=True."
)


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` found. Errors are those of the hard vote, with ties drawn at random.

    A figure that does not apply, or that the votes are too few to give, is None.

    Attributes:
        members: The number of members, T.
        rows: The number of rows with positive weight and at least one vote that counts.
        n_classes: The number of labels in the votes and in y.
        voters_per_row: The mean number of votes that count: T, or about 0.368 T out of bag.
        out_of_bag: Whether only out-of-bag votes were counted.
        member_error: The mean error of one member.
        correlation: The correlation between two members' mistakes.
        independent_error: The binomial error of T such members. Two classes only.
        correlated_error: The beta-binomial error at that correlation. Two classes only.
        observed_error: The error of the votes that count.
        predicted_error: The error of all T members. Out of bag, the measured curve is extended
            to T. Otherwise it is the observed error, which speaks for new rows only if these are.
        floor: The limit of that extension as members are added. It is an estimate, not a bound.
        members_needed: The smallest odd size whose error is at most `floor + tolerance`.
        tolerance: As passed to `diagnose`.
        curve: The result of `error_curve`.
        held_out: Whether the caller said that no member was fitted on these rows.
    """

    members: int
    rows: int
    n_classes: int
    voters_per_row: float
    out_of_bag: bool
    member_error: float
    correlation: float | None
    independent_error: float | None
    correlated_error: float | None
    observed_error: float
    predicted_error: float | None
    floor: float | None
    members_needed: int | None
    tolerance: float
    curve: Floats = field(repr=False, compare=False)
    held_out: bool = False

    def __str__(self) -> str:
        source, caution = "held out", ""
        if self.out_of_bag:
            source = f"out of bag, {self.voters_per_row:.0f} a row"
        elif not self.held_out:
            source, caution = "origin not stated", _ORIGIN_UNKNOWN
        correlation = None if self.correlation is None else f"{self.correlation:.3f}"
        predicted = self.predicted_error if self.out_of_bag else None
        figures = {
            "error of one member": _percent(self.member_error),
            "correlation of mistakes": correlation,
            "formula for independent members": _percent(self.independent_error),
            "formula with that correlation": _percent(self.correlated_error),
            "observed error": _percent(self.observed_error),
            f"predicted for all {self.members:,} members": _percent(predicted),
            "floor, with unlimited members": _percent(self.floor),
        }
        return "\n".join(
            [
                f"Hard votes of {self.members:,} members on {self.rows:,} rows ({source}), "
                f"{self.n_classes} classes",
                table([(name, value) for name, value in figures.items() if value is not None]),
                *filter(None, [self._cause(), self._advice(), caution]),
            ]
        )

    def _cause(self) -> str:
        if self.independent_error is None or self.correlated_error is None:
            return "The two-class formulas do not apply." if self.n_classes > 2 else ""
        if self.correlated_error > 1.1 * self.independent_error:
            return "Members err on the same rows, so the vote is worse than the formula says."
        return "Correlation explains little here."

    def _advice(self) -> str:
        if self.floor is None or self.predicted_error is None:
            return "There are too few votes for each row to say what more members would do."
        gain, near = self.predicted_error - self.floor, f"{100 * self.tolerance:.2g} points"
        if gain < -self.tolerance:
            return "More members would hurt: on the rows in doubt, most of them are wrong."
        if self.members_needed is None:
            return f"Coming within {near} of the floor takes over {MAX_ADVISED_MEMBERS:,} members."
        reach = f"a size of {self.members_needed:,} is within {near} of the floor."
        if gain <= self.tolerance:
            return f"More members would not help: {reach}"
        return f"More members would gain up to {100 * gain:.2f} points: {reach}"


def _percent(share: float | None) -> str | None:
    if share is None:
        return None
    return f"{share:.1e}" if 0 < share < 1e-4 else f"{share:.2%}"


def diagnose(
    votes: ArrayLike,
    y: ArrayLike,
    *,
    inbag: ArrayLike | None = None,
    held_out: bool = False,
    weights: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    tolerance: float = 0.001,
    seed: int = 0,
) -> Diagnosis:
    """Explain the error of a hard vote among interchangeable members, such as a forest's trees.

    Args:
        votes: (T, n) labels predicted by each of up to 20,000 members.
        y: (n,) true labels.
        inbag: (T, n) draw counts, if these are the training rows. Only out-of-bag votes then count.
        held_out: Say that no member was fitted on these rows. With neither this nor `inbag`, the
            report says that its figures may not hold for new rows.
        weights: (n,) row weights. A row of weight 0 is ignored, whatever it holds.
        classes: If the votes are class indices, as from the trees of a scikit-learn forest, the
            label of each index.
        tolerance: How near to the floor `members_needed` must come. 0.001 is a tenth of a point.
        seed: Fixes the random subsets that the curve needs with more than two classes.

    Returns:
        A record that prints as a short report.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> difficulty = rng.beta(1, 4, size=20_000)
        >>> y = rng.integers(2, size=20_000)
        >>> report = diagnose(y ^ (rng.random((101, 20_000)) < difficulty), y)
        >>> round(report.member_error, 2), round(report.correlation, 2), report.members
        (0.2, 0.17, 101)
    """
    tolerance = arguments.single(
        "tolerance", arguments.probability("tolerance", tolerance, strict=True)
    )
    if held_out and inbag is not None:
        raise ValueError("pass inbag for training rows or held_out=True for others, not both")
    checked = Votes(votes, y, inbag, weights, classes)
    tally, T = checked_tally(checked), len(checked.matrix)
    curve = measure_curve(tally, seed)
    r = min(float(tally.weights @ (1 - tally.right / tally.voters)), 1.0)
    c = _correlation(tally)
    two_classes = tally.counts.shape[1] <= 2
    observed = float(tally.weights @ tally.row_errors())

    trend = _trend(tally, curve, r, c)
    predicted = observed if inbag is None else trend.error(T) if trend else None
    independent = ensemble_error(T, r, ties=0.5) if two_classes else None
    modelled = two_classes and c is not None
    return Diagnosis(
        members=T,
        rows=len(tally.truth),
        n_classes=tally.counts.shape[1],
        voters_per_row=float(tally.voters.mean()),
        out_of_bag=inbag is not None,
        member_error=r,
        correlation=c,
        independent_error=independent,
        correlated_error=(
            ensemble_error(T, r, ties=0.5, correlation=max(c or 0, 0)) if modelled else None
        ),
        observed_error=observed,
        predicted_error=predicted,
        floor=trend.floor if trend else None,
        members_needed=_members_needed(trend, curve, tolerance) if trend else None,
        tolerance=tolerance,
        curve=curve,
        held_out=held_out,
    )


def _correlation(tally: Tally) -> float | None:
    """From how often two different members err on one row; None if that is undefined."""
    paired = tally.voters > 1
    voters, weights = tally.voters[paired], tally.weights[paired]
    wrong = voters - tally.right[paired]
    if not wrong.any() or (wrong == voters).all():
        return None
    r = np.average(wrong / voters, weights=weights)
    both = np.average(wrong * (wrong - 1) / (voters * (voters - 1)), weights=weights)
    return float(np.clip((both - r**2) / (r * (1 - r)), -1, 1))


class _Trend(NamedTuple):
    """A smooth continuation of the measured curve, which follows it from size `start` on."""

    error: Callable[[int], float]
    floor: float
    start: int


def _trend(tally: Tally, curve: Floats, r: float, c: float | None) -> _Trend | None:
    """Continue the curve from its last point, along a shape scaled to its last three quarters.

    The beta-binomial model alone can miss the level by a point or more, so it gives only the shape.
    """
    last = len(curve)
    if c is None:
        unanimous = tally.voters.max() > 1
        return _Trend(lambda _: float(curve[-1]), float(curve[-1]), 1) if unanimous else None
    shape: Callable[[int], float]
    if tally.counts.shape[1] <= 2:
        # A correlation below its own sampling noise would turn r = 0.499 into a floor of 0.
        c = min(max(c, 1 / math.sqrt((tally.voters * (tally.voters - 1)).sum() / 2)), 1)
        shape = lambda t: ensemble_error(t, r, ties=0.5, correlation=c)  # noqa: E731
        limit = error_floor(r, correlation=c)
    elif last >= _FEWEST_TO_FIT:
        shape, limit = lambda t: 1 / t, 0.0
    else:
        return None

    scale, start, at_last = 1.0, last, shape(last)
    if last >= _FEWEST_TO_FIT:
        start = max(last // 4, 3)
        sizes = np.unique(np.geomspace(start, last, 16).round().astype(int))
        rise = np.array([shape(int(t)) for t in sizes]) - at_last
        if np.abs(rise).max() > 1e-12:
            scale = rise @ (curve[sizes - 1] - curve[-1]) / (rise @ rise)
    # A curve that is still falling fast must level off before it passes 0 or 1.
    change = scale * (limit - at_last)
    floor = float(np.clip(curve[-1] + change, 0, 1))
    ahead = (floor - curve[-1]) / change if change else 1.0

    def error(t: int) -> float:
        return float(curve[-1] + scale * (shape(t) - at_last) * (ahead if t > last else 1))

    return _Trend(error, floor, start)


def _members_needed(trend: _Trend, curve: Floats, tolerance: float) -> int | None:
    """Read from the curve where it is steep, and from the trend where noise would dominate."""
    target = trend.floor + tolerance
    if max(trend.error(trend.start), curve[-1]) <= target:
        too_small = np.flatnonzero(curve[: trend.start : 2] > target)
        return int(2 * too_small[-1] + 3) if too_small.size else 1
    return smallest_odd(
        lambda t: t >= trend.start and trend.error(t) <= target, MAX_ADVISED_MEMBERS
    )
