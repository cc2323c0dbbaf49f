"""Certificates: upper bounds on an ensemble's error."""

import math
from typing import Any, Literal

import numpy as np
import scipy
from numpy.typing import ArrayLike
from scipy import special

from analysis import _arguments as arguments
from analysis._tails import beta_quantile_above
from analysis._votes import Votes

MAX_TANDEM_MEMBERS = 5_000

_BLOCK_ROWS = 8192


def holdout_bound(errors: ArrayLike, n: ArrayLike, *, delta: ArrayLike = 0.05) -> Any:
    """An upper bound on the true error that holds with probability 1 - `delta` or more.

    This is the one-sided Clopper-Pearson limit. The rows must be fresh: it is not valid for the
    out-of-bag error, or for rows on which the model was chosen.

    Args:
        errors: The number of mistakes, not their rate.
        n: The number of held-out rows.
        delta: The chance that the bound fails.

    Examples:
        >>> round(holdout_bound(0, 100), 4)
        0.0295
    """
    wrong, rows, risk = arguments.broadcast(
        errors=arguments.count("errors, a count of mistakes,", errors, least=0),
        n=arguments.count("n", n, most=10**12),
        delta=arguments.probability("delta", delta, strict=True),
    )
    arguments.require(wrong <= rows, wrong, "errors cannot exceed n")
    bound, some_right = np.ones(wrong.shape), wrong < rows
    shapes = wrong[some_right] + 1, (rows - wrong)[some_right]
    bound[some_right] = beta_quantile_above(*shapes, risk[some_right])
    return arguments.plain(bound)


def oob_bound(
    votes: ArrayLike,
    y: ArrayLike,
    inbag: ArrayLike,
    *,
    delta: float = 0.05,
    weights: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    method: Literal["best", "first_order", "tandem"] = "best",
) -> float:
    """An upper bound on the hard vote's true error, from the training rows alone.

    These are the PAC-Bayes bounds of Masegosa, Lorenzen, Igel and Seldin (2020). They hold with
    probability 1 - `delta` or more if nothing was tuned on these rows, and they are loose.

    Args:
        votes: (T, n) labels predicted on the training rows.
        y: (n,) true labels.
        inbag: (T, n) draw counts.
        delta: The chance that the bound fails.
        weights: (n,) a mask: 0 for rows to ignore, and one equal value for all the others.
        classes: If the votes are class indices, the label of each index.
        method: `"first_order"` doubles a bound on one member's error. `"tandem"` quadruples a
            bound on how often two err together, and takes up to 5,000 members. `"best"` is the
            smaller of the two, each at `delta`/2.

    Examples:
        >>> rng, y = np.random.default_rng(0), np.arange(2000) % 2
        >>> votes, inbag = y ^ (rng.random((25, 2000)) < 0.1), rng.poisson(1, (25, 2000))
        >>> round(oob_bound(votes, y, inbag), 2)
        0.26
    """
    if method not in ("best", "first_order", "tandem"):
        raise ValueError(f"method must be 'best', 'first_order' or 'tandem', got {method!r}")
    delta = arguments.single("delta", arguments.probability("delta", delta, strict=True))
    checked = Votes(votes, y, arguments.inbag_counts(inbag), weights, classes)
    if (checked.weights != 1).any():
        raise ValueError(
            "the out-of-bag bounds hold only for equally weighted rows, so weights must be a mask: "
            "use holdout_bound on fresh rows for a weighted fit"
        )
    if method != "first_order":
        name = "unless method='first_order', the number of members"
        arguments.count(name, len(checked.matrix), most=MAX_TANDEM_MEMBERS)
    checked.tally()  # refuses votes whose labels are not those of y

    out, wrong = np.zeros((2, len(checked.matrix), len(checked.y)), bool)
    for t, (counted, rows, _) in enumerate(checked.members()):
        out[t], wrong[t, rows] = counted, True
    share = delta / 2 if method == "best" else delta
    bounds = [1.0]
    if method != "tandem":
        bounds.append(2 * _mean_rate_bound(wrong.sum(axis=1), out.sum(axis=1), share))
    if method != "first_order":
        bounds.append(4 * _mean_rate_bound(_overlaps(wrong), _overlaps(out), share))
    return min(bounds)


def _overlaps(marks: np.ndarray) -> np.ndarray:
    """How many rows each pair of members both mark; float32 is exact within a block."""
    total = np.zeros((len(marks), len(marks)))
    for start in range(0, marks.shape[1], _BLOCK_ROWS):
        block = marks[:, start : start + _BLOCK_ROWS].astype(np.float32)
        total += block @ block.T
    return total


def _mean_rate_bound(events: np.ndarray, trials: np.ndarray, delta: float) -> float:
    """The PAC-Bayes-kl bound on the mean of several rates, each seen in its own trials."""
    fewest = trials.min()
    if fewest == 0:
        return 1.0
    seen = np.mean(events / trials)
    budget = (math.log(2 * math.sqrt(fewest)) - math.log(delta)) / fewest

    def excess(rate: float) -> float:
        return special.rel_entr(seen, rate) + special.rel_entr(1 - seen, 1 - rate) - budget

    highest = math.nextafter(1, 0)
    if seen >= highest or excess(highest) <= 0:
        return 1.0
    return scipy.optimize.brentq(excess, seen, highest, xtol=1e-15)


def adaboost_bound(
    errors: ArrayLike, *, n_classes: int = 2, learning_rate: float = 1.0, cumulative: bool = False
) -> Any:
    """An upper bound on the training error of AdaBoost (SAMME), from each round's weighted error.

    For two classes and a learning rate of 1 it is the product of 2 sqrt(e (1 - e)). A round no
    better than chance gets no vote and changes nothing. A round with no error gets an infinite
    vote and makes the bound 0; if your booster caps that vote, leave the round out.

    Args:
        errors: The weighted error of each round.
        n_classes: The number of classes.
        learning_rate: The factor on each round's vote.
        cumulative: Return the bound after each round, not only the last.

    Examples:
        >>> round(adaboost_bound([0.1, 0.2]), 6)
        0.48
    """
    rates = arguments.vector("errors", arguments.probability("errors", errors))
    K = arguments.single("n_classes", arguments.count("n_classes", n_classes, least=2))
    step = arguments.single("learning_rate", arguments.finite("learning_rate", learning_rate))
    arguments.require(step > 0, step, "learning_rate must be positive")
    useful = (rates > 0) & (rates < 1 - 1 / K)
    e = rates[useful]
    # The bound is 1 long before this cap, which keeps the votes from overflowing.
    half_vote = min(step, 1e100) * (math.log(K - 1) - special.logit(e)) / 2
    log_factors = np.where(rates == 0, -np.inf, 0)
    log_factors[useful] = np.logaddexp(np.log1p(-e) - half_vote, np.log(e) + half_vote)
    bounds = np.exp(np.minimum(np.cumsum(log_factors), 0))
    return bounds if cumulative else float(bounds[-1])
