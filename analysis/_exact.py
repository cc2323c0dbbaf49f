"""The voting laws in exact rational arithmetic."""

import math
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

MAX_DIGITS = 50_000
MAX_PMF_DIGITS = 5_000
MAX_UNEQUAL_STEPS = 200_000


def check_digits(digits: float, limit: int = MAX_DIGITS) -> None:
    """Refuse a fraction too long to compute quickly."""
    if digits > limit:
        raise ValueError(
            f"the exact fraction would have about {digits:,.0f} digits and the limit is "
            f"{limit:,}: use decimals in place of fractions"
        )


def log(value: Fraction) -> float:
    """The logarithm of a probability that may be too near 0 or 1 for a float."""
    if value > 0.5:
        return math.log1p(value - 1)
    if value == 0:
        return -math.inf
    shift = value.denominator.bit_length() - value.numerator.bit_length()
    return math.log(value * 2**shift) - shift * math.log(2)


def _law(T: int, r: Fraction, correlation: Fraction, limit: int) -> tuple[Iterator[int], int]:
    """The numerators of P(R = k) for k = 0..T, and their common denominator."""
    if r in (0, 1) or correlation == 1:
        ends = {0: r.denominator - r.numerator, T: r.numerator}
        return (ends.get(k, 0) for k in range(T + 1)), r.denominator
    # Polya's urn: each vote drawn adds `step` balls of its own colour.
    scale = correlation.denominator - correlation.numerator
    wrong, right = r.numerator * scale, (r.denominator - r.numerator) * scale
    step = correlation.numerator * r.denominator
    check_digits(T * math.log10(wrong + right + T * step), limit)

    def numerators() -> Iterator[int]:
        term = math.prod(right + k * step for k in range(T))
        for k in range(T):
            yield term
            term = term * ((T - k) * (wrong + k * step)) // ((k + 1) * (right + (T - k - 1) * step))
        yield term

    return numerators(), math.prod(wrong + right + k * step for k in range(T))


def pmf(T: int, r: Fraction, correlation: Fraction) -> list[Fraction]:
    """P(R = k) for k = 0..T."""
    numerators, denominator = _law(T, r, correlation, MAX_PMF_DIGITS)
    return [Fraction(numerator, denominator) for numerator in numerators]


def error(T: int, r: Fraction, ties: Fraction, correlation: Fraction) -> Fraction:
    """P(R > T/2) + ties P(R = T/2)."""
    if r in (0, 1) or correlation == 1:
        return r
    numerators, denominator = _law(T, r, correlation, MAX_DIGITS)
    return _lost(enumerate(numerators), T, ties) / denominator


def unequal_error(rates: list[Fraction], weights: list[Fraction], ties: Fraction) -> Fraction:
    """The error of a weighted vote among independent voters."""
    check_digits(sum(math.log10(rate.denominator) for rate in rates), MAX_PMF_DIGITS)
    unit = math.lcm(*(weight.denominator for weight in weights))
    whole = [int(weight * unit) for weight in weights]
    law, steps = Counter({0: 1}), 0
    for rate, weight in zip(rates, whole, strict=True):
        steps += len(law)
        if steps > MAX_UNEQUAL_STEPS:
            raise ValueError(
                f"the exact fraction is limited to {MAX_UNEQUAL_STEPS:,} partial sums of "
                "weights: use decimals in place of fractions"
            )
        previous, law = law, Counter()
        for total, numerator in previous.items():
            law[total] += numerator * (rate.denominator - rate.numerator)
            law[total + weight] += numerator * rate.numerator
    return _lost(iter(law.items()), sum(whole), ties) / law.total()


def _lost(law: Iterator[tuple[int, int]], total: int, ties: Fraction) -> Fraction:
    """Add up the numerators of the outcomes in which the wrong side has over half of `total`."""
    beaten = tied = 0
    for wrong, numerator in law:
        if 2 * wrong > total:
            beaten += numerator
        elif 2 * wrong == total:
            tied = numerator
    return beaten + ties * tied
