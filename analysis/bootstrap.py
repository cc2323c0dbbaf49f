"""The law of the bootstrap, and a test that drawn samples follow it."""

import decimal
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from analysis import _arguments as arguments
from analysis._arguments import Floats
from analysis._report import table

MAX_PMF_ROWS = 10**7
MAX_PMF_DRAWS = 200_000


def exclusion_probability(n: ArrayLike, draws: ArrayLike | None = None) -> Any:
    """The probability that a given row is never drawn: (1 - 1/n)^draws.

    Args:
        n: The number of rows.
        draws: The number of draws with replacement; `n` by default.

    Examples:
        >>> exclusion_probability([2, 10, 10**17]).round(5)
        array([0.25   , 0.34868, 0.36788])
    """
    rows, drawn = _sizes(n, draws)
    return arguments.plain(np.exp(special.xlog1py(drawn, -1 / rows)))


def _sizes(n: ArrayLike, draws: ArrayLike | None) -> tuple[Floats, ...]:
    rows = arguments.count("n", n)
    drawn = rows if draws is None else arguments.count("draws", draws, least=0)
    return arguments.broadcast(n=rows, draws=drawn)


def distinct_rows_pmf(n: int, draws: int | None = None) -> Floats:
    """The law of the number D of distinct rows in a sample: P(D = d) for d = 0..n.

    Args:
        n: The number of rows, at most 10^7.
        draws: The number of draws, `n` by default and at most 200,000.

    Examples:
        >>> distinct_rows_pmf(3) * 27
        array([ 0.,  3., 18.,  6.])
    """
    n = int(arguments.single("n", arguments.count("n", n, most=MAX_PMF_ROWS)))
    drawn = arguments.count("draws", n if draws is None else draws, least=0, most=MAX_PMF_DRAWS)
    repeat, fresh = np.arange(n + 1) / n, np.arange(n, -1, -1) / n
    law = np.zeros(n + 2)
    law[0] = 1
    # Only law[low:high] has not underflowed, which cuts the work from n^2 to n^1.5.
    low, high, tiny = 0, 1, np.finfo(float).tiny
    for _ in range(int(arguments.single("draws", drawn))):
        moved = law[low:high] * fresh[low:high]
        law[low:high] *= repeat[low:high]
        law[low + 1 : high + 1] += moved
        if law[high] >= tiny:
            high += 1
        while law[low] < tiny:
            law[low] = 0
            low += 1
    return law[:-1]


def distinct_rows_moments(n: ArrayLike, draws: ArrayLike | None = None) -> tuple[Any, Any]:
    """The mean and the variance of the number of distinct rows in a sample, at any size.

    Examples:
        >>> [round(moment, 6) for moment in distinct_rows_moments(10)]
        [6.513216, 0.992795]
    """
    mean, variance = np.vectorize(_equal_chance_moments, otypes=[float, float])(*_sizes(n, draws))
    return arguments.plain(mean), arguments.plain(variance)


def _equal_chance_moments(rows: float, draws: float) -> tuple[float, float]:
    """The closed form, with digits enough for terms of size n^2 to cancel down to 1/n."""
    if draws < 2:
        return draws, 0.0
    with decimal.localcontext(decimal.Context(prec=30 + 4 * len(str(int(rows))))):
        n = decimal.Decimal(int(rows))
        one_out, two_out = (1 - 1 / n) ** int(draws), (1 - 2 / n) ** int(draws)
        missed = n * one_out
        return float(n - missed), float(missed + n * (n - 1) * two_out - missed**2)


