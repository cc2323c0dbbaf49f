"""Frames as users have them. Nothing here compiles."""

import datetime as dt
import io
from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from jaxens.core.precision import needs_float64
from jaxens.sklearn import encoding as encodings
from jaxens.sklearn.encoding import learn_encoding
from jaxens.sklearn.tables import read_labels, read_table, read_targets

nan = np.nan
DAY = 86400
JAN_2 = 19724 * DAY
DATES = [dt.datetime(2024, 1, 2), None, dt.datetime(2024, 1, 3)]


def table(X):
    return read_table(X.to_frame("x") if isinstance(X, pd.Series | pl.Series) else X, None)


def learn(X, weights=None, categorical=(), for_trees=True):
    return learn_encoding(table(X), weights, categorical, for_trees)


SPELLINGS = {
    "levels": (
        [1, nan, 0],
        [
            pd.Series(["é", None, "z"]),
            pd.Series(["é", pd.NA, "z"], dtype="string"),
            pd.Series(["é", nan, "z"], dtype=object),
            pd.Series([" e\u0301 ", " ", "z\t"]),
            pd.Series(pd.Categorical(["é", None, "z"], ["é", "unused", "z"])),
            pl.Series(["é", "", "z"]),
            pl.Series(["é", None, "z"], dtype=pl.Categorical),
            [["é"], [nan], ["z"]],
            np.array([["é"], [""], ["z"]]),
            np.ma.array([["é"], ["z"], ["z"]], mask=[0, 1, 0]),
            pd.Series(["é".encode(), None, b"z"]),
            np.array([["é"], [pd.NA], ["z"]], object),
        ],
    ),
    "numbers": (
        [1, nan, 0],
        [
            pd.Series([1, nan, 0]),
            pd.Series([1, None, 0], dtype="Int64"),
            pd.Series([1, None, 0], dtype="Float32"),
            pd.Series([True, None, False], dtype="boolean"),
            pd.Series([True, nan, False]),
            pd.Series([Decimal(1), pd.NA, 0]),
            pd.Series(["1.0", None, " 0"]),
            pd.Series(["TRUE", "", "false"]),
            pl.Series(["1", "NA", "0"]),
            np.array([[1], [nan], [0]], jnp.bfloat16),
            pd.Series([1, nan, 0], dtype="Sparse[float]"),
            pd.Series([1, nan, 0], dtype=np.float16),
            pl.Series([1, None, 0]),
            pl.Series([True, None, False]),
            pl.Series([Decimal(1), None, Decimal(0)]),
            [[1], [None], [0]],
            np.ma.array([[1], [5], [0]], mask=[0, 1, 0]),
            sparse.csr_array([[1], [nan], [0]]),
        ],
    ),
    "dates": (
        [JAN_2, nan, JAN_2 + DAY],
        [
            pd.Series(DATES, dtype="M8[ns]"),
            pd.Series(DATES, dtype="M8[s]"),
            pd.Series(DATES, dtype=object),
            pd.Series(DATES).dt.date,
            pd.Series(DATES).dt.to_period("D"),
            pd.Series(["2024-01-02", None, "2024-01-03 00:00:00"]),
            pl.Series(["2024-01-02", "NaT", "2024-01-03"]),
            pl.Series(DATES),
            pl.Series(DATES).dt.date(),
            np.array(DATES, "M8[ns]")[:, None],
        ],
    ),
    "instants": (
        [JAN_2, nan, JAN_2 + DAY],
        [
            pd.Series(DATES).dt.tz_localize("UTC"),
            pd.Series(DATES).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
            pl.Series(DATES).dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"),
            pd.Series(["2024-01-02T09:00+09:00", None, "2024-01-03T00:00Z"]),
        ],
    ),
    "durations": (
        [90, nan, 3600],
        [
            pd.Series(pd.to_timedelta(["90s", None, "1h"])),
            pl.Series([dt.timedelta(seconds=90), None, dt.timedelta(hours=1)]),
            pl.Series([dt.time(0, 1, 30), None, dt.time(1)]),
            np.array([[90], ["NaT"], [3600]], "m8[s]"),
        ],
    ),
}


