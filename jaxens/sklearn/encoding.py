"""What is learned about a table's columns, and how it turns any later table into numbers."""

import itertools
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxens.core.inputs import MAX_LEVELS
from jaxens.sklearn import cells, integers, levels, text
from jaxens.sklearn.tables import MAX_DENSE_ENTRIES, Coded, Long, Table


class Encoding(NamedTuple):
    """How to read a table as it was read in the fit.

    Attributes:
        names: A frame's column names, as text.
        kinds: The kind of each column that holds no plain numbers.
        levels: The sorted levels of each categorical column. Any other value counts as missing.
        means: (p,) what fills the gaps, for a model that needs finite numbers. It also gets a
            column of 0 and 1 for each level. None for trees, which take gaps and codes.
        orders: All categories of each ordered column, in order. Trees get their ranks, and other
            models the nearest of `levels`.
        knots: What `integers.place` needs, for each column of integers that float64 would merge.
        exact: The categorical columns whose levels are known to have lost no digits.
    """

    names: tuple[str, ...] | None
    kinds: dict[int, str]
    levels: dict[int, list[str]]
    means: np.ndarray | None = None
    orders: dict[int, list[str]] = {}  # noqa: RUF012
    knots: dict[int, np.ndarray] = {}  # noqa: RUF012
    exact: list[int] = []  # noqa: RUF012

    @property
    def one_hot(self) -> list[int]:
        """The columns that become a column of 0 and 1 for each level."""
        return [] if self.means is None else sorted(self.levels)

    def apply(self, table: Table) -> np.ndarray:
        """Return a new table's (n, p) numbers and level codes."""
        if self.names and table.names and self.names != table.names:
            raise ValueError(
                f"X has the columns {table.names}, but the fit had {self.names}; "
                "they must be the same and in the same order"
            )
        return self._fill(self._recode(table, new=True), table)

    def _recode(self, table: Table, new: bool) -> np.ndarray:
        special = self.kinds.keys() | self.knots.keys() | table.contents.keys()
        X = table.numbers.astype(np.float64, order="F") if special else table.numbers
        for j in sorted(special):
            X[:, j] = self._codes(table, j, new) if j in self.levels else self._numbers(table, j)
        return X

    def _codes(self, table: Table, j: int, new: bool) -> np.ndarray:
        codes, values = _distinct(table, j)
        known = self.orders.get(j, self.levels[j])
        found = levels.find(values, known, j in self.exact, table.label(j))
        if new:
            levels.check_new(values, codes, found, known, table.label(j))
        if j in self.orders and self.means is not None:
            ranks = found[present := ~np.isnan(found)].astype(np.intp)
            found[present] = levels.nearest(known, self.levels[j])[ranks]
        return np.append(found, np.nan)[codes]

    def _numbers(self, table: Table, j: int) -> np.ndarray:
        numbers, exact = _sizes(table, j, self.kinds.get(j, cells.NUMBERS))
        if j not in self.knots:
            return numbers
        finite, placed = np.isfinite(numbers), numbers.astype(np.float64)
        if integers.any_rounded(exact):
            raise integers.lost_digits(table.label(j))
        placed[finite] = integers.place(exact[finite], self.knots[j])
        return placed

    def _fill(self, X: np.ndarray, table: Table, live: Any = slice(None)) -> np.ndarray:
        if self.means is None or (finite := np.isfinite(X)).all():
            return X
        for j in np.flatnonzero(np.isinf(X)[live].any(axis=0))[:1].tolist():
            raise ValueError(
                f"{table.label(j)} holds infinity, which a linear model cannot use; "
                "clip it, or replace it with NaN"
            )
        return np.where(finite, X, self.means.astype(X.dtype))

    def expand(self, X: np.ndarray, table: Table) -> np.ndarray:
        """Turn what `apply` gave into the dense array that the model takes, of the same dtype."""
        if not self.one_hot:
            return X
        if len(X) * self.widths(X.shape[1]).sum() > MAX_DENSE_ENTRIES // 2:
            raise self.too_wide(table)
        indicators, plain, places = self._spread(X)
        expanded = indicators.toarray()
        expanded[:, places] = X[:, plain]
        return expanded

    def product(self, X: np.ndarray, table: Table, coef: np.ndarray) -> np.ndarray:
        """Return `expand(X, table) @ coef`, without a dense one-hot table."""
        if not self.one_hot:
            return self.expand(X, table) @ coef
        indicators, plain, places = self._spread(X)
        return X[:, plain] @ coef[places] + indicators @ coef

    def _spread(self, X: np.ndarray) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        """Return the one-hot part of the model's table, X's other columns, and their places."""
        widths, codes = self.widths(X.shape[1]), X[:, self.one_hot].astype(np.int32)
        starts, present = np.cumsum(widths) - widths, codes >= 0
        columns = (codes + starts[self.one_hot])[present]
        ends = np.append(0, np.cumsum(present.sum(axis=1)))
        ones, shape = np.ones(len(columns), X.dtype), (len(X), widths.sum())
        plain = np.delete(np.arange(X.shape[1]), self.one_hot)
        return sparse.csr_array((ones, columns, ends), shape), plain, starts[plain]

    def too_wide(self, table: Table) -> ValueError:
        """Return the error for a table whose dense one-hot form is too large."""
        widths = self.widths(table.numbers.shape[1])
        return ValueError(
            f"{table.label(int(widths.argmax()))} has {widths.max():,} levels, too many to "
            f"one-hot encode for {len(table.numbers):,} rows; drop it, group its levels, or use a "
            "forest or LogisticRegression alone, which need no such table"
        )

    def widths(self, n_features: int) -> np.ndarray:
        """Return how many of the model's columns each of the table's becomes."""
        widths = np.ones(n_features, np.intp)
        widths[self.one_hot] = [len(self.levels[j]) for j in self.one_hot]
        return widths

    def encoded_names(self, n_features: int) -> list[str]:
        """Name the model's columns."""
        spread = {} if self.means is None else self.levels
        return [
            name + suffix
            for j, name in enumerate(self.names or (f"x{j}" for j in range(n_features)))
            for suffix in ([f"={level}" for level in spread[j]] if j in spread else [""])
        ]


