"""Derivatives through a fit, against differences of the float64 optimum."""

import jax
import numpy as np
import pytest

import jaxens as je
from tests.linear import oracle
from tests.support import CLASSES, KEY, ROWS, blobs

X, y = blobs()
UNITS = np.float32([1, 100, 0.1, 1])
HELD_OUT = blobs(1)[0] * UNITS, blobs(1)[1]
# Rows of weight 0 have a derivative too: what adding them would do.
ARGUMENTS = (2.0, np.random.default_rng(0).random(ROWS) * (np.arange(ROWS) > 9), X * UNITS)


def held_out_loss(l2, weights, X, max_steps=1000, tol=1e-4, offset=0.0):
    learner = je.softmax(l2=l2, tol=tol).replace(max_steps=max_steps)
    model = je.fit(learner, KEY, X + offset, y, weights=weights)
    return je.linear.loss(model, HELD_OUT[0] + offset, HELD_OUT[1])


def exact_held_out_loss(l2, weights, X):
    fitted = oracle.optimum(X, y, weights, l2, CLASSES)
    return oracle.objective(*fitted, *HELD_OUT, np.ones(ROWS), 0)


GRADIENTS = jax.jit(jax.grad(held_out_loss, (0, 1, 2)))


def gradients(arguments=ARGUMENTS, max_steps=1000, tol=1e-4, offset=(0, 0, 0, 0)):
    return GRADIENTS(*arguments, max_steps, tol, np.float32([offset]))


@pytest.mark.parametrize("which", range(3), ids=["l2", "weights", "X"])
def test_a_gradient_matches_differences(which):
    direction = np.random.default_rng(1).normal(size=np.shape(ARGUMENTS[which]))

    def moved(step):
        arguments = list(ARGUMENTS)
        arguments[which] = arguments[which] + step * direction
        return exact_held_out_loss(*arguments)

    expected = (moved(1e-4) - moved(-1e-4)) / 2e-4
    assert np.vdot(gradients()[which], direction) == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize("settings", [{"max_steps": 2}, {"tol": 0.5}])
def test_a_fit_that_stops_short_has_no_gradient(settings):
    assert all(np.isnan(gradient).all() for gradient in gradients(**settings))


def test_separable_classes_without_a_penalty_have_no_gradient():
    separable = X + 100 * np.eye(CLASSES, 4, dtype=np.float32)[y]
    assert np.isnan(gradients((0.0, ARGUMENTS[1], separable))[1]).all()


def test_an_offset_costs_the_gradient_no_accuracy():
    shifted = gradients(offset=[0, 1e7, 0, 0])[1]
    np.testing.assert_allclose(shifted, gradients()[1], atol=0.02)


def test_the_gradient_beside_a_far_row():
    l2, weights, rows = ARGUMENTS[0], ARGUMENTS[1], ARGUMENTS[2].copy()
    rows[np.flatnonzero(y == 0)[-1], 0] = 1e10
    above, below = (exact_held_out_loss(l2 + step, weights, rows) for step in (0.01, -0.01))
    assert gradients((l2, weights, rows))[0] == pytest.approx((above - below) / 0.02, rel=0.01)


@pytest.mark.slow
def test_forward_mode_agrees():
    slope = jax.jacfwd(held_out_loss)(*ARGUMENTS)
    assert slope == pytest.approx(float(gradients()[0]), rel=1e-3)
