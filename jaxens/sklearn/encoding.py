"""What is learned about a table's columns, and how it turns any later table into numbers."""

import itertools
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxens.core.inputs import MAX_LEVELS
from jaxens.sklearn import cells, integers, levels
from jaxens.sklearn.tables import MAX_DENSE_ENTRIES, Coded, Table


class Encoding(NamedTuple):
    """How to read a table as it was read in the fit."""

    names: tuple[str, ...] | None  # of a frame's columns, as text
    kinds: dict[int, str]  # of the columns that hold no plain numbers
    levels: dict[int, list[str]]  # sorted; any other value counts as missing
    # What fills the gaps for a model that needs finite numbers, and so gets its levels one-hot.
    means: np.ndarray | None
    # All categories of ordered columns. Trees get their ranks, and other models the nearest level.
    orders: dict[int, list[str]]
    knots: dict[int, np.ndarray]  # for `integers.rank`, where float64 would merge integers
    exact: list[int]  # the categorical columns whose levels are known to have lost no digits

    @property
    def one_hot(self) -> list[int]:
        """The columns that become a column of 0 and 1 for each level."""
        return [] if self.means is None else sorted(self.levels)

    @property
    def unordered(self) -> set[int]:
        """The columns whose codes the model is to take as categories."""
        return self.levels.keys() - self.orders.keys() - set(self.one_hot)

    def label(self, column: int) -> str:
        """Name a column for a message."""
        return f"column {self.names[column]!r}" if self.names else f"column {column}"

    def apply(self, table: Table) -> np.ndarray:
        """Return a new table's (n, p) numbers and level codes."""
        if self.names and table.names and self.names != table.names:
            raise ValueError(
                f"X has the columns {table.names}, but the fit had {self.names}; "
                "they must be the same and in the same order"
            )
        return self._impute(self._recode(table))

    def _recode(self, table: Table) -> np.ndarray:
        special = self.kinds.keys() | self.knots.keys() | table.special.keys()
        X = table.numbers.astype(np.float64, order="F") if special else table.numbers
        for j in sorted(special):
            X[:, j] = self._codes(table, j) if j in self.levels else self._numbers(table, j)
        return X

    def _codes(self, table: Table, j: int) -> np.ndarray:
        column, known = table.column(j).as_coded(), self.orders.get(j, self.levels[j])
        found = levels.find(column, known, j in self.exact, self.label(j))
        if j in self.orders and self.means is not None:
            ranks = found[present := ~np.isnan(found)].astype(np.intp)
            found[present] = levels.nearest(known, self.levels[j])[ranks]
        return np.append(found, np.nan)[column.numbers]

    def _numbers(self, table: Table, j: int) -> np.ndarray:
        column = table.column(j).as_numeric(self.kinds.get(j, cells.NUMBERS), self.label(j))
        if j not in self.knots:
            return column.numbers
        finite, ranks = np.isfinite(column.numbers), column.numbers.astype(np.float64)
        if integers.any_rounded(exact := column.exact[finite]):
            raise integers.lost_digits(self.label(j))
        ranks[finite] = integers.rank(exact, self.knots[j])
        return ranks

    def _impute(self, X: np.ndarray, live: Any = slice(None)) -> np.ndarray:
        if self.means is None or (finite := np.isfinite(X)).all():
            return X
        if (infinite := np.isinf(X)[live].any(axis=0)).any():
            raise ValueError(
                f"{self.label(infinite.argmax())} holds infinity, which a linear model cannot use; "
                "clip it, or replace it with NaN"
            )
        return np.where(finite, X, self.means.astype(X.dtype))

    def expand(self, X: np.ndarray, most_for_one_column: float = np.inf) -> np.ndarray:
        """Turn what `apply` gave into the dense array that the model takes, of the same dtype."""
        if not self.one_hot:
            return X
        widths = self.widths(X.shape[1])
        entries = len(X) * widths
        if entries.sum() > MAX_DENSE_ENTRIES // 2 or entries.max() > most_for_one_column:
            raise ValueError(
                f"{self.label(int(widths.argmax()))} has {widths.max():,} levels, too many to "
                f"one-hot encode for {len(X):,} rows; drop it, group its levels, or use a "
                "forest or LogisticRegression alone, which need no such table"
            )
        indicators, plain, places = self._indicators(X)
        expanded = indicators.toarray()
        expanded[:, places] = X[:, plain]
        return expanded

    def product(self, X: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """Return `expand(X) @ coef`, without a dense one-hot table."""
        if not self.one_hot:
            return X @ coef
        indicators, plain, places = self._indicators(X)
        return X[:, plain] @ coef[places] + indicators @ coef

    def _indicators(self, X: np.ndarray) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        """Return the one-hot part of the model's table, X's other columns, and their places."""
        widths, codes = self.widths(X.shape[1]), X[:, self.one_hot].astype(np.int32)
        starts, present = np.cumsum(widths) - widths, codes >= 0
        columns = (codes + starts[self.one_hot])[present]
        ends = np.append(0, np.cumsum(present.sum(axis=1)))
        ones, shape = np.ones(len(columns), X.dtype), (len(X), widths.sum())
        plain = np.delete(np.arange(X.shape[1]), self.one_hot)
        return sparse.csr_array((ones, columns, ends), shape), plain, starts[plain]

    def widths(self, n_features: int) -> np.ndarray:
        """Return how many of the model's columns each of the table's becomes."""
        widths = np.ones(n_features, np.intp)
        widths[self.one_hot] = [len(self.levels[j]) for j in self.one_hot]
        return widths

    def encoded_names(self, n_features: int) -> list[str]:
        suffixes = {j: [f"={level}" for level in self.levels[j]] for j in self.one_hot}
        names = self.names or [f"x{j}" for j in range(n_features)]
        return [name + suffix for j, name in enumerate(names) for suffix in suffixes.get(j, [""])]


def learn_encoding(
    table: Table, weights: np.ndarray | None, categorical: Collection[int], for_trees: bool
) -> tuple[Encoding, np.ndarray]:
    """Learn an encoding from the rows of positive weight, and apply it to the whole table."""
    live: Any = slice(None) if weights is None else weights > 0
    means = None if for_trees else np.zeros(table.numbers.shape[1])
    encoding = Encoding(table.names, {}, {}, means, {}, {}, [])
    special = dict(table.special)
    for j in categorical:  # These have levels, in no order, whatever their dtype.
        special[j] = table.column(j).as_coded()._replace(declared=True, order=None)
    if weights is not None and not live.all():
        special = {j: column.only(live) for j, column in special.items()}
    for j, column in sorted(special.items()):
        kind = column.infer_kind(label := encoding.label(j))
        if kind != cells.NUMBERS:
            encoding.kinds[j] = kind
        elif len(points := integers.reference_points(column.as_numeric(kind, label), for_trees)):
            encoding.knots[j] = points
        if kind == cells.CATEGORIES:
            _learn_levels(encoding, j, column.as_coded(), label)
    X = encoding._recode(table._replace(special=special))
    if means is not None:
        means[:] = _means(X[live], None if weights is None else weights[live])
        means[encoding.one_hot] = -1  # No level has this code, so a gap gives zeros.
    return encoding, encoding._impute(X, live)


def _learn_levels(encoding: Encoding, j: int, column: Coded, label: str) -> None:
    used = list(itertools.compress(column.values, column.counts()))
    encoding.levels[j] = sorted(set(map(cells.level, used)))
    if (n_levels := len(encoding.levels[j])) > MAX_LEVELS:
        raise ValueError(
            f"{label} has {n_levels:,} distinct values, past the limit of {MAX_LEVELS:,} "
            "levels; drop it if it is an identifier or free text, or group its levels"
        )
    if not any(map(cells.is_rounded, used)):
        encoding.exact.append(j)
    if column.order and used:
        encoding.orders[j] = list(dict.fromkeys(map(cells.level, column.order)))


def _means(X: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    present = np.isfinite(X)
    weights = np.ones(len(X)) if weights is None else weights / weights.max()
    if present.all():
        return np.einsum("i,ij->j", weights / weights.sum(), X)
    totals = np.einsum("i,ij->j", weights, present)
    return np.einsum("i,ij->j", weights, np.where(present, X, 0)) / np.where(totals, totals, 1)