@pytest.mark.parametrize("kind", SPELLINGS)
def test_every_spelling_is_read_alike_in_fit_and_in_prediction(kind):
    expected, spellings = SPELLINGS[kind]
    for fitted_on in spellings:
        encoding, rows = learn(fitted_on)
        np.testing.assert_array_equal(rows[:, 0], expected)
        for asked in spellings:
            np.testing.assert_array_equal(encoding.apply(table(asked))[:, 0], expected)
        for blank in (pd.Series([nan]), pd.Series([None]), pl.Series([None]), pd.Series([pd.NaT])):
            assert np.isnan(encoding.apply(table(blank))).all()


CSV = """town,zip,rooms,sold,built,note
Oslo,00501,3,True,2020-01-31,
 Rome ,K1A,,False,1999-12-01,
Oslo,10001,2.5,,,
"""


def test_a_csv_gives_the_same_numbers_through_pandas_and_polars():
    expected = [
        [0, 0, 3, 1, 18292 * DAY, nan],
        [1, 2, nan, 0, 10926 * DAY, nan],
        [0, 1, 2.5, nan, nan, nan],
    ]
    for frame in (
        pd.read_csv(io.StringIO(CSV)),
        pd.read_csv(io.StringIO(CSV), parse_dates=["built"]).convert_dtypes(),
        pd.read_csv(io.StringIO(CSV)).set_axis([7, 7, 1]),
        pl.read_csv(io.StringIO(CSV)),
        pl.read_csv(io.StringIO(CSV), try_parse_dates=True),
    ):
        encoding, rows = learn(frame)
        np.testing.assert_array_equal(rows, expected)
        # Alone, the first row's zip code is read as the number 501.
        first = pd.read_csv(io.StringIO(CSV), nrows=1)
        np.testing.assert_array_equal(encoding.apply(table(first)), expected[:1])


def test_levels_follow_values_and_unseen_ones_are_missing():
    encoding, _ = learn(pd.Series([10, 20, 30], dtype="category"))
    for asked in (
        pd.Series([30, 25, 10, nan]),
        pd.Series(pd.Categorical([30, 25, 10, None], [30, 25, 10])),
        pl.Series(["30", "25", "10", None]),
    ):
        np.testing.assert_array_equal(encoding.apply(table(asked))[:, 0], [2, nan, 0, nan])


@pytest.mark.parametrize(
    ("fitted_on", "asked", "expected"),
    [
        (["False", "True", "unknown"], [True, False], [1, 0]),
        ([False, True], [True, False], [1, 0]),
        ([1.0, 2.0], ["2.0", "1", "3.0"], [1, 0, nan]),
        ([0.1, 0.2], np.float32([0.2, 0.1, 0.3]), [1, 0, nan]),
        (np.float32([0.1, 0.2]), [0.2, 0.1], [1, 0]),
        (DATES, ["2024-01-03", "2024-01-02"], [1, 0]),
        (["1.1", "beta"], ["1.10", "1.1"], [nan, 0]),
        ([str(2**60)], [str(2**60 + 1), str(2**60)], [nan, 0]),
        (["NA", "NO"], ["NA", None], [0, nan]),
    ],
)
def test_a_level_is_found_in_another_type_but_never_invented(fitted_on, asked, expected):
    encoding, _ = learn(pd.Series(fitted_on, dtype="category"))
    np.testing.assert_array_equal(encoding.apply(table(pd.Series(asked)))[:, 0], expected)


def test_intervals_codes_and_mixed_values_are_levels():
    assert learn(pd.Series(pd.cut([1, 9], [0, 5, 10])))[0].levels == {0: ["(0, 5]", "(5, 10]"]}
    assert learn(pd.Series(["00501", "10001"]))[0].levels == {0: ["00501", "10001"]}
    assert learn(pd.Series([1, "2", 2.0, "3+"]))[0].levels == {0: ["1", "2", "3+"]}
    assert learn(np.array([[7, 1], [5, 2]]), categorical={0})[1].tolist() == [[1, 1], [0, 2]]


