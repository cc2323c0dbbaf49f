"""No block, tile, stack or thread count may change a tree."""

import jax
import numpy as np
import pytest

import jaxens as je
from jaxens.run import threads, tuning
from jaxens.trees import frontier
from tests.support import KEY, assert_same_arrays


@pytest.mark.slow
@pytest.mark.parametrize(
    "task, n_classes", [("classification", 2), ("classification", 5), ("regression", 9)]
)
def test_tiny_sizes_and_a_crowded_stack_give_the_same_trees(task, n_classes, monkeypatch):
    rng = np.random.default_rng(0)
    X = np.tile(rng.normal(size=(600, 3)).astype("f4"), 2)
    y, weights = rng.integers(0, n_classes, 600), rng.choice([0.1, 0.2, 0.3], 600)
    forest = je.random_forest(6, task=task, replace=False, max_samples=0.9)
    usual = je.fit(forest, KEY, X, y, weights=weights)

    tiny = tuning.CPU._replace(block_members=2, cells=12, tile_chunks=3, draws=50)
    monkeypatch.setattr(tuning, "CPU", tiny)
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    monkeypatch.setattr(frontier, "STACKED_STEPS", 1)
    jax.clear_caches()
    assert_same_arrays(je.fit(forest, KEY, X, y, weights=weights), usual)
    jax.clear_caches()
