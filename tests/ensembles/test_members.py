"""Odd members, and stacks of models, give the right answer or none."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxens as je
from tests.support import KEY, ROWS, Guesser, Nearest, assert_same_arrays, blobs, fit_small

X, Y = blobs()


@pytest.mark.parametrize(
    "learner", [je.bagging(Guesser(), 5, vote="hard"), je.adaboost(Guesser(), 3)]
)
@pytest.mark.parametrize("n_rows", [2, 600])
def test_a_vote_with_nan_in_it_is_nan(learner, n_rows):
    rows = np.resize(X, (n_rows, 4))
    rows[1, 3] = 100
    model = je.fit(learner, KEY, X, Y)
    np.testing.assert_array_equal(np.isnan(je.predict_proba(model, rows)).all(1), rows[:, 3] == 100)
    np.testing.assert_array_equal(je.predict(model, rows) == -1, rows[:, 3] == 100)


@pytest.mark.parametrize("vote", ["soft", "hard"])
def test_rows_with_nan_votes_do_not_drop_out_of_the_error(vote):
    assert np.isnan(je.oob_error(je.fit(je.bagging(Guesser(1.0), 5, vote=vote), KEY, X, Y), X, Y))


def test_boosting_does_not_take_nan_for_a_weak_member():
    with pytest.warns(RuntimeWarning, match="gave NaN"):
        model = je.fit(je.adaboost(Guesser(-99.0), 3), KEY, X, Y)
    assert np.isnan(je.predict_proba(model, X)).all()


def test_a_member_with_no_say_cannot_spoil_the_vote():
    model = je.fit(je.adaboost(Guesser(), 3), KEY, X, Y)
    model = model.replace(vote_weights=model.vote_weights.at[2].set(0))
    spoiled = model.members.replace(limit=model.members.limit.at[2].set(-99))
    expected = je.predict_proba(model, X)
    np.testing.assert_array_equal(je.predict_proba(model.replace(members=spoiled), X), expected)


@pytest.mark.parametrize("learner", [je.bagging(Guesser(), 67), je.adaboost(Guesser(), 3)])
def test_a_member_may_keep_a_random_key(learner, tmp_path):
    model = je.fit(learner, KEY, X, Y)
    traced = jax.jit(lambda: je.fit(learner, KEY, X, Y))()
    assert (model.members.key == traced.members.key).all()
    assert len(np.unique(jax.random.key_data(model.members.key), axis=0)) == model.n_members
    je.save(model, tmp_path / "model")
    loaded = je.load(tmp_path / "model", types=[Nearest])
    assert_same_arrays(je.member_predictions(loaded, X), je.member_predictions(traced, X))
    assert np.mean(je.predict(loaded, X) == Y) > 0.7


@pytest.mark.parametrize(
    "call",
    [
        je.feature_importances,
        je.describe,
        je.member_features,
        je.inbag_counts,
        lambda m: je.member(m, 0),
    ],
)
def test_a_stack_of_models_is_not_taken_for_one(call):
    model = fit_small(je.random_forest(4), X, Y)
    stack = jax.tree.map(lambda leaf: jnp.stack([leaf, leaf]), model)
    with pytest.raises(ValueError, match="stack of models"):
        call(stack)


def pasted(learner, size):
    return je.bagging(learner, 2, max_samples=size, replace=False)


@pytest.mark.parametrize(
    "learner",
    [
        pasted(pasted(Guesser(), ROWS + 1), 10),
        pasted(pasted(Guesser(), 65), 0.5),
        je.bagging(pasted(Guesser(), 100), 2),  # A bootstrap has about 81 distinct rows.
        je.adaboost(pasted(je.adaboost(pasted(Guesser(), 11), 2), 10), 2),
    ],
)
def test_a_sample_too_large_for_its_bag_is_a_fault(learner):
    assert not je.ok(jax.jit(lambda: je.fit(learner, KEY, X, Y))())
    with pytest.raises(ValueError, match="max_samples exceeds"):
        je.fit(learner, KEY, X, Y)


def test_a_sample_that_just_fits_its_bag_is_none(tmp_path):
    model = je.fit(pasted(pasted(Guesser(), 64), 0.5), KEY, X, Y)
    assert je.inbag_counts(je.member(model, 0)).sum(axis=1).tolist() == [64, 64]
    je.save(model, tmp_path / "model")
    assert je.ok(je.load(tmp_path / "model", types=[Nearest]))
