"""Reading frames, arrays and targets, before anything is learned about them."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d

from jaxens.sklearn import cells

MAX_DENSE_ENTRIES = 2**30
FEW_STEPS = 2**10  # Rounding spoils targets that span no more floats than this.


class Coded(NamedTuple):
    """A column of text or objects, whose entries in the table are positions among its values."""

    values: list[Any]  # distinct and not missing; a missing entry is -1
    declared: bool = False  # whether its dtype is categorical
    order: list[Any] | None = None  # all categories of an ordered dtype, used or not


class Long(NamedTuple):
    """A column of integers, whose entries in the table may have lost their last digits."""

    exact: np.ndarray  # (n,) int64 or uint64; anything where the table has NaN


Content = str | Coded | Long


class Table(NamedTuple):
    """Any X, as one matrix of numbers.

    Attributes:
        numbers: (n, p) numbers, seconds or codes. It may be the caller's own array.
        contents: For each column that holds no plain numbers, its kind or its values.
        names: A frame's column names, as text.
    """

    numbers: np.ndarray
    contents: dict[int, Content]
    names: tuple[str, ...] | None = None

    def label(self, column: int) -> str:
        """Name a column for a message."""
        return f"column {self.names[column]!r}" if self.names else f"column {column}"


def read_table(X: Any, estimator: Any) -> Table:
    """Read a frame, an array, a sparse matrix or a list of rows."""
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame; pass X.collect()")
    if isinstance(frame, nw.DataFrame):
        if all(frame.shape):
            return _read_frame(frame)
        X = np.empty(frame.shape)  # For this, scikit-learn's error gives the shape.
    elif sparse.issparse(X):
        X = _dense(X)
    elif isinstance(X, np.ma.MaskedArray):
        plain = X.dtype.kind in "biuf" and not _has_long(X.data)
        X = np.ma.filled(X.astype(float if plain else object), np.nan)
    elif isinstance(X, list | tuple):
        alike = np.asarray(X)  # One dtype for all may make text of NaN, or round long integers.
        X = np.array(X, object) if alike.dtype.kind == "U" or _has_long(alike) else alike
    X = check_array(X, dtype=None, ensure_all_finite=False, input_name="X", estimator=estimator)
    if X.dtype.kind in "iu":
        return Table(X, {j: Long(X[:, j]) for j in _long_columns(X)})
    if X.dtype.kind in "bf":
        return Table(X, {})
    if np.can_cast(X.dtype, np.float32):  # NumPy does not know JAX's bfloat16 as a kind of float.
        return Table(X.astype(np.float32), {})
    return _join([_read_objects(column) for column in X.T], None)


def _has_long(X: np.ndarray) -> bool:
    if X.dtype.kind not in "iuf" or X.dtype.itemsize < 8 or not X.size:
        return False
    return bool(np.fmax.reduce(X, None) >= cells.LONG or np.fmin.reduce(X, None) <= -cells.LONG)


def _long_columns(X: np.ndarray) -> list[int]:
    return [j for j, column in enumerate(X.T) if _has_long(column)] if _has_long(X) else []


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
        native = frame.to_native()
        dtypes = set(native.dtypes)
        if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes):
            X = native.to_numpy()
            long = _long_columns(X) if any(dtype.kind != "f" for dtype in dtypes) else []
            exact = {j: native.iloc[:, j].to_numpy() for j in long}
            return Table(X, {j: Long(c) for j, c in exact.items() if c.dtype.kind != "f"}, names)
    return _join([_read_series(series) for series in frame.iter_columns()], names)


def _join(columns: list[tuple[np.ndarray, Any]], names: tuple[str, ...] | None) -> Table:
    contents = {j: content for j, (_, content) in enumerate(columns) if content != cells.NUMBERS}
    return Table(np.stack([numbers for numbers, _ in columns]).T, contents, names)


def _read_series(series: Any) -> tuple[np.ndarray, Content]:
    dtype = series.dtype
    if dtype == nw.Float32:
        return series.to_numpy(), cells.NUMBERS
    if dtype in (nw.Int64, nw.UInt64):
        return _read_integers(series)
    if dtype.is_numeric() or dtype == nw.Boolean:
        numbers = series.cast(nw.Float64).to_numpy()
        if dtype.is_float() or not _has_long(numbers):
            return numbers, cells.NUMBERS
    if dtype == nw.Datetime and dtype.time_zone:
        utc = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return _seconds(utc.to_numpy(), "M8[us]"), cells.ZONED_DATES
    if dtype in (nw.Datetime, nw.Date):
        times = series.cast(nw.Datetime("us")) if dtype == nw.Date else series
        return _seconds(times.to_numpy(), "M8[us]"), cells.DATES
    if dtype == nw.Duration:
        return _seconds(series.to_numpy(), "m8[us]"), cells.DURATIONS
    try:
        codes, coded = _read_values(series)
    except TypeError as error:
        raise TypeError(f"column {series.name!r} cannot be read: {error}") from error
    if dtype in (nw.Categorical, nw.Enum):
        coded = Coded(coded.values, declared=True, order=_order(series))
    return codes, coded


def _read_integers(series: Any) -> tuple[np.ndarray, Content]:
    gaps = series.is_null().to_numpy()
    exact = (series.fill_null(0) if gaps.any() else series).to_numpy()
    return np.where(gaps, np.nan, exact), Long(exact) if _has_long(exact) else cells.NUMBERS


def _read_values(series: Any) -> tuple[np.ndarray, Coded]:
    if series.implementation.is_pandas():
        codes, distinct = series.to_native().factorize()
        return _coded(codes, list(distinct))
    if series.dtype in (nw.String, nw.Categorical, nw.Enum):
        text = series.cast(nw.String).fill_null("")
        distinct = text.unique().to_list()
        codes = text.replace_strict(distinct, range(len(distinct)), return_dtype=nw.Int32)
        return _coded(codes.to_numpy(), distinct)
    return _read_objects(series.to_list())


def _order(series: Any) -> list[Any] | None:
    """Return the categories of a categorical column, if they are ordered."""
    if series.dtype == nw.Enum:
        return list(series.dtype.categories)
    own = str(getattr(series.to_native(), "dtype", ""))
    if own == "category" or series.implementation.is_polars():
        return None  # Of these, the ordered ones are enums. Arrow's are not.
    arrow = series.to_arrow()
    return arrow.dictionary.to_pylist() if arrow.type.ordered else None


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
    return _coded(*_factorize(items))


def _coded(codes: np.ndarray, distinct: list[Any]) -> tuple[np.ndarray, Coded]:
    """Renumber codes so that every spelling of a gap is -1."""
    present = [index for index, value in enumerate(distinct) if not cells.is_missing(value)]
    renumbered = np.full(len(distinct) + 1, -1, np.int32)
    renumbered[present] = range(len(present))
    return renumbered[codes], Coded([distinct[index] for index in present])


def read_labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's position among them."""
    y = _without_int128(y)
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
        if labels.dtype.kind == "f" and labels.tolist() != distinct:  # long integers, rounded
            labels = np.array(distinct, object)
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
    given = _without_int128(y)
    y = check_array(given, ensure_2d=False, dtype=[np.float64, np.float32], input_name="y")
    y = column_or_1d(y, warn=True)
    crowded = _has_long(y) and y.max() - FEW_STEPS * np.spacing(abs(y.max())) < y.min()
    if crowded and len(set(np.asarray(given, object).flat)) > len(set(y)):
        raise ValueError(
            "y holds long integers that differ in digits which no float64 prediction can hold; "
            "subtract the least of them"
        )
    return y


def _without_int128(y: Any) -> Any:
    """Make a list of a polars column that NumPy has no type for."""
    series = nw.from_native(y, series_only=True, pass_through=True)
    wide = isinstance(series, nw.Series) and series.dtype in (nw.Int128, nw.UInt128)
    return series.to_list() if wide else y
