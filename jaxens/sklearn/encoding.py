"""What is learned about a table's columns, and how it turns any later table into numbers."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from jaxens.inputs import MAX_LEVELS, NARROWING_SAMPLE
from jaxens.sklearn import cells
from jaxens.sklearn.tables import MAX_DENSE_ENTRIES, Coded, Table


class Encoding(NamedTuple):
    """How to read a table as it was read in the fit.

    Attributes:
        names: A frame's column names, as text.
        kinds: The kind of each column that holds no plain numbers.
        levels: The sorted levels of each categorical column. Any other value counts as missing.
        means: (p,) what fills the gaps, for a model that needs finite numbers. It also gets a
            column of 0 and 1 for each level. None for trees, which take gaps and codes.
    """

    names: tuple[str, ...] | None
    kinds: dict[int, str]
    levels: dict[int, list[str]]
    means: np.ndarray | None = None

    def apply(self, table: Table) -> np.ndarray:
        """Return the array that the model takes, in the table's precision."""
        if self.names and table.names and self.names != table.names:
            raise ValueError(
                f"X has the columns {table.names}, but the fit had {self.names}; "
                "they must be the same and in the same order"
            )
        return self.expand(self.recode(table), table)

    def recode(self, table: Table) -> np.ndarray:
        """Return (n, p) numbers and level codes, with NaN for gaps."""
        special = self.kinds.keys() | table.contents.keys()
        X = table.numbers.astype(np.float64, order="F") if special else table.numbers
        for j in special:
            if j in self.levels:
                X[:, j] = _codes(table, j, self.levels[j])
            else:
                X[:, j] = _sizes(table, j, self.kinds.get(j, cells.NUMBERS))
        return X

    def expand(self, X: np.ndarray, table: Table) -> np.ndarray:
        """Fill gaps and spread levels over columns, if the model needs that."""
        if self.means is None:
            return X
        if not np.isfinite(X).all():
            for j in np.flatnonzero(np.isinf(X).any(axis=0))[:1].tolist():
                raise ValueError(
                    f"{table.label(j)} holds infinity, which a linear model cannot use; "
                    "clip it, or replace it with NaN"
                )
            X = np.where(np.isnan(X), self.means.astype(X.dtype), X)
        if not self.levels:
            return X
        widths = self.widths(X.shape[1])
        if len(X) * widths.sum() > MAX_DENSE_ENTRIES // 2:
            widest = table.label(int(widths.argmax()))
            raise ValueError(
                f"{widest} has {widths.max():,} levels, too many to one-hot "
                f"encode for {len(X):,} rows; drop it, group its levels, or use a forest"
            )
        expanded = np.zeros((len(X), widths.sum()), order="F")
        for j, start in enumerate(np.cumsum(widths) - widths):
            if j in self.levels:
                rows = np.flatnonzero(X[:, j] >= 0)
                expanded[rows, start + X[rows, j].astype(np.intp)] = 1
            else:
                expanded[:, start] = X[:, j]
        return expanded

    def widths(self, n_features: int) -> np.ndarray:
        """Return how many of the model's columns each of the table's becomes."""
        widths = np.ones(n_features, np.intp)
        if self.means is not None:
            widths[list(self.levels)] = [len(levels) for levels in self.levels.values()]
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
    encoding = Encoding(table.names, {}, {})
    for j in sorted({*table.contents, *categorical}):
        kind = cells.CATEGORIES if j in categorical else table.contents[j]
        if kind == cells.CATEGORIES or isinstance(kind, Coded):
            codes, values = _distinct(table, j)
            seen = np.bincount(codes[live] + 1, minlength=len(values) + 1)[1:]
            values = [values[index] for index in np.flatnonzero(seen)]
        if isinstance(kind, Coded):
            kind = cells.CATEGORIES if kind.declared else cells.kind_of(values, table.label(j))
        if kind == cells.CATEGORIES:
            encoding.levels[j] = _levels(values, table.label(j))
        if kind != cells.NUMBERS:
            encoding.kinds[j] = kind
    X = encoding.recode(table)
    if not for_trees:
        means = _means(X[live], None if weights is None else weights[live])
        means[list(encoding.levels)] = -1  # No level has this code, so a gap gives zeros.
        encoding = encoding._replace(means=means)
    return encoding, encoding.expand(X, table)


def _levels(values: list[Any], label: str) -> list[str]:
    levels = sorted(set(map(cells.level, values)))
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"{label} has {len(levels):,} distinct values, past the limit of {MAX_LEVELS:,} "
            "levels; drop it if it is an identifier or free text, or group its levels"
        )
    return levels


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
    values, codes = np.unique(numbers, return_inverse=True)
    return np.where(np.isnan(numbers), -1, codes), values[~np.isnan(values)].tolist()


def _codes(table: Table, j: int, levels: list[str]) -> np.ndarray:
    codes, values = _distinct(table, j)
    position = {level: index for index, level in enumerate(levels)}
    found = np.array([*(position.get(cells.level(value), np.nan) for value in values), np.nan])
    if len(unmatched := np.flatnonzero(np.isnan(found[:-1]))):
        by_alias = {cells.alias(level): index for index, level in enumerate(levels)}
        for i in unmatched:
            alias = cells.alias(values[i])
            # As text, "1.10" is not "1.1", and long identifiers differ where their floats do not.
            exact = alias.is_integer() and abs(alias) < 2**53
            if exact or not (isinstance(values[i], str) or np.isnan(alias)):
                found[i] = by_alias.get(alias, np.nan)
    return found[codes]


def _sizes(table: Table, j: int, kind: str) -> np.ndarray:
    content, numbers = table.contents.get(j, cells.NUMBERS), table.numbers[:, j]
    if not isinstance(content, Coded):
        if content != kind and not np.isnan(numbers).all():
            raise ValueError(f"{table.label(j)} held {kind} in the fit, but now holds {content}")
        return numbers
    sizes = []
    for value in content.values:
        found, size = (kind, np.nan) if cells.is_gap_word(value) else cells.measure(value)
        if found != kind:
            raise ValueError(f"{table.label(j)} holds {value!r} among {kind}; convert or blank it")
        sizes.append(size)
    return np.array([*sizes, np.nan])[numbers.astype(np.intp)]


def needs_float64(X: np.ndarray) -> bool:
    """Tell whether float32 would blur a column of (n, p) numbers, as it does timestamps."""
    if X.dtype.itemsize < 4 or X.dtype == np.float32:
        return False
    sample = np.sort(X[:: max(1, len(X) // NARROWING_SAMPLE)].astype(np.float64), axis=0)
    finite = np.isfinite(sample)
    low = sample.min(axis=0, where=finite, initial=np.inf)
    high = sample.max(axis=0, where=finite, initial=-np.inf)
    size = np.abs(sample).max(axis=0, where=finite, initial=0)
    out_of_range = (size > 1e30) | ((size > 0) & (size < 1e-30))
    if out_of_range.any() or np.any((high - low > 1e-15 * size) & (high - low < size / 4096)):
        return True
    # Past 2^24 even whole numbers merge, so there a single lost value counts.
    large = np.sort(X[:, size > 2**24].astype(np.float64), axis=0)
    return bool(_lost_share(sample).max() > 0.01 or _lost_share(large).any())


def _lost_share(ordered: np.ndarray) -> np.ndarray:
    """Return the share of each sorted column's steps that rounding to float32 closes."""
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(ordered, axis=0) > 1e-15 * np.abs(ordered[1:])
        narrow = ordered.astype(np.float32)
    return (steps & (narrow[1:] == narrow[:-1])).sum(axis=0) / np.maximum(steps.sum(axis=0), 1)
