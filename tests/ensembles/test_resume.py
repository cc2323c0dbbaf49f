"""Adding members to a fitted ensemble."""

import functools

import jax
import numpy as np
import pytest

import jaxens as je
from tests.support import (
    CLASSES,
    KEY,
    Residuals,
    TinyNetwork,
    assert_same_arrays,
    blobs,
    compilations,
    fit_small,
)

X, Y = blobs()
WEIGHTS = np.random.default_rng(0).choice([0, 0.5, 2], len(Y))
RECIPES = {
    "forest": je.random_forest,
    "stumps": je.stump_forest,
    "adaboost": lambda n: je.adaboost(n_rounds=10 * n // 2),
}


def fit(name, size, **options):
    return fit_small(RECIPES[name](size), X, Y, WEIGHTS, **options)


@pytest.mark.parametrize("name", RECIPES)
def test_resuming_equals_one_fit(name):
    resumed, whole = fit(name, 8, resume=fit(name, 4)), fit(name, 8)
    assert jax.tree.structure(resumed) == jax.tree.structure(whole)
    assert_same_arrays(resumed, whole)
    assert_same_arrays(fit(name, 8, resume=whole), whole)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["stumps", "adaboost"])
def test_plain_and_traced_fits_resume_each_other(name):
    def traced(size, model=None):
        return jax.jit(lambda model: fit(name, size, resume=model))(model)

    for resumed in (traced(8, fit(name, 4)), fit(name, 8, resume=traced(4))):
        np.testing.assert_allclose(
            je.predict_proba(je.check(resumed), X), je.predict_proba(fit(name, 8), X), atol=1e-5
        )


def test_a_forest_goes_on_with_its_own_key_and_compiles_nothing_more():
    model = fit("forest", 8, resume=fit("forest", 4), key=jax.random.key(1))
    with compilations() as compiled:
        model = fit("forest", 12, resume=model, key=jax.random.key(2))
    assert compiled == []
    assert_same_arrays(model, fit("forest", 12))


def test_a_loaded_forest_is_resumed(tmp_path):
    je.save(fit("forest", 4), tmp_path / "model")
    assert_same_arrays(fit("forest", 8, resume=je.load(tmp_path / "model")), fit("forest", 8))


@pytest.mark.parametrize(
    "other", [(X[::-1], Y, WEIGHTS), (X, Y[::-1], WEIGHTS), (X, Y, WEIGHTS**2)], ids="Xyw"
)
def test_bags_are_not_resumed_on_other_rows(other):
    with pytest.raises(ValueError, match="only on the X, y and weights that it was fitted on"):
        fit_small(je.stump_forest(8), *other, resume=fit("stumps", 4))


@pytest.mark.slow
def test_under_a_trace_other_rows_and_a_failed_model_set_the_status():
    @jax.jit
    def resume(model, X):
        return je.fit(je.stump_forest(8), KEY, X, Y, weights=WEIGHTS, resume=model)

    start = fit("stumps", 4)
    assert je.ok(resume(start, X)) and not je.ok(resume(start, X[::-1]))
    assert not je.ok(resume(start.replace(status=start.status + 1), X))


def test_boosting_that_has_stopped_stays_stopped():
    x = np.arange(12)
    stopped = fit_small(je.adaboost(n_rounds=20), x, x > 5)
    resumed = fit_small(je.adaboost(n_rounds=40), x, x > 5, resume=stopped)
    assert np.flatnonzero(resumed.vote_weights).tolist() == [0]


@pytest.mark.parametrize(
    "learner, error, message",
    [
        (je.stump_forest(3), ValueError, "has 4 members, and the learner asks for 3"),
        (je.stump_forest(8, max_samples=1), ValueError, "same max_samples and replace"),
        (je.stump_forest(8, task="regression"), ValueError, "fitted with target Classes"),
        (je.adaboost(), ValueError, "cannot resume a model that bagging fitted"),
        (je.random_forest(8), ValueError, "of another kind"),
        (je.stump(), TypeError, "resume needs an ensemble"),
    ],
)
def test_another_learner_is_refused(learner, error, message):
    with pytest.raises(error, match=message):
        fit_small(learner, X, Y, WEIGHTS, resume=fit("stumps", 4))


def test_another_table_or_model_is_refused():
    resume = functools.partial(je.fit, je.stump_forest(8), KEY, y=Y, n_classes=CLASSES)
    with pytest.raises(ValueError, match="number of columns 4, and this fit has 3"):
        resume(X[:, :3], resume=fit("stumps", 4))
    with pytest.raises(TypeError, match="takes a fitted ensemble, not a TreeModel"):
        resume(X, resume=fit_small(je.stump(), X, Y))


@pytest.mark.slow
def test_members_of_another_shape_are_refused_and_not_padded():
    narrow = fit_small(je.bagging(TinyNetwork(), 2), X, Y)
    with pytest.raises(ValueError, match=r"members\.hidden has shape \(2, 4, 8\)"):
        fit_small(je.bagging(TinyNetwork(width=9), 4), X, Y, resume=narrow)


@pytest.mark.slow
def test_levels_that_earlier_members_had_no_room_for_stay_unseen():
    codes = Y.astype("f4")
    few = fit_small(je.bagging(je.stump(), 2), codes, Y, categorical={0: 4})
    more = fit_small(je.bagging(je.stump(), 4), codes, Y, categorical={0: 16}, resume=few)
    assert_same_arrays(more, fit_small(je.bagging(je.stump(), 4), codes, Y, categorical={0: 16}))


def test_a_users_ensemble_is_resumed():
    def boost(size, **options):
        return fit_small(Residuals(je.stump(task="regression"), size), X, X[:, 0], **options)

    np.testing.assert_allclose(
        je.predict(boost(28, resume=boost(14)), X), je.predict(boost(28), X), atol=1e-5
    )
