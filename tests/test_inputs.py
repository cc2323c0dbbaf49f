"""What users pass in: odd but valid forms give the usual result, and bad ones a clear error."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import jaxens as je
from tests.support import KEY, TinyNetwork, assert_same_arrays, blobs

X, Y = blobs()
WHOLE = np.round(4 * X)
STUMP = je.stump()


def read_only(array):
    return np.broadcast_to(array, array.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        read_only,
        jnp.asarray,
        np.ma.masked_invalid,
        lambda a: np.repeat(a, 2, axis=0)[::2],
        lambda a: a.astype(np.int8),
        lambda a: a.astype(np.int64),
        lambda a: a.astype(np.float16),
        lambda a: a.astype(np.float64),
        lambda a: a.astype(">f4"),
        lambda a: jnp.asarray(a, jnp.bfloat16),
    ],
)
def test_every_form_of_array_gives_the_same_model(form):
    usual, model = je.fit(STUMP, KEY, WHOLE, Y), je.fit(STUMP, KEY, form(WHOLE), form(Y))
    assert_same_arrays(model, usual)
    np.testing.assert_array_equal(je.predict(model, form(WHOLE)), je.predict(usual, WHOLE))


def test_an_old_style_key_is_the_same_key():
    assert_same_arrays(*(je.fit(TinyNetwork(), key, X, Y) for key in (jax.random.PRNGKey(0), KEY)))


def test_one_row_one_class_and_an_empty_batch():
    model = je.fit(STUMP, KEY, [[1.0, 2.0]], [False])
    assert je.predict_proba(model, [[5.0, 5.0]]).tolist() == [[1.0]]
    assert je.predict(model, [5.0, 5.0]).shape == ()
    assert je.predict_proba(model, np.zeros((0, 2))).shape == (0, 1)


@pytest.mark.parametrize("learner", [je.random_forest(4), je.stump_forest(4), je.softmax()])
def test_an_empty_batch(learner):
    model = je.fit(learner, KEY, X, Y, weights=np.ones(len(Y)))
    assert je.predict_proba(model, X[:0]).shape == (0, 3)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"weights": np.zeros(128)}, "all weights are zero"),
        ({"weights": np.full(128, np.nan)}, "finite and not negative"),
        ({"weights": np.linspace(-1, 1, 128)}, "finite and not negative"),
        ({"weights": np.ones(5)}, r"weights must have shape \(128,\)"),
        ({"X": X[:0], "y": Y[:0]}, "no rows"),
        ({"X": X[:, :0]}, "no columns"),
        ({"X": X[:, 0]}, r"X\[:, None\]"),
        ({"X": X.astype(str)}, "jaxens.sklearn"),
        ({"X": X * 1j}, "real numbers"),
        ({"X": scipy.sparse.csr_array(X)}, "toarray"),
        ({"X": np.broadcast_to(np.float32(0), (2**30 + 1, 1))}, "between 1 and"),
        ({"X": X.astype(float) * 1e300}, "rescale"),
        ({"y": Y[:-1]}, "one entry for each row"),
        ({"y": Y[:, None]}, "one entry for each row"),
        ({"y": Y + 1}, "must start at 0"),
        ({"y": Y + 1, "n_classes": 3}, "np.unique"),
        ({"y": 2 * (Y > 0) - 1}, "np.unique"),
        ({"y": Y + 0.5}, "regression"),
        ({"y": np.where(Y == 1, 0.5, Y)}, "whole numbers"),
        ({"y": np.where(Y == 1, np.nan, Y)}, "whole numbers"),
        ({"y": Y * 10**6}, "limit of 16,384 classes"),
        ({"categorical": [4]}, "between 0 and 3"),
        ({"categorical": [True, False, False, False]}, "whole number"),
        ({"learner": TinyNetwork(), "categorical": [0]}, "one-hot"),
        ({"learner": TinyNetwork(), "X": np.where(np.arange(4) == 2, np.inf, X)}, "column 2"),
        ({"learner": je.tree(max_features=5)}, "only 4 columns"),
        ({"learner": je.stump(task="regression"), "y": np.full(128, np.inf)}, "must be finite"),
        ({"learner": je.stump(task="regression"), "y": 1e12 + np.arange(128)}, "y would lose"),
    ],
)
def test_bad_data_is_refused_with_its_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        je.fit(**{"learner": STUMP, "key": KEY, "X": X, "y": Y} | changes)


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: je.tree(max_depth=0), "max_depth"),
        (lambda: je.tree(min_leaf=0.5), "min_leaf"),
        (lambda: je.tree(criterion="mse"), "'gini', 'entropy'"),
        (lambda: je.tree(criterion="gini", task="regression"), "squared_error"),
        (lambda: je.tree(max_features=1.5), "share"),
        (lambda: je.tree(max_features="auto"), "'sqrt'"),
        (lambda: je.random_forest(0), "n_members"),
        (lambda: je.random_forest(vote="majority"), "vote"),
        (lambda: je.random_forest(task="regression", vote="hard"), "needs classes"),
        (lambda: je.random_forest(n_estimators=5), "n_estimators"),
        (lambda: je.adaboost(learning_rate=0), "above 0"),
        (lambda: je.adaboost(je.stump(task="regression")), "classification"),
        (lambda: je.adaboost(100), "takes a learner"),
        (lambda: je.bagging(je.stump), "takes a learner"),
        (lambda: je.fit(STUMP, 0, X, Y), "jax.random.key"),
        (lambda: je.predict(STUMP, X), "jaxens.fit"),
    ],
)
def test_bad_settings_are_refused_at_once(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_traced_labels_need_a_class_count_and_set_a_status():
    with pytest.raises(ValueError, match="pass n_classes"):
        jax.jit(lambda y: je.fit(TinyNetwork(), KEY, X, y))(Y)
    fit = jax.vmap(lambda y: je.fit(TinyNetwork(), KEY, X, y, n_classes=3))
    models = fit(np.stack([Y, Y + 1, Y - 1, Y + 0.5]))
    assert je.ok(models).tolist() == [True, False, False, False]
    assert (jax.vmap(je.predict, (0, None))(models, X)[1:] == -1).all()
    with pytest.raises(ValueError, match="labels must be whole numbers"):
        je.check(models)
    with pytest.raises(ValueError, match="stack of models"):
        je.predict(models, X)


def test_bad_rows_at_prediction():
    model = je.fit(TinyNetwork(), KEY, X, Y)
    with pytest.raises(ValueError, match="fitted on 4 columns"):
        je.predict(model, X[:, :3])
    rows = X[:3].copy()
    rows[1, 2] = np.inf
    with pytest.raises(ValueError, match="column 2"):
        je.predict(model, rows)
    assert np.isnan(jax.jit(je.predict_proba)(model, rows)).any(axis=1).tolist() == [
        False,
        True,
        False,
    ]


def test_one_row_is_checked_like_many():
    model, row = je.fit(TinyNetwork(), KEY, X, Y), np.float32([0, 0, np.nan, 0])
    np.testing.assert_allclose(je.predict_proba(model, X[0]), je.predict_proba(model, X)[0], 1e-5)
    with pytest.raises(ValueError, match="column 2"):
        je.predict(model, row)
    assert jax.jit(lambda: je.predict(model, row))() == -1
    failed = jax.jit(lambda w: je.fit(TinyNetwork(), KEY, X, Y, weights=w))(np.zeros(len(Y)))
    with pytest.raises(ValueError, match="all weights are zero"):
        je.predict(failed, X[:1])


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frame_must_have_the_columns_of_the_fit(make, tmp_path):
    def frame(names):
        return make({name: X[:, "abcd".find(name)] for name in names})

    je.save(je.fit(je.stump_forest(4), KEY, frame("abcd"), Y), tmp_path / "model")
    model = je.load(tmp_path / "model")
    np.testing.assert_array_equal(je.predict(model, frame("abcd")), je.predict(model, X))
    assert "if x" not in je.describe(model)
    calls = [je.predict, je.predict_proba, je.member_predictions, je.oob_predict]
    for call in [*calls, lambda model, X: je.permutation_importances(model, KEY, X, Y)]:
        with pytest.raises(ValueError, match="column 'd' where the fit had 'a'"):
            call(model, frame("dcba"))
    with pytest.raises(ValueError, match="column 'e' where the fit had 'd'"):
        je.predict(model, frame("abce"))


def test_one_row_of_a_frame_and_numbered_columns_are_checked_too():
    named, numbered = pd.DataFrame(X, columns=list("abcd")), pd.DataFrame(X)
    model = je.fit(STUMP, KEY, named, Y)
    assert je.predict(model, named.iloc[0]) == je.predict(model, pd.Series(X[0]))
    with pytest.raises(ValueError, match="same order"):
        je.predict(model, named.iloc[0, ::-1])
    with pytest.raises(ValueError, match="same order"):
        je.predict(je.fit(STUMP, KEY, numbered, Y), numbered.iloc[:, ::-1])
