"""Finding a column's values among the levels of the fit."""

import math
import warnings
from collections.abc import Hashable, Iterable

import numpy as np

from jaxens.sklearn import cells, integers
from jaxens.sklearn.tables import Coded
from jaxens.sklearn.text import FEW_LEVELS, PADDED


def find(column: Coded, levels: list[str], exact: bool, label: str) -> np.ndarray:
    """Return the position of each distinct value among the levels: NaN if none fits, or several.

    Unless the levels are `exact`, they may be long integers that were rounded.
    """
    values, by_name = column.values, {level: index for index, level in enumerate(levels)}
    found = np.array([by_name.get(cells.level(value), np.nan) for value in values], float)
    unsure = [i for i, v in enumerate(values) if math.isnan(found[i]) or cells.is_rounded(v)]
    if not unsure:
        return found
    by_alias, by_case = _index(map(cells.alias, levels)), _index(map(cells.caseless, levels))
    for i in unsure:
        value, alias = values[i], cells.alias(values[i])
        if cells.is_rounded(value) or (isinstance(value, int) and not exact):
            found[i] = by_alias.get(alias, np.nan)
            if alias in by_alias and math.isnan(found[i]):
                raise integers.lost_digits(label)
        # As text, "1.10" is not "1.1", and long identifiers differ where their floats do not.
        elif abs(alias) < 2**53 and (alias.is_integer() or not isinstance(value, str)):
            found[i] = by_alias.get(alias, np.nan)
        elif not cells.is_gap_word(value):
            found[i] = by_case.get(cells.caseless(value), np.nan)
    _check_unseen(column, found, levels, label)
    return found


def _index(keys: Iterable[Hashable]) -> dict[Hashable, float]:
    """Map each key to its position, or to NaN if it has several."""
    positions: dict[Hashable, float] = {}
    for position, key in enumerate(keys):
        positions[key] = math.nan if key in positions else position
    return positions


def _check_unseen(column: Coded, found: np.ndarray, levels: list[str], label: str) -> None:
    """Refuse a batch that is of another kind than the levels, and warn of one mostly new."""
    codes, values = column.numbers, column.values
    new = [i for i, v in enumerate(values) if math.isnan(found[i]) and not cells.is_gap_word(v)]
    if not (new and levels):
        return
    example = values[new[0]]
    if np.isnan(found).all():
        kinds = {cells.measure(level)[0] for level in levels}
        kinds |= {cells.CATEGORIES for level in levels if PADDED.fullmatch(level)}
        if kinds.isdisjoint(cells.measure(values[i])[0] for i in new):
            raise ValueError(
                f"{label} had levels such as {levels[0]!r} in the fit, but now holds values such "
                f"as {example!r}; pass the same text or codes as in the fit"
            )
    n_new, n_present = np.isin(codes, new).sum(), np.sum(codes >= 0)
    if n_new > min(len(codes) / 2, max(n_present / 2, FEW_LEVELS)):
        warnings.warn(
            f"{label} mostly holds levels that the fit did not see, which count as missing; "
            f"spell them as in the fit, which had {levels[0]!r}, or fit on rows that have them",
            stacklevel=2,
        )


def nearest(order: list[str], levels: list[str]) -> np.ndarray:
    """Return, for each category of an order, the position among the levels of the nearest one."""
    rank = {category: index for index, category in enumerate(order)}
    ranks = np.array([rank[level] for level in levels])
    ascending = np.argsort(ranks)
    halfway = (ranks[ascending][1:] + ranks[ascending][:-1]) / 2
    return ascending[np.searchsorted(halfway, np.arange(len(order)))]
