"""Reading frames, arrays and targets, before anything is learned about them."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d

from jaxens.sklearn import cells

MAX_DENSE_ENTRIES = 2**30


class Coded(NamedTuple):
    """A column of text or objects, whose entries in the table are positions among its values."""

    values: list[Any]  # distinct and not missing; a missing entry is -1
    declared: bool  # whether its dtype is categorical


class Table(NamedTuple):
    """Any X, as one matrix of numbers.

    Attributes:
        numbers: (n, p) numbers, seconds or codes. It may be the caller's own array.
        contents: For each column that holds no plain numbers, its kind or its distinct values.
        names: A frame's column names, as text.
    """

    numbers: np.ndarray
    contents: dict[int, str | Coded]
    names: tuple[str, ...] | None = None

    def label(self, column: int) -> str:
        """Name a column for a message."""
        return f"column {self.names[column]!r}" if self.names else f"column {column}"


def read_table(X: Any, estimator: Any) -> Table:
    """Read a frame, an array, a sparse matrix or a list of rows."""
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame; pass X.collect()")
    if isinstance(frame, nw.DataFrame) and all(frame.shape):
        return _read_frame(frame)
    if sparse.issparse(X):
        X = _dense(X)
    elif isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float if X.dtype.kind in "biuf" else object), np.nan)
    elif isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.array(X, object)  # NumPy would turn the numbers beside text, and NaN, into text.
    X = check_array(X, dtype=None, ensure_all_finite=False, input_name="X", estimator=estimator)
    if X.dtype.kind in "biuf":
        return Table(X, {})
    if np.can_cast(X.dtype, np.float32):  # NumPy does not know JAX's bfloat16 as a kind of float.
        return Table(X.astype(np.float32), {})
    return _join([_read_objects(column) for column in X.T], None)


def _dense(X: Any) -> np.ndarray:
    if np.prod(X.shape, dtype=float) > MAX_DENSE_ENTRIES:
        raise ValueError(
            f"X is sparse with shape {X.shape}, and jaxens would make it dense, past the limit of "
            f"{MAX_DENSE_ENTRIES:,} entries; pass categorical columns as they are, not one-hot"
        )
    return X.toarray()


def _read_frame(frame: Any) -> Table:
    names = tuple(map(str, frame.columns))
    if frame.implementation.is_pandas():
        # One block of NumPy numbers needs no copy, and no work for each column.
        dtypes = set(frame.to_native().dtypes)
        if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes):
            return Table(frame.to_native().to_numpy(), {}, names)
    return _join([_read_series(series) for series in frame.iter_columns()], names)


def _join(columns: list[tuple[np.ndarray, Any]], names: tuple[str, ...] | None) -> Table:
    contents = {j: content for j, (_, content) in enumerate(columns) if content != cells.NUMBERS}
    return Table(np.stack([numbers for numbers, _ in columns]).T, contents, names)


def _read_series(series: Any) -> tuple[np.ndarray, str | Coded]:
    dtype = series.dtype
    if dtype == nw.Float32:
        return series.to_numpy(), cells.NUMBERS
    if dtype.is_numeric() or dtype == nw.Boolean:
        return series.cast(nw.Float64).to_numpy(), cells.NUMBERS
    if dtype == nw.Datetime and dtype.time_zone:
        utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return _seconds(utc.to_numpy(), "M8[us]"), cells.ZONED_DATES
    if dtype in (nw.Datetime, nw.Date):
        return _seconds(series.cast(nw.Datetime("us")).to_numpy(), "M8[us]"), cells.DATES
    if dtype == nw.Duration:
        return _seconds(series.to_numpy(), "m8[us]"), cells.DURATIONS
    declared = dtype in (nw.Categorical, nw.Enum)
    try:
        if series.implementation.is_pandas():
            codes, distinct = series.to_native().factorize()
            return _coded(codes, list(distinct), declared)
        if dtype == nw.String or declared:
            text = series.cast(nw.String).fill_null("")
            distinct = text.unique().to_list()
            codes = text.replace_strict(distinct, range(len(distinct)), return_dtype=nw.Int32)
            return _coded(codes.to_numpy(), distinct, declared)
        return _read_objects(series.to_list())
    except TypeError as error:
        raise TypeError(f"column {series.name!r} cannot be read: {error}") from error


def _seconds(times: np.ndarray, dtype: str) -> np.ndarray:
    ticks = times.astype(dtype)
    return np.where(np.isnat(ticks), np.nan, ticks.view(np.int64) / 1e6)


def _factorize(items: Any) -> tuple[np.ndarray, list[Any]]:
    items = list(items)
    try:
        position = {value: index for index, value in enumerate(dict.fromkeys(items))}
    except TypeError as error:
        raise TypeError(
            f"each value in the argument must be a string, a number or a date ({error})"
        ) from error
    return np.fromiter(map(position.__getitem__, items), np.intp, len(items)), list(position)


def _read_objects(items: Any) -> tuple[np.ndarray, Coded]:
    return _coded(*_factorize(items), declared=False)


def _coded(codes: np.ndarray, distinct: list[Any], declared: bool) -> tuple[np.ndarray, Coded]:
    """Renumber codes so that every spelling of a gap is -1."""
    present = [index for index, value in enumerate(distinct) if not cells.is_missing(value)]
    renumbered = np.full(len(distinct) + 1, -1, np.int32)
    renumbered[present] = range(len(present))
    return renumbered[codes], Coded([distinct[index] for index in present], declared)


def read_labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's position among them."""
    y = column_or_1d(np.asarray(y, object if isinstance(y, list | tuple) else None), warn=True)
    distinct: Any
    if y.dtype == object:
        codes, distinct = _factorize(y)
    else:
        distinct, codes = np.unique(y, return_inverse=True)
    if gaps := [index for index, label in enumerate(distinct) if cells.is_missing(label)]:
        raise ValueError(
            f"y is missing (NaN, None or blank) in row {np.isin(codes, gaps).argmax()}; "
            "drop the rows that have no label"
        )
    if len({isinstance(label, str) for label in distinct}) > 1:
        raise ValueError("y mixes text with other labels; convert them all with y.astype(str)")
    if y.dtype == object:
        text = any(isinstance(label, str | tuple) for label in distinct)
        labels = np.fromiter(distinct, object) if text else np.array(distinct)
        distinct, rank = np.unique(labels, return_inverse=True)
        codes = rank[codes]
    classes = np.asarray(distinct)
    if classes.dtype.kind == "f" and not np.all(
        np.isfinite(classes) & (classes == classes.round())
    ):
        raise ValueError(
            "Unknown label type: continuous. y holds fractions or infinity; use a regressor, or "
            "convert the labels to text if they are classes"
        )
    return classes, codes.astype(np.int32)


def read_targets(y: Any) -> np.ndarray:
    """Return the finite real targets of a regression."""
    y = check_array(y, ensure_2d=False, dtype=[np.float64, np.float32], input_name="y")
    return column_or_1d(y, warn=True)