def learn_encoding(
    table: Table, weights: np.ndarray | None, categorical: Collection[int], for_trees: bool
) -> tuple[Encoding, np.ndarray]:
    """Learn an encoding from the rows of positive weight, and apply it to the whole table."""
    live: Any = slice(None) if weights is None else weights > 0
    table = table if weights is None or live.all() else _without_dead_values(table, live)
    means = None if for_trees else np.zeros(table.numbers.shape[1])
    encoding = Encoding(table.names, {}, {}, means, {}, {}, [])
    for j in sorted({*table.contents, *categorical}):
        content = table.contents.get(j)
        kind = content if isinstance(content, str) else cells.NUMBERS
        if j in categorical or isinstance(content, Coded):
            kind = _learn_levels(encoding, table, j, live, j in categorical)
        if kind != cells.NUMBERS:
            encoding.kinds[j] = kind
        elif (knots := _learn_knots(table, j, live, for_trees)) is not None:
            encoding.knots[j] = knots
    X = encoding._recode(table, new=False)
    if means is not None:
        means[:] = _means(X[live], None if weights is None else weights[live])
        means[encoding.one_hot] = -1  # No level has this code, so a gap gives zeros.
    return encoding, encoding._fill(X, table, live)


def _learn_knots(table: Table, j: int, live: Any, for_trees: bool) -> np.ndarray | None:
    numbers, exact = (sizes[live] for sizes in _sizes(table, j, cells.NUMBERS))
    finite = np.isfinite(numbers)
    if np.all(np.abs(numbers[finite]) < cells.LONG) or integers.any_rounded(exact):
        return None
    return integers.learn_knots(exact[finite], for_trees)