def _distinct_moments(chances: Floats, rows: Floats, draws: float) -> tuple[float, float]:
    """The mean and variance of D when `rows[i]` rows each have draw probability `chances[i]`."""
    log_out = special.xlog1py(draws, -chances)
    inside = -np.expm1(log_out)
    variance = rows @ (inside * np.exp(log_out))
    # Two rows' covariance is the sum over k >= 1 of (-1)^k b_i(k) b_j(k) / C(draws, k), with b the
    # binomial law of a row's count. So the sum over pairs is a square, and takes linear time.
    log_ways = 0.0
    for k in range(1, int(min(draws, 60)) + 1):
        log_ways += math.log((draws - k + 1) / k)
        log_term = log_ways / 2 + special.xlogy(k, chances) + special.xlog1py(draws - k, -chances)
        term = np.exp(log_term)
        variance += (-1) ** k * ((rows @ term) ** 2 - rows @ term**2)
    return float(rows @ inside), max(float(variance), 0.0) if draws > 1 else 0.0


def oob_members_needed(
    n: ArrayLike, risk: ArrayLike = 0.01, *, draws: ArrayLike | None = None
) -> Any:
    """Enough members to give every row an out-of-bag vote, with probability 1 - `risk` or more.

    This is the smallest T with n (1 - q)^T <= `risk`, where q is `exclusion_probability`. It is a
    union bound: always enough, and at a large `risk` possibly more than the fewest that would do.

    Examples:
        >>> oob_members_needed(10_000)
        31
    """
    rows, drawn = _sizes(n, draws)
    rows, drawn, risks = arguments.broadcast(
        n=rows, draws=drawn, risk=arguments.probability("risk", risk, strict=True)
    )
    arguments.require(rows > 1, rows, "a lone row is in every bag, so n must be at least 2")
    with np.errstate(divide="ignore", over="ignore"):
        log_out = special.xlog1py(drawn, -1 / rows)
        log_in = np.where(log_out < -1, np.log1p(-np.exp(log_out)), np.log(-np.expm1(log_out)))
        members = np.maximum(np.ceil((np.log(risks) - np.log(rows)) / log_in), 1)
    rule = "draws is so large that almost no row is ever left out: it takes over 10^15 members"
    arguments.require(members < 1e15, drawn, rule)
    return arguments.plain(members.astype(np.int64))


@dataclass(frozen=True)
class BootstrapCheck:
    """What `check_bootstrap` saw, beside what a true bootstrap gives.

    Attributes:
        members: The number of samples.
        rows: The number of rows of positive weight.
        draws: The number of draws in a sample.
        observed_exclusion: The share of rows left out, averaged over samples.
        expected_exclusion: Its exact expectation.
        observed_distinct: The mean number of distinct rows in a sample.
        expected_distinct: Its exact expectation.
        observed_distinct_variance: Its variance over the samples; NaN for one sample.
        expected_distinct_variance: The exact variance.
        p_value: Small when a true bootstrap would rarely give such counts, and 0 when it never
            would. It is the smallest of `p_values` times their number.
        p_values: The p-value of each test that applied, by name.
    """

    members: int
    rows: int
    draws: int
    observed_exclusion: float
    expected_exclusion: float
    observed_distinct: float
    expected_distinct: float
    observed_distinct_variance: float
    expected_distinct_variance: float
    p_value: float
    p_values: dict[str, float]

    def __str__(self) -> str:
        figures = {
            "share left out": (self.observed_exclusion, self.expected_exclusion),
            "distinct rows": (self.observed_distinct, self.expected_distinct),
            "their variance": (self.observed_distinct_variance, self.expected_distinct_variance),
        }
        lines = [(name, f"{seen:.6g}", f"{exact:.6g}") for name, (seen, exact) in figures.items()]
        weakest = min(self.p_values, key=self.p_values.__getitem__)
        return (
            f"{self.members:,} samples of {self.draws:,} draws from {self.rows:,} rows\n"
            f"{table([('', 'observed', 'exact'), *lines])}\n"
            f"p-value {self.p_value:.3g} (lowest: {weakest})"
        )


