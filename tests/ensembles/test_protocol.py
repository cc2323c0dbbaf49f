"""Ensembles that users write, and the additive model that they give."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax
from sklearn.ensemble import GradientBoostingRegressor

import jaxens as je
from tests.support import KEY, Guesser, Residuals, blobs, fit_small

X, Y = blobs()
TARGET = (np.sin(X[:, 0]) + X[:, 1] + 100).astype("f4")
STUMP = je.stump(task="regression")


def test_least_squares_boosting_agrees_with_scikit_learn(capsys):
    # 27 steps are two blocks of 14, so one step runs past the end.
    model = fit_small(Residuals(STUMP, 27), X, TARGET, progress=True)
    peer = GradientBoostingRegressor(n_estimators=27, max_depth=1, learning_rate=0.5)
    np.testing.assert_allclose(je.predict(model, X), peer.fit(X, TARGET).predict(X), atol=1e-3)
    assert "27/27" in capsys.readouterr().err
    heading = f"ensemble of 27 members, soft vote\noffset: [{TARGET.mean():.4g}]\nmember 0, vote"
    assert je.describe(model).startswith(heading)


@pytest.mark.slow
def test_it_is_swept_with_vmap_and_bagged():
    def predictions(rate):
        return je.predict(je.fit(Residuals(STUMP, 27, rate), KEY, X, TARGET), X)

    swept = jax.vmap(predictions)(jnp.array([0.1, 0.5]))
    np.testing.assert_allclose(swept[1], predictions(0.5), atol=1e-3)
    bagged = je.fit(je.bagging(Residuals(STUMP, 10), 6, max_features=3), KEY, X, TARGET)
    assert je.oob_error(bagged, X, TARGET) < TARGET.var() / 2


class Counting(je.Ensemble):
    def start(self, data, resumed):
        return jnp.zeros(3)

    def step(self, state, index, data):
        return state + 1, je.EnsembleModel(self.learner.fit(*data))

    def finish(self, state, model):
        return model.replace(offset=state)


def test_steps_past_the_end_leave_the_state_alone():
    assert fit_small(Counting(Guesser(), 27), X, Y).offset.tolist() == [27] * 3


class Jackknife(je.Ensemble):
    independent = True

    def step(self, state, index, data):
        key, (_, features), y, weights, task = data
        weights = jnp.where(jnp.arange(len(y)) % 4 == index, 0, weights)
        return state, je.EnsembleModel(self.learner.fit(key, features, y, weights, task))


def test_independent_steps_need_no_state():
    model = fit_small(Jackknife(je.stump(), 4), X, Y)
    each = [fit_small(je.stump(), X, Y, np.arange(len(Y)) % 4 != t) for t in range(4)]
    expected = np.mean([je.predict_proba(one, X) for one in each], axis=0)
    np.testing.assert_allclose(je.predict_proba(model, X), expected, atol=1e-6)


@pytest.mark.parametrize("vote", ["soft", "hard"])
def test_the_model_is_a_link_of_an_offset_and_a_weighted_sum(vote):
    forest = fit_small(je.random_forest(4), X, Y)
    weights, offset = jnp.array([0.5, 0, -1, 2]), jnp.array([0.1, 0.2, -0.3])
    model = je.EnsembleModel(forest.members, weights, offset, vote=vote, link="softmax")
    votes = np.asarray(je.member_probabilities(forest, X))
    votes = np.eye(3)[votes.argmax(axis=2)] if vote == "hard" else votes
    expected = softmax(np.asarray(offset) + np.einsum("t,tnk->nk", weights, votes), axis=1)
    np.testing.assert_allclose(je.predict_proba(model, X), expected, atol=1e-6)


def test_rows_are_spread_only_for_an_ensemble_that_sums_over_devices():
    mesh = jax.sharding.AbstractMesh((2,), ("rows",))
    with pytest.raises(ValueError, match="set its shards_rows"):
        jax.eval_shape(lambda: fit_small(Jackknife(je.stump(), 4), X, Y, mesh=mesh))


@pytest.mark.parametrize("ask", [je.describe, je.member_features, je.inbag_counts])
def test_what_needs_the_fitted_table_says_so(ask):
    with pytest.raises(TypeError, match="EnsembleModel did not come from fit, load or member"):
        ask(fit_small(je.random_forest(4), X, Y).replace(signature=None))


def test_bags_do_not_pass_for_those_of_a_reweighted_or_shifted_model():
    forest = fit_small(je.random_forest(4), X, Y)
    for change in ({"vote_weights": jnp.ones(4)}, {"offset": jnp.ones(3)}, {"link": "softmax"}):
        with pytest.raises(ValueError, match="plain means"):
            je.oob_predict(forest.replace(**change), X)
        with pytest.raises(ValueError, match=r"resume needs a bagged fit|of another kind"):
            fit_small(je.random_forest(8), X, Y, resume=forest.replace(**change))


def test_a_flag_can_be_a_field_and_keeps_its_place():
    class Either(je.Learner):
        width: int = je.static()
        regression: bool = je.static(default=False)

    assert Either(3, True).width == 3 and Either(3, True).regression


@pytest.mark.parametrize("ask", [je.predict, je.member_predictions])
def test_a_regression_without_its_signature_is_not_taken_for_one_class(ask):
    members = fit_small(Residuals(STUMP, 27), X, TARGET).members
    with pytest.raises(ValueError, match="one output and no signature"):
        ask(je.EnsembleModel(members), X)


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="n_members must be between"):
        Residuals(STUMP, 0)
    with pytest.raises(ValueError, match="link must be one of"):
        je.EnsembleModel(None, link="logit")
