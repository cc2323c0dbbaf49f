"""scikit-learn's own checks. Their tables come in some twenty shapes, and each would compile."""

import jax
import numpy as np
import pytest
import sklearn.ensemble
import sklearn.linear_model
from sklearn.utils._test_common.instance_generator import PER_ESTIMATOR_XFAIL_CHECKS
from sklearn.utils.estimator_checks import check_estimator

import jaxens.sklearn as js
from jaxens.run import blocks
from jaxens.sklearn.encoding import Encoding

MOST_ROWS, MOST_COLUMNS = 320, 10


@pytest.fixture
def quick_compilation(monkeypatch):
    """Give the core one shape, with rows of weight 0 and columns of zeros, which no model uses."""
    expand = Encoding.expand

    def widen(encoding, X, table):
        X = expand(encoding, X, table)
        return np.pad(X, [(0, 0), (0, max(0, MOST_COLUMNS - X.shape[1]))])

    def pad(array):
        return blocks.pad_rows(array, max(len(array), MOST_ROWS))

    monkeypatch.setattr(Encoding, "expand", widen)
    monkeypatch.setattr(blocks, "pad_to_size_class", pad)
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
    jax.clear_caches()


@pytest.mark.slow
@pytest.mark.parametrize("name", js.__all__)
def test_check_estimator(name, quick_compilation):
    counterpart = getattr(sklearn.ensemble, name, sklearn.linear_model.LogisticRegression)
    estimator = getattr(js, name)(**{} if name == "LogisticRegression" else {"n_estimators": 5})
    excused = PER_ESTIMATOR_XFAIL_CHECKS.get(counterpart, {})
    results = check_estimator(estimator, expected_failed_checks=excused, on_skip=None, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(result["status"] == "passed" for result in results) > 50