@pytest.mark.parametrize(
    ("fitted_on", "asked", "message"),
    [
        ([1.0], ["many"], "'many' among numbers"),
        ([1.0], DATES, "held numbers in the fit, but now holds dates"),
        (DATES, [1.7e9], "held dates in the fit, but now holds numbers"),
        (DATES, ["01/02/2024"], "'01/02/2024' among dates"),
        (DATES, [pd.Timestamp(0, tz="UTC")], "now holds dates with a time zone"),
    ],
)
def test_a_column_that_changed_its_kind_is_refused(fitted_on, asked, message):
    encoding, _ = learn(pd.Series(fitted_on))
    with pytest.raises(ValueError, match=f"column 'x' .*{message}"):
        encoding.apply(table(pd.Series(asked)))


def test_a_linear_model_gets_indicators_and_weighted_means():
    frame = pd.DataFrame({"c": ["b", "a", None, "left out"], "x": [1, 5, nan, 99]})
    encoding, rows = learn(frame, np.array([3.0, 1, 1, 0]), for_trees=False)
    expected, coef = np.array([[0, 1, 1], [1, 0, 5], [0, 0, 2], [0, 0, 99]]), np.array([2, 3, 5])
    np.testing.assert_allclose(encoding.expand(rows), expected)
    np.testing.assert_allclose(encoding.product(rows, coef), expected @ coef)
    assert encoding.encoded_names(2) == ["c=a", "c=b", "x"]
    with pytest.raises(ValueError, match="column 'x' holds infinity"):
        encoding.apply(table(frame.assign(x=np.inf)))


def test_limits_are_refused_by_name(monkeypatch):
    with pytest.raises(ValueError, match="column 'x' has 40,000 distinct values"):
        learn(pd.Series([f"id{i}" for i in range(40_000)]))
    with pytest.raises(ValueError, match="sparse with shape"):
        table(sparse.coo_array((10**6, 10**6)))
    monkeypatch.setattr(encodings, "MAX_DENSE_ENTRIES", 10)
    encoding, rows = learn(pd.Series(list("abc")), for_trees=False)
    with pytest.raises(ValueError, match="column 'x' has 3 levels, too many"):
        encoding.expand(rows)


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(pd.to_datetime([1_700_000_000_123_456_789, None, -1_001])),
        pd.Series(pd.to_datetime([1_700_000_000_123_456_789, None, 1], utc=True)),
        pd.Series(pd.to_timedelta([1_700_000_000_123_456_789, None, 1])),
        pd.Series([2**60 + 1, -(2**60), 3]),
        pd.Series([2**64 - 1, 0, 3], dtype=np.uint64),
    ],
)
def test_arrow_columns_are_read_as_numpys_are(column):
    encoding, expected = learn(column)
    arrow = pa.table({"x": column})
    for frame in (arrow, arrow.to_pandas(types_mapper=pd.ArrowDtype), pl.from_arrow(arrow)):
        np.testing.assert_array_equal(learn(frame)[1], expected)
        np.testing.assert_array_equal(encoding.apply(table(frame)), expected)


@pytest.mark.parametrize("for_trees", [True, False])
def test_a_row_of_weight_zero_may_hold_anything(for_trees):
    frame = pd.DataFrame({"text": ["1", "?", "2"], "day": [DATES[0], 5, DATES[2]]})
    _, rows = learn(frame.assign(x=[3, np.inf, 4]), np.array([1.0, 0, 1]), for_trees=for_trees)
    assert rows[::2].tolist() == [[1, JAN_2, 3], [2, JAN_2 + DAY, 4]]


