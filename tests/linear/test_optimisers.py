"""Fits with the caller's optax optimiser."""

import jax
import numpy as np
import optax
import pytest
from optax import contrib

import jaxens as je
from tests.linear.oracle import excess
from tests.support import KEY, ROWS, blobs

ONES = np.ones(ROWS)
ADAM = optax.adam(0.05)
PROBE = optax.chain(contrib.normalize(), optax.sgd(0.001))


def test_an_optimiser_of_ones_own_copes_with_raw_columns():
    X, y = blobs()
    X *= np.float32([1e4, 1, 1e-3, 50])
    assert excess(je.fit(je.softmax(optimizer=ADAM), KEY, X, y), X, y, ONES, 1.0) < 1e-4


QUICK = {
    "MultiSteps": optax.MultiSteps(ADAM, 2),
    "lookahead": optax.lookahead(ADAM, 5, 0.5),
    "sam": contrib.sam(optax.sgd(1.0), PROBE, sync_period=3),
}
SLOW = {
    "opaque sam": contrib.sam(optax.sgd(1.0), PROBE, opaque_mode=True),
    "clipped lookahead": optax.chain(optax.clip(1.0), optax.lookahead(ADAM, 5, 0.5)),
    "schedule-free": contrib.schedule_free_adamw(0.3, warmup_steps=10),
    "plateau": optax.chain(ADAM, contrib.reduce_on_plateau()),
    "lbfgs": optax.lbfgs(),
    "backtracking": optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(10)),
    "polyak": optax.polyak_sgd(),
    "injected": optax.inject_hyperparams(optax.adam)(0.05),
}


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(n, marks=pytest.mark.slow) for n in SLOW)])
def test_wrappers_and_optimisers_that_need_more_than_a_gradient(name):
    X, y = blobs()
    model = je.fit(je.softmax(optimizer=(QUICK | SLOW)[name]), KEY, X, y)
    assert excess(model, X, y, ONES, 1.0) < (1e-5 if model.converged else 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lbfgs", "lookahead", "schedule-free", "plateau"])
def test_float32_rows_with_x64_on(name):
    X, y = blobs()
    with jax.enable_x64():
        model = je.fit(je.softmax(optimizer=(QUICK | SLOW)[name]), KEY, X, y)
    assert excess(model, X, y, ONES, 1.0) < 1e-3


def test_an_optimiser_that_needs_something_else_is_refused():
    with pytest.raises(TypeError, match=r"obj_fn.*loop of your own"):
        je.fit(je.softmax(optimizer=contrib.sophia(0.1)), KEY, *blobs())


@pytest.mark.parametrize("trap", ["none", "collinear", 1e4, 1e10, 1e30])
def test_converged_is_true_only_at_the_optimum(trap):
    X, y = blobs()
    if trap == "collinear":
        X[:, 3] *= 1e4
        X[:, 0] += X[:, 3]
    elif trap != "none":
        X[np.argmax(y == 0), 0] = trap
    model = je.fit(je.softmax(optimizer=ADAM), KEY, X, y)
    assert model.converged == (excess(model, X, y, ONES, 1.0) < 1e-4) == (trap == "none")


def test_minibatches_honour_weights_and_the_penalty():
    X, y = blobs()
    weights = np.where(y == 0, 5.0, 1.0) * (np.arange(ROWS) % 4 > 0)
    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, 1000))
    learner = je.softmax(l2=10.0, optimizer=optimizer, batch_size=32)
    model = je.fit(learner, KEY, X, y, weights=weights)
    assert excess(model, X, y, weights, 10.0) < 0.005
