"""Given their splits, trees and their ensembles are smooth in the targets and the weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxens as je
from tests.support import CLASSES, KEY, ROWS, blobs

X, Y = blobs()
NEW = blobs(1)[0]
RNG = np.random.default_rng(0)
TARGETS = (X[:, 0] + RNG.normal(size=ROWS)).astype(np.float32)
WEIGHTS = np.where(np.arange(ROWS) % 9, RNG.uniform(0.5, 2, ROWS), 0).astype(np.float32)


@pytest.mark.parametrize(
    "learner",
    [
        je.stump_forest(4, task="regression"),
        pytest.param(je.tree(task="regression"), marks=pytest.mark.slow),
        pytest.param(je.random_forest(4, task="regression"), marks=pytest.mark.slow),
    ],
    ids=["stumps", "tree", "forest"],
)
def test_a_prediction_follows_a_shift_and_a_scale_of_the_targets(learner):
    def mean(shift, scale):
        return je.predict(je.fit(learner, KEY, X, scale * TARGETS + shift), NEW).mean()

    value, (by_shift, by_scale) = jax.jit(jax.value_and_grad(mean, (0, 1)))(0.0, 1.0)
    assert by_shift == pytest.approx(1, abs=1e-5)
    assert by_scale == pytest.approx(float(value), abs=1e-5)


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_a_leaf_has_the_derivatives_of_its_rows_weighted_mean(task):
    regression = task == "regression"
    y = np.where(WEIGHTS > 0, TARGETS if regression else Y, np.nan).astype(np.float32)

    def fit(y, weights):
        n_classes = None if regression else CLASSES
        return je.fit(je.stump(task=task), KEY, X, y, weights=weights, n_classes=n_classes)

    def ours(y, weights):
        return fit(y, weights).outputs(NEW)[0, 0]

    model = fit(y, WEIGHTS)
    left = np.vstack([NEW[0], X])[:, model.column[0]] <= model.threshold[0]
    same_leaf = (left[1:] == left[0]) & (WEIGHTS > 0)

    def by_hand(y, weights):
        targets = y if regression else jnp.float32(y == 0)
        return jnp.average(targets[same_leaf], weights=weights[same_leaf])

    for derivative in (jax.grad, jax.hessian):
        found, wanted = (jax.jit(derivative(f, (0, 1)))(y, WEIGHTS) for f in (ours, by_hand))
        for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
            np.testing.assert_allclose(a, b, atol=1e-6)
        assert np.abs(jax.tree.leaves(found)[-1]).max() > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "measure"),
    [
        (je.adaboost(n_rounds=5), lambda m: je.predict_proba(m, NEW)[:, 0].mean()),
        (je.extra_trees(3, max_depth=3), lambda m: je.predict_proba(m, NEW)[:, 0].mean()),
        (
            je.bagging(je.stump(), 9, replace=False, max_samples=0.5),
            lambda m: je.oob_error(m, X, Y),
        ),
        (
            je.bagging(je.stump(task="regression"), 9, replace=False, max_samples=0.5),
            lambda m: je.oob_error(m, X, Y),
        ),
    ],
    ids=["adaboost", "extra trees", "out of bag", "regression out of bag"],
)
def test_derivatives_by_the_weights_match_finite_differences(learner, measure):
    direction = WEIGHTS * np.random.default_rng(1).normal(size=ROWS)

    def along(step):
        return measure(je.fit(learner, KEY, X.astype(float), Y, weights=WEIGHTS + step * direction))

    with jax.enable_x64():
        both = jax.jit(jax.value_and_grad(along))
        slope = float((both(1e-5)[0] - both(-1e-5)[0]) / 2e-5)
        assert abs(slope) > 1e-4
        assert both(0.0)[1] == pytest.approx(slope, rel=1e-3)


def test_a_failed_fit_has_no_plausible_gradient():
    def mean(shift):
        model = je.fit(je.stump(task="regression"), KEY, X, TARGETS + shift, weights=-WEIGHTS + 1)
        return je.predict(model, NEW).mean()

    assert np.isnan(jax.jit(jax.grad(mean))(0.0))


def test_importances_refuse_a_derivative_that_they_do_not_have():
    def importance(y, prepare):
        return je.feature_importances(prepare(je.fit(je.stump(task="regression"), KEY, X, y)))[0]

    with pytest.raises(TypeError, match="stop_gradient"):
        jax.eval_shape(jax.grad(lambda y: importance(y, lambda model: model)), TARGETS)
    cured = jax.eval_shape(jax.grad(lambda y: importance(y, jax.lax.stop_gradient)), TARGETS)
    assert cured.shape == TARGETS.shape
