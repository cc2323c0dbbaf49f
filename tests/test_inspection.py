import io
import signal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxens as je
from jaxens.run import steps, threads
from tests.support import KEY, blobs, fit_small


def test_describe_prints_a_trees_rules():
    model = fit_small(je.tree(), [1, 2, 3, 10, 11], [0, 0, 0, 1, 1])
    assert je.describe(model, ["age", "b", "c", "d"]).splitlines() == [
        "if age <= 6.5 or missing:",
        "  -> [1, 0, 0]",
        "else:",
        "  -> [0, 1, 0]",
    ]
    with pytest.raises(ValueError, match="4 columns"):
        je.describe(model, ["age"])


def test_describe_names_each_members_own_columns():
    model = fit_small(je.stump_forest(4), *blobs())
    rules = [line.split()[1] for line in je.describe(model).splitlines() if "if " in line]
    roots = [je.feature_importances(je.member(model, t)).argmax() for t in range(4)]
    assert rules == [f"x{root}" for root in roots]


def test_permutation_importances_find_the_column_that_matters():
    X, _ = blobs()
    y = X[:, 1] > np.median(X[:, 1])
    model = fit_small(je.stump(), X, y)
    falls = je.permutation_importances(model, KEY, X, y, n_repeats=20)
    assert falls[1] == pytest.approx(0.5, abs=0.04) and not np.delete(falls, 1).any()

    def n_right(y, predicted):
        return jnp.sum(y == predicted)

    traced = jax.jit(
        lambda key: je.permutation_importances(model, key, X, y, metric=n_right, n_repeats=20)
    )
    np.testing.assert_allclose(traced(KEY) / len(y), falls, atol=1e-6)


@pytest.mark.parametrize(
    "terminal, wanted, shown",
    [(True, None, True), (False, None, False), (True, False, False), (False, True, True)],
)
def test_the_bar_shows_only_where_it_is_wanted(terminal, wanted, shown, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(steps, "QUIET_SECONDS", 0)
    fit_small(je.stump_forest(4), *blobs(), progress=wanted)
    assert ("member" in stream.getvalue()) == shown


def test_an_interrupt_drops_the_blocks_that_are_waiting(request):
    # A shell's background job starts with interrupts ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    started = []

    def work(item):
        started.append(item)
        return (jnp.ones(100_000) * item).sum()

    with pytest.raises(KeyboardInterrupt):
        for _ in threads.map_threads(work, range(20_000)):
            signal.raise_signal(signal.SIGINT)
    assert len(started) < 10_000


ENDLESS_FIT = """
import os, signal, threading, jax, numpy as np, optax, jaxens as je

signal.signal(signal.SIGINT, signal.default_int_handler)
X = np.random.default_rng(0).normal(size=(4096, 64))
learner = je.softmax(optimizer=optax.sgd(0.1), batch_size=4096, max_steps=1)
je.fit(learner, jax.random.key(0), X, X[:, 0] > 0)
threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    je.fit(learner.replace(max_steps=10**9), jax.random.key(0), X, X[:, 0] > 0)
except KeyboardInterrupt:
    os._exit(42)
"""


@pytest.mark.slow
def test_an_interrupt_ends_the_wait_for_one_long_program():
    assert subprocess.run([sys.executable, "-c", ENDLESS_FIT], timeout=120).returncode == 42


def test_bad_labels_under_a_trace_give_no_importances():
    X, y = blobs()
    model = fit_small(je.stump(), X, y)
    importances = jax.jit(lambda y: je.permutation_importances(model, KEY, X, y))
    assert importances(y).max() > 0.1
    assert np.isnan(importances(y + 5)).all()


def test_an_ensembles_stacked_members_have_no_importances():
    with pytest.raises(ValueError, match="stack of members"):
        je.feature_importances(fit_small(je.random_forest(4), *blobs()).members)
