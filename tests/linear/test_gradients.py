"""Derivatives through a fit, against differences of the float64 optimum."""

import functools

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


def held_out_loss(l2, weights, X):
    return je.linear.loss(je.fit(je.softmax(l2=l2), KEY, X, y, weights=weights), *HELD_OUT)


def exact_held_out_loss(l2, weights, X):
    fitted = oracle.optimum(X, y, weights, l2, CLASSES)
    return oracle.objective(*fitted, *HELD_OUT, np.ones(ROWS), 0)


@functools.cache
def gradients():
    return jax.jit(jax.grad(held_out_loss, (0, 1, 2)))(*ARGUMENTS)


@pytest.mark.parametrize("which", range(3), ids=["l2", "weights", "X"])
def test_a_gradient_matches_differences(which):
    direction = np.random.default_rng(1).normal(size=np.shape(ARGUMENTS[which]))

    def moved(step):
        arguments = list(ARGUMENTS)
        arguments[which] = arguments[which] + step * direction
        return exact_held_out_loss(*arguments)

    expected = (moved(1e-4) - moved(-1e-4)) / 2e-4
    assert np.vdot(gradients()[which], direction) == pytest.approx(expected, rel=5e-3)


@pytest.mark.slow
def test_forward_mode_agrees():
    slope = jax.jacfwd(held_out_loss)(*ARGUMENTS)
    assert slope == pytest.approx(float(gradients()[0]), rel=1e-3)