def _without_dead_values(table: Table, live: np.ndarray) -> Table:
    """Forget the text and objects that only rows of weight 0 hold."""
    coded = {j: content for j, content in table.contents.items() if isinstance(content, Coded)}
    numbers = table.numbers.copy(order="F") if coded else table.numbers
    for j, content in coded.items():
        codes = np.where(live, numbers[:, j], -1).astype(np.intp)
        used = np.bincount(codes + 1, minlength=len(content.values) + 1)[1:] > 0
        numbers[:, j] = np.append(np.cumsum(used) - 1, -1)[codes]
        coded[j] = content._replace(values=list(itertools.compress(content.values, used)))
    return Table(numbers, {**table.contents, **coded}, table.names)


def _learn_levels(encoding: Encoding, table: Table, j: int, live: Any, listed: bool) -> str:
    """Return a column's kind, and note its levels and their order if it has any."""
    content, label = table.contents.get(j), table.label(j)
    codes, values = _distinct(table, j)
    counts = np.bincount(codes[live] + 1, minlength=len(values) + 1)[1:]
    declared = listed or (isinstance(content, Coded) and content.declared)
    if not declared and (kind := text.kind_of(values, counts, label)) != cells.CATEGORIES:
        return kind
    kept = list(itertools.compress(values, counts))
    encoding.levels[j] = sorted(set(map(cells.level, kept)))
    if (n_levels := len(encoding.levels[j])) > MAX_LEVELS:
        raise ValueError(
            f"{label} has {n_levels:,} distinct values, past the limit of {MAX_LEVELS:,} "
            "levels; drop it if it is an identifier or free text, or group its levels"
        )
    if not any(map(cells.is_rounded, kept)):
        encoding.exact.append(j)
    if isinstance(content, Coded) and content.order and not listed and kept:
        encoding.orders[j] = list(dict.fromkeys(map(cells.level, content.order)))
    return cells.CATEGORIES


def _means(X: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    present = np.isfinite(X)
    weights = np.ones(len(X)) if weights is None else weights / weights.max()
    if present.all():
        return np.einsum("i,ij->j", weights / weights.sum(), X)
    totals = np.einsum("i,ij->j", weights, present)
    return np.einsum("i,ij->j", weights, np.where(present, X, 0)) / np.where(totals, totals, 1)


def _distinct(table: Table, j: int) -> tuple[np.ndarray, list[Any]]:
    """Return each row's position among a column's distinct values, or -1, and those values."""
    content, numbers = table.contents.get(j), table.numbers[:, j]
    if isinstance(content, Coded):
        return numbers.astype(np.intp), content.values
    codes, present = np.full(len(numbers), -1), ~np.isnan(numbers)
    exact = content.exact if isinstance(content, Long) else numbers
    values, codes[present] = np.unique(exact[present], return_inverse=True)
    return codes, values.tolist()


def _sizes(table: Table, j: int, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's sizes as floats, and again with long integers exact."""
    content, numbers = table.contents.get(j, cells.NUMBERS), table.numbers[:, j]
    if not isinstance(content, Coded):
        held = cells.NUMBERS if isinstance(content, Long) else content
        if held != kind and not np.isnan(numbers).all():
            raise ValueError(f"{table.label(j)} held {kind} in the fit, but now holds {held}")
        return numbers, content.exact if isinstance(content, Long) else numbers
    sizes = []
    for value in content.values:
        found, size = (kind, np.nan) if cells.is_gap_word(value) else cells.measure(value)
        if found != kind:
            raise ValueError(f"{table.label(j)} holds {value!r} among {kind}; convert or blank it")
        sizes.append(size)
    exact, codes = np.array([*sizes, np.nan], object), numbers.astype(np.intp)
    return exact.astype(float)[codes], exact[codes]
