"""A brute-force account of what a fitted tree must be, in NumPy and float64."""

import jax
import numpy as np
import pytest


def impurity(y, w, criterion):
    """The weighted sum, not the mean."""
    if criterion == "squared_error":
        return np.sum(w * (y - np.average(y, weights=w)) ** 2)
    shares = np.array([w[y == label].sum() for label in np.unique(y)]) / w.sum()
    return w.sum() * (1 - shares @ shares if criterion == "gini" else -shares @ np.log(shares))


def every_split(X):
    """Yield the right side of every way to cut a column, with missing values on either side."""
    for x in X.T:
        for value in np.unique(x[~np.isnan(x)]):
            yield x > value
            yield ~(x <= value)


def check_tree(model, learner, X, y, weights, *, optimal=False):
    """Assert a tree's invariants and, if asked, that each split is the best there is.

    Returns the fall in impurity by column.
    """
    tree = jax.device_get(model)
    live = np.asarray(weights) > 0
    X, y, w = X[live], np.asarray(y, float)[live], np.asarray(weights, float)[live]
    gains, visited = np.zeros(X.shape[1]), []

    def gain(rows, right):
        sides = rows[right], rows[~right]
        too_light = min(w[side].sum() for side in sides) < learner.min_leaf_share * w.sum() - 1e-9
        if too_light or min(map(len, sides)) < learner.min_leaf or len(rows) < learner.min_split:
            return None
        whole, *parts = (impurity(y[r], w[r], learner.criterion) for r in (rows, *sides))
        return whole - sum(parts)

    pending = [(0, 0, np.arange(len(y)))]
    while pending:
        node, depth, rows = pending.pop()
        visited.append(node)
        may_split = depth != learner.max_depth and len(np.unique(y[rows])) > 1
        child = tree.child[node]
        allowed = []
        if may_split and (optimal or child < 0):
            allowed = [g for right in every_split(X[rows]) if (g := gain(rows, right)) is not None]
        if child < 0:
            assert not allowed, f"leaf {node} could still be split"
            check_value(tree.values[~child], y[rows], w[rows], learner.regression)
            continue
        assert may_split and child > node
        x = X[rows, tree.column[node]]
        right = np.where(np.isnan(x), tree.missing_right[node], x > tree.threshold[node])
        own = gain(rows, right)
        assert own is not None, f"node {node} leaves too little on one side"
        if optimal:
            scale = np.ptp(y[rows]) ** 2 if learner.regression else 1
            assert own == pytest.approx(max(allowed), rel=1e-4, abs=1e-6 * scale * w[rows].sum())
        gains[tree.column[node]] += own
        pending += [(child, depth + 1, rows[~right]), (child + 1, depth + 1, rows[right])]
    assert sorted(visited) == list(range(len(visited)))
    assert not tree.child[len(visited) :].any()
    return gains


def check_value(value, y, w, regression):
    if regression:
        assert y.min() <= value[0] <= y.max()
        tolerance = 1e-5 * np.ptp(y) + 2e-7 * np.abs(y).max()
        assert value[0] == pytest.approx(np.average(y, weights=w), abs=tolerance, rel=0)
    else:
        shares = np.bincount(y.astype(int), w, len(value)) / w.sum()
        np.testing.assert_allclose(value, shares, atol=1e-5)