def check_bootstrap(
    inbag: ArrayLike, *, weights: ArrayLike | None = None, draws: int | None = None
) -> BootstrapCheck:
    """Test whether samples are independent draws with replacement.

    It tests the mean and the spread of the number of distinct rows, and how evenly the rows are
    drawn. Samples of different sizes, or a draw of a row of weight 0, give a p-value of 0.

    Args:
        inbag: (T, n) counts of how often each member drew each row.
        weights: (n,) relative draw probabilities; equal by default.
        draws: The number of draws each sample should have; by default, as many as they do have.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> check_bootstrap(rng.multinomial(100, [0.01] * 100, size=50)).p_value > 0.01
        True
        >>> check_bootstrap(rng.poisson(1, size=(50, 100))).p_value
        0.0
    """
    counts = arguments.inbag_counts(inbag)
    if counts.dtype == bool:
        raise ValueError("inbag must hold counts: booleans do not say how often a row was drawn")
    row_weights = arguments.weights_for(weights, counts.shape[1], "row")
    live = row_weights > 0
    chances = row_weights[live] / row_weights.max()
    chances /= chances.sum()
    sizes, totals = counts.sum(axis=1, dtype=np.int64), counts.sum(axis=0, dtype=np.int64)
    stated = np.median(sizes).round() if draws is None else draws
    draws = int(arguments.single("draws", arguments.count("draws", stated, least=0)))

    distinct = np.count_nonzero(counts, axis=1)
    levels, repeats = np.unique(chances, return_counts=True)
    mean, variance = _distinct_moments(levels, repeats.astype(float), draws)
    p_values = _distinct_p_values(distinct, mean, variance) | _evenness_p(totals[live], chances)
    if (sizes != draws).any():
        p_values["size of each sample"] = 0.0
    if totals[~live].any():
        p_values["rows of weight 0"] = 0.0
    return BootstrapCheck(
        members=len(counts),
        rows=len(chances),
        draws=draws,
        observed_exclusion=float(1 - distinct.mean() / len(chances)),
        expected_exclusion=float(np.exp(special.xlog1py(draws, -chances)).mean()),
        observed_distinct=float(distinct.mean()),
        expected_distinct=mean,
        observed_distinct_variance=float(distinct.var(ddof=1)) if len(counts) > 1 else math.nan,
        expected_distinct_variance=variance,
        p_value=min(1.0, len(p_values) * min(p_values.values())),
        p_values=p_values,
    )


def _distinct_p_values(distinct: np.ndarray, mean: float, variance: float) -> dict[str, float]:
    """Two-sided tests of the mean and, where D is near enough to normal, of its spread."""
    T = len(distinct)
    gap, spread = abs(float(distinct.sum()) - T * mean), max(T * variance, 1e-12)
    if spread >= 100:
        one_side = special.ndtr((0.5 - gap) / math.sqrt(spread))
    else:
        # Bennett's inequality, since a normal tail would raise false alarms on so few events.
        one_side = math.exp(gap - (spread + gap) * math.log1p(gap / spread))
    sides = {"mean of distinct rows": one_side}
    if T >= 10 and variance >= 9:
        squares = ((distinct - mean) ** 2).sum() / variance
        sides["spread of distinct rows"] = min(
            special.chdtr(T, squares), special.chdtrc(T, squares)
        )
    return {name: min(1.0, 2 * float(side)) for name, side in sides.items()}


def _evenness_p(totals: np.ndarray, chances: Floats) -> dict[str, float]:
    """Pearson's test of each row's total, with rare rows pooled until the test is sound."""
    order = np.argsort(chances, kind="stable")
    expected = chances[order] * totals.sum()
    # A pool closes at each multiple of 20 expected draws. Rarest first, so that none falls far
    # short of 20; what remains at the end joins the last pool.
    pool = np.minimum((np.cumsum(expected) - expected) // 20, max(totals.sum() // 20 - 1, 0))
    _, pool = np.unique(pool, return_inverse=True)
    if pool[-1] == 0:
        return {}
    seen, due = np.bincount(pool, totals[order]), np.bincount(pool, expected)
    pearson = ((seen - due) ** 2 / due).sum()
    return {"evenness over rows": float(special.chdtrc(len(due) - 1, pearson))}
