"""Long integers, text of doubtful meaning, and levels. Nothing here compiles."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxens.sklearn.encoding import Encoding, learn_encoding
from jaxens.sklearn.tables import read_table

nan = np.nan
ID = 1234567890123456000
SIZES = ["XS", "S", "M", "L", "XL", "XXL"]


def table(X):
    return read_table(X.to_frame("x") if isinstance(X, pd.Series | pl.Series) else X, None)


def learn(X, categorical=(), for_trees=True):
    return learn_encoding(table(X), None, categorical, for_trees)


def ask(fitted_on, asked, **options):
    return learn(fitted_on, **options)[0].apply(table(asked))[:, 0]


def spellings(ids):
    """Return tables whose first column holds these integers, beside a column of floats."""
    halves = [0.5] * len(ids)
    pandas = ["int64", "uint64", "Int64", "int64[pyarrow]", "uint64[pyarrow]", object, "str"]
    columns = [pd.Series(ids, dtype=dtype) for dtype in pandas]
    columns += [pd.Series(ids, dtype="Sparse[int]"), pd.Series(map(Decimal, ids))]
    polars = [pl.Int64, pl.UInt64, pl.Int128, pl.Decimal(38, 0), pl.String]
    whole = np.column_stack([ids, [0] * len(ids)])
    return [
        *(pd.DataFrame({"x": column, "f": halves}) for column in columns),
        *(pl.DataFrame({"x": pl.Series(ids).cast(dtype), "f": halves}) for dtype in polars),
        pa.table({"x": ids, "f": halves}),
        [[value, 0.5] for value in ids],
        whole,
        whole.astype(np.uint64),
        whole.astype(str),
        np.ma.array(whole),
    ]


@pytest.mark.parametrize("for_trees", [True, False])
@pytest.mark.parametrize("categorical", [(), {0}])
@pytest.mark.parametrize("first", [ID, 2**52])
def test_long_integers_stay_apart_in_every_spelling(first, categorical, for_trees):
    tables = spellings([first + k for k in range(10)])
    for fitted_on in tables:
        encoding, rows = learn(fitted_on, categorical, for_trees)
        assert rows[:, 0].tolist() == list(range(10))
        for asked in tables:
            assert encoding.apply(table(asked))[:, 0].tolist() == list(range(10))


@pytest.mark.parametrize("categorical", [(), {0}])
def test_long_integers_may_have_gaps_but_may_not_turn_into_floats(categorical):
    ids = [ID + 1, None, ID]
    for column in (
        pd.Series(ids, dtype="Int64"),
        pd.Series(ids, dtype="int64[pyarrow]"),
        pl.Series(ids),
    ):
        np.testing.assert_array_equal(ask(column, column, categorical=categorical), [1, nan, 0])
    with pytest.raises(ValueError, match=r"column 'x' .* lost their last digits; .*Int64"):
        ask(column, pd.Series(ids, dtype=float), categorical=categorical)


@pytest.mark.parametrize("dtype", [np.int64, object])
@pytest.mark.parametrize("seed", range(5))
def test_trees_get_any_integers_in_their_order(seed, dtype):
    rng = np.random.default_rng(seed)
    starts = [-(2**63) + 20, 0, 2**63 - 20, *rng.integers(-(2**62), 2**62, 5).tolist()]
    fitted_on, asked = ([s + k for s in starts for k in steps] for steps in ([0, 1, 5], [2, 4]))
    encoding, _ = learn(pd.Series(rng.permutation(fitted_on), dtype=dtype))
    placed = encoding.apply(table(pd.Series(sorted(fitted_on + asked))))[:, 0]
    assert np.all(np.diff(placed.astype(np.float32)) > 0)


def test_long_integers_that_floats_keep_apart_are_left_as_they_are():
    nanoseconds = ID + 10**9 * np.arange(5)
    np.testing.assert_array_equal(learn(nanoseconds[:, None])[1][:, 0], nanoseconds.astype(float))


def test_a_new_long_integer_is_no_level_unless_the_levels_were_rounded():
    asked = pd.Series([ID + 1, ID])
    np.testing.assert_array_equal(ask(pd.Series([ID]), asked, categorical={0}), [nan, 0])
    assert ask(pd.Series([float(ID)]), asked, categorical={0}).tolist() == [0, 0]
    from_an_older_file = Encoding(None, {0: "categories"}, {0: [str(ID)]}, None, {}, {}, [])
    assert from_an_older_file.apply(table(asked))[:, 0].tolist() == [0, 0]


def moment(value):
    return dt.datetime(2000, 1, 1) + dt.timedelta(days=value, minutes=value)


BARE = [
    "{},5".format,
    "${}".format,
    "{}%".format,
    lambda v: f"{moment(v):%d/%m/%Y}",
    lambda v: f"{v}.5" if v else "?",
    lambda v: f"{moment(v):%Y-%m-%d}" + ("" if v else "T00:00Z"),
]
COMPOUND = [
    "{}.5 kg".format,
    "{} days 20:17:04".format,
    lambda v: f"{moment(v):%a, %d %b %Y %H:%M}",
    lambda v: f"{moment(v):%B %d, %Y}",
    lambda v: f"{moment(v):%d-%b-%Y}",
    lambda v: f"{moment(v):%I:%M %p}",
]
WORDED = ["{} kg".format, "{}kg".format, "USD {}".format, "約 {} 円".format]
LOOKS = r"column 'x' looks like numbers or dates, but '.*' cannot .* convert"


@pytest.mark.parametrize("spell", BARE + COMPOUND + WORDED)
def test_distinct_quantities_that_stayed_text_are_refused_with_the_cause(spell):
    for n_rows in (30, 500):
        column = pd.Series(map(spell, range(n_rows)))
        with pytest.raises(ValueError, match=LOOKS):
            learn(column)
        assert len(learn(column.astype("category"))[0].levels[0]) == n_rows


@pytest.mark.parametrize("spell", BARE)
def test_quantities_without_words_are_refused_even_if_they_repeat(spell):
    with pytest.raises(ValueError, match=LOOKS):
        learn(pd.Series(list(map(spell, range(30))) * 50))


@pytest.mark.parametrize("spell", COMPOUND + WORDED)
def test_quantities_with_words_that_partly_repeat_give_a_warning(spell):
    values = np.random.default_rng(0).integers(1000, size=2000).tolist()
    with pytest.warns(UserWarning, match=LOOKS):
        learn(pd.Series(map(spell, values if spell in WORDED else values * 2)))


@pytest.mark.parametrize("spell", ["user{}", "id-{}", "Store {}", "{}B", "K{} 0B1", "{:05}"])
def test_codes_that_recur_are_levels(spell):
    assert len(learn(pd.Series([spell.format(v) for v in range(200)] * 5))[0].levels[0]) == 200


def test_identifiers_with_a_long_tail_are_levels():
    users = np.random.default_rng(0).integers(20_000, size=20_000)
    assert len(learn(pd.Series(map("user{}".format, users)))[0].levels[0]) == len(set(users))


def test_a_leading_zero_makes_codes_only_of_what_is_written_as_codes():
    rng = np.random.default_rng(0)
    for low, high in ((0, 10**6), (10**5, 10**6), (0, 300), (1000, 3000)):
        values = [*rng.integers(low, high, 2000).tolist(), 12]
        text = [*map(str, values[:-1]), "12".zfill(len(str(high - 1)))]
        assert learn(pd.Series(text))[1][:, 0].tolist() == values
    for zips in (rng.integers(100_000, size=1500), [501, *range(10_001, 10_100)]):
        column = pd.Series([f"{value:05}" for value in rng.choice(zips, 2000)])
        assert learn(column)[0].levels == {0: sorted(set(column))}


def test_names_give_a_warning_unless_they_are_few():
    names = [f"{a}{b}, Mr. {b}" for a in "ABCDEFGH" for b in "aeiou"] + ["unknown"] * 2
    with pytest.warns(UserWarning, match=r"column 'x' is text of which 95% occurs only once.*drop"):
        assert len(learn(pd.Series(names))[0].levels[0]) == 41
    assert len(learn(pd.Series(names[:20]))[0].levels[0]) == 20


@pytest.mark.parametrize(
    ("levels", "asked", "expected"),
    [
        (["Blue", "Green", "Red"], ["red", " GREEN", "Blue"], [2, 1, 0]),
        (["Blue", "Red"], ["red"], [1]),
        (["Straße", "Émile", "Οδός"], ["STRASSE", "e\u0301MILE", "ΟΔΌΣ"], [0, 1, 2]),
        (["New York"], ["new\u00a0york"], [0]),
        (["RED", "Red", "blue"], ["Red", "RED", "red", "Blue"], [1, 0, nan, 2]),
        (["1", "2", "3+"], [2, 4], [1, nan]),
        (["Blue", "Red"], ["NA", "NA", "Red"], [nan, nan, 1]),
    ],
)
def test_case_counts_only_between_levels_that_differ_by_it(levels, asked, expected):
    np.testing.assert_array_equal(ask(pd.Series(levels), pl.Series(asked)), expected)


@pytest.mark.parametrize(
    ("fitted_on", "asked"),
    [
        (["Red", "Green", "Blue"], [0, 1, 2]),
        (["Red", "Green", "Blue"], [1.0, nan]),
        (["Red", "Green", "Blue"], ["0", "1"]),
        (["Red", "Green", "Blue"], pd.Categorical([2])),
        ([0, 1, 2], ["Red"]),
        (pd.cut([1, 9], [0, 5, 10]), [1, 9]),
    ],
)
def test_codes_for_text_and_text_for_codes_are_refused(fitted_on, asked):
    with pytest.raises(ValueError, match=r"column 'x' had levels such as .* same text or codes"):
        ask(pd.Series(fitted_on, dtype="category"), pd.Series(asked))


@pytest.mark.parametrize(
    ("fitted_on", "asked"),
    [
        (["Red", "Blue"], ["Pink"]),
        (["Red", "Blue"], ["Pink", "Pink", "Red"]),
        (["Red", "Blue"], ["Pink"] * 30 + [None] * 70),
        (["00501", "10001"], ["K1A"]),
        (["00501", "10001"], [502]),
    ],
)
def test_a_batch_of_mostly_new_levels_gives_a_warning(fitted_on, asked):
    with pytest.warns(UserWarning, match="column 'x' mostly holds levels that the fit did not see"):
        assert np.isnan(ask(pd.Series(fitted_on), pd.Series(asked))[0])


def ordered(values):
    arrow = pa.array(pd.Categorical(values, SIZES, ordered=True))
    return [
        arrow.to_pandas(),
        pd.Series(arrow, dtype=pd.ArrowDtype(arrow.type)),
        pa.table({"x": arrow}),
        pl.Series(values, dtype=pl.Enum(SIZES)),
    ]


def test_ordered_categories_keep_the_order_of_the_fit():
    others = [
        pd.Series(SIZES).str.lower(),
        pd.Series(pd.Categorical(SIZES, ["other", *SIZES[::-1]], ordered=True)),
    ]
    for fitted_on in ordered(["XXL", "S", None, "M"]):
        np.testing.assert_array_equal(learn(fitted_on)[1][:, 0], [5, 1, nan, 2])
        assert learn(fitted_on, categorical={0})[0].orders == {}
        for asked in ordered(SIZES) + others:
            assert ask(fitted_on, asked).tolist() == [0, 1, 2, 3, 4, 5]
            nearest = np.array(["M", "S", "XXL"])[
                ask(fitted_on, asked, for_trees=False).astype(int)
            ]
            assert nearest.tolist() == ["S", "S", "M", "M", "XXL", "XXL"]