def test_what_is_no_table_is_refused():
    for nested in (pd.Series([[1], [2]]), pl.Series([[1], [2]])):
        with pytest.raises(TypeError, match="column 'x' cannot be read"):
            table(nested)
    with pytest.raises(TypeError, match="collect"):
        table(pl.LazyFrame({"x": [1]}))
    with pytest.raises(ValueError, match="unique"):
        table(pd.DataFrame([[1, 2]], columns=["x", "x"]))
    with pytest.raises(ValueError, match="0 sample"):
        table(pd.DataFrame({"x": []}))
    with pytest.raises(ValueError, match="0 feature"):
        table(pd.DataFrame(index=[1, 2]))
    with pytest.raises(ValueError, match=r"[Cc]omplex"):
        learn(pd.Series([1j, 2j]))


def test_the_callers_data_is_left_alone():
    X = np.array([[7.0, nan], [5.0, 2.0]], order="F")
    learn(X, categorical={0}, for_trees=False)
    np.testing.assert_array_equal(X, [[7, nan], [5, 2]])


def test_float64_is_used_only_where_float32_would_blur():
    rng, steps = np.random.default_rng(0), np.arange(4.0)
    spread = np.append(1.7e9 + 1e4 * np.arange(5000), 1.7e9 + 1)
    for column in (
        1.7e9 + steps,
        np.append(1 + 1e-9 * steps, 0),
        1e-50 * steps,
        1e40 * steps,
        spread,
        1.7e9 + np.arange(100_000),
        np.append(0, 1.7e15 + steps),
        np.append(rng.normal(size=5000), [0, 1e40]),
        np.append(1 + 1e-9 * np.arange(100_000), 0),
    ):
        assert needs_float64(column[:, None])
    for column in (rng.normal(size=50_000), JAN_2 + DAY * np.arange(900), [0.3, 0.1 + 0.2], [nan]):
        assert not needs_float64(np.array(column)[:, None])


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (["no", "yes", "no"], ["no", "yes"]),
        (pd.Series(pd.Categorical(["no", "yes", "no"], ["yes", "maybe", "no"])), ["no", "yes"]),
        (pl.Series(["no", "yes", "no"], dtype=pl.Categorical), ["no", "yes"]),
        (pd.Series([-1, 2**60 + 1, -1], dtype="Int64"), [-1, 2**60 + 1]),
        ([2**63, 2**63 + 1, 2**63], [2**63, 2**63 + 1]),
        ([-1, 2**63 + 1, -1], [-1, 2**63 + 1]),
        (pl.Series([2**70, 2**70 + 1, 2**70], dtype=pl.Int128), [2**70, 2**70 + 1]),
        (pd.Series([2**60, 2**60 + 1, 2**60], dtype="int64[pyarrow]"), [2**60, 2**60 + 1]),
        (pd.Series([3, 7, 3], dtype=object), [3, 7]),
        (pd.Series([False, True, False], dtype="boolean"), [False, True]),
        ([1.0, 2.0, 1.0], [1.0, 2.0]),
        (pl.Series([DATES[0], DATES[2], DATES[0]]), DATES[::2]),
    ],
)
def test_labels_keep_their_values_and_type(y, classes):
    found, codes = read_labels(y)
    assert list(map(repr, found.tolist())) == list(map(repr, classes))
    assert codes.tolist() == [0, 1, 0]


def test_bad_targets_name_the_cause():
    for y in (["a", None], ["a", nan], [1, nan], pd.Series([True, None], dtype="boolean")):
        with pytest.raises(ValueError, match=r"missing .* in row 1"):
            read_labels(y)
    for y, message in (([0.5, 1], "continuous"), ([1, "a"], "mixes"), (np.eye(2), "1d array")):
        with pytest.raises(ValueError, match=message):
            read_labels(y)
    with pytest.raises(ValueError, match="NaN"):
        read_targets(pd.Series([1, None], dtype="Int64"))
    for y in ([2**60, 2**60 + 1], 2**60 + 100 * np.arange(10), pl.Series([2**70, 2**70 + 1])):
        with pytest.raises(ValueError, match="subtract the least"):
            read_targets(y)
    assert read_targets([0, 2**60, 2**60 + 1]).tolist() == [0, 2**60, 2**60]
