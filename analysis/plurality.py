"""Plurality votes among K classes."""

from fractions import Fraction
from typing import Any

import numpy as np
from scipy import special

from analysis import _arguments as arguments
from analysis import _exact
from analysis._arguments import Numbers
from analysis.voting import MAX_VOTERS, ensemble_error

MAX_VOTERS_BY_CLASSES = 50_000
MAX_PLURALITY_VOTERS = 2_001
MAX_EXACT_VOTERS_BY_CLASSES = 300


def plurality_error(T: Numbers, probabilities: Numbers, true_class: int = 0) -> Any:
    """The probability that the true class does not get the most votes, with ties drawn at random.

    Args:
        T: The number of independent voters, or an array of such numbers. With more than two
            classes, T is at most 2,001 and T K at most 50,000 (300 with `Fraction`s).
        probabilities: The chance that a voter picks each class. `Fraction`s give a `Fraction`.
        true_class: The index of the right answer.

    Examples:
        Voters who are wrong 60% of the time make a good ensemble if their mistakes scatter:

        >>> plurality_error([1, 11, 101], [0.4, 0.15, 0.15, 0.15, 0.15]).round(4)
        array([0.6   , 0.2917, 0.0008])
    """
    chances = arguments.vector(
        "probabilities", arguments.probability("probabilities", probabilities)
    )
    arguments.require(abs(chances.sum() - 1) < 1e-6, chances.sum(), "probabilities must sum to 1")
    index = arguments.count("true_class", true_class, least=0, most=len(chances) - 1)
    true_class = int(arguments.single("true_class", index))
    sizes = arguments.count("T", T, most=MAX_VOTERS)

    exact = arguments.holds_fraction(probabilities)
    if exact:
        chances = np.frompyfunc(arguments.as_fraction, 1, 1)(probabilities)
    chances = chances / chances.sum()
    rivals = np.delete(chances, true_class)
    rivals = rivals[rivals > 0]
    if len(rivals) < 2:
        return ensemble_error(T, sum(rivals, Fraction(0) if exact else 0.0), ties=0.5)

    arguments.count("with more than two classes, T", sizes, most=MAX_PLURALITY_VOTERS)
    limit = MAX_EXACT_VOTERS_BY_CLASSES if exact else MAX_VOTERS_BY_CLASSES
    name = "with fractions, T times K" if exact else "T times K"
    arguments.count(name, sizes * (len(rivals) + 1), most=limit)
    if exact:
        digits = max(p.denominator for p in chances).bit_length() * np.log10(2)
        _exact.check_digits(sizes.max(initial=0) * digits, _exact.MAX_PMF_DIGITS)
    errors = [_error(int(size), chances[true_class], rivals) for size in sizes.flat]
    return arguments.plain(np.array(errors, chances.dtype).reshape(sizes.shape))


def _poisson_terms(T: int, chance: Any) -> np.ndarray:
    """Terms proportional to (T chance)^j / j!, for j = 0..T.

    Independent Poisson counts, given that they total T, are multinomial.
    """
    if isinstance(chance, Fraction):
        return np.cumprod([Fraction(1), *(T * chance / j for j in range(1, T + 1))])
    j = np.arange(T + 1)
    return np.exp(special.xlogy(j, T * chance) - T * chance - special.gammaln(j + 1))


def _error(T: int, own_chance: Any, rival_chances: np.ndarray) -> Any:
    """Sum the losing events by the true class's count m, so that a small error keeps its digits."""
    own = _poisson_terms(T, own_chance)
    rivals = np.array([_poisson_terms(T, chance) for chance in rival_chances])
    # before[c, s]: the rivals before c share s votes. above[c, s]: c joins them with more than m.
    before = np.array([_poisson_terms(T, p) for p in np.cumsum([0 * own_chance, *rival_chances])])
    above = np.zeros_like(rivals)
    by_own_count = own * before[-1, ::-1]
    at_most = np.cumsum(by_own_count)
    fewest = -(-T // (len(rivals) + 1))  # with fewer votes than this, some rival has more
    lost = at_most[fewest - 1]
    for m in range(T, fewest - 1, -1):
        if own.dtype != object and at_most[m] <= 1e-17 * lost:
            break
        if 2 * m <= T:
            lost += own[m] * _losing_mass(m, T - m, rivals, above)
        above[:, m:] += rivals[:, m, None] * before[:-1, : T + 1 - m]
    return min(lost / at_most[-1], 1)


def _losing_mass(m: int, others: int, rivals: np.ndarray, above: np.ndarray) -> Any:
    """The mass of the ways in which the rivals share `others` votes and beat a count of m."""
    one = Fraction(1) if rivals.dtype == object else 1.0
    most_ties = min(others // m, len(rivals))
    # losing[u][s]: the rivals added so far share s votes and the vote is lost, given that u of
    # the remaining rivals tie. With no rival added, it is lost in the draw among u + 1.
    losing = [np.zeros(others - u * m + 1, rivals.dtype) for u in range(most_ties + 1)]
    for u, masses in enumerate(losing):
        masses[0] = one * u / (u + 1)
    for c, terms in enumerate(rivals):
        for u in range(min(most_ties + 1, len(rivals) - c)):
            length = len(losing[u])
            losing[u] = np.convolve(losing[u], terms[:m])[:length] + above[c, :length]
            if u < most_ties:
                losing[u][m:] += terms[m] * losing[u + 1]
    return losing[0][others]
