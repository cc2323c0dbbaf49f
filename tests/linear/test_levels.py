"""Columns of level codes give the model of the one-hot table."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import jaxens as je
from tests.support import KEY


def coded_table(n_rows, n_levels, n_classes):
    """Return skewed codes with gaps beside raw numbers, their one-hot table, and labels."""
    rng = np.random.default_rng(0)
    columns, expanded, scores = [], [], rng.gumbel(size=(n_rows, n_classes))
    for count in n_levels:
        if count:
            shares = 1 / np.arange(1, count + 2)
            column = rng.permutation(count + 1)[
                rng.choice(count + 1, n_rows, p=shares / sum(shares))
            ]
            columns.append(column - 1)
            expanded.append(sparse.eye(count + 1, format="csr")[column][:, 1:])
            scores += rng.normal(size=(count + 1, n_classes))[column]
        else:
            column = rng.normal(size=(n_rows, 1))
            columns.append(np.float32(10 * column[:, 0] + 5))
            expanded.append(sparse.csr_matrix(columns[-1][:, None]))
            scores += column * rng.normal(size=n_classes)
    return np.column_stack(columns), sparse.hstack(expanded, "csr"), scores.argmax(axis=1)


@pytest.mark.parametrize(
    ("n_rows", "n_levels", "n_classes"),
    [
        (20_000, (0, 12_600, 3, 0, 500, 40), 2),
        pytest.param(5000, (2000, 0, 2000, 5), 4, marks=pytest.mark.slow),
        pytest.param(500, (7, 4), 3, marks=pytest.mark.slow),
    ],
)
def test_codes_give_the_optimum_of_the_one_hot_table(n_rows, n_levels, n_classes):
    X, one_hot, y = coded_table(n_rows, n_levels, n_classes)
    learner = je.softmax(l2=2.0 if n_classes == 2 else 1.0, max_steps=100)
    model = je.fit(learner.replace(n_levels=n_levels), KEY, X, y)
    theirs = LogisticRegression(solver="newton-cg", tol=1e-9)
    coef = theirs.fit(one_hot, y).coef_.T
    assert model.converged
    expected = np.hstack([-coef, coef]) / 2 if n_classes == 2 else coef
    np.testing.assert_allclose(model.coef, expected, atol=0.01)
    some = one_hot[:200].toarray()
    np.testing.assert_allclose(model.outputs(some), theirs.predict_proba(some), atol=2e-3)
