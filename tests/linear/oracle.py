"""Softmax regression in float64 NumPy, by Newton's method on the stated objective."""

import numpy as np
from scipy.special import softmax


def objective(coef, intercept, X, y, weights, l2):
    coef = np.asarray(coef, float)
    logits = np.asarray(X, float) @ coef + np.asarray(intercept, float)
    entropies = np.logaddexp.reduce(logits - logits[np.arange(len(y)), y, None], axis=1)
    return weights @ entropies + l2 / 2 * np.square(coef).sum()


def optimum(X, y, weights, l2, n_classes):
    """Return the coefficients and intercepts.

    Newton's method alone can stall on a far row, so it is also run with such rows drawn in and
    then let out by degrees, and the lower end wins.
    """
    X = np.asarray(X, float)
    centre = np.median(X, axis=0)
    Z = np.column_stack([X - centre, np.ones(len(X))])
    eased = zero = np.zeros((Z.shape[1], n_classes))
    size = np.abs(Z).max(axis=1, keepdims=True)
    radii = 10.0 ** np.arange(2, 9)
    for radius in radii[radii < 10 * size.max()]:
        eased = _newton(eased, Z * np.minimum(1, radius / size), y, weights, l2)
    ends = [_newton(zero, Z, y, weights, l2), eased]
    theta = min(ends, key=lambda end: objective(end[:-1], end[-1], X - centre, y, weights, l2))
    return theta[:-1], theta[-1] - centre @ theta[:-1]


def excess(model, X, y, weights, l2):
    """Return the share by which a model's objective lies above the optimum."""
    best = objective(*optimum(X, y, weights, l2, len(model.intercept)), X, y, weights, l2)
    return objective(model.coef, model.wide_intercept(), X, y, weights, l2) / best - 1


def _newton(theta, Z, y, weights, l2):
    eye, penalty = np.eye(theta.shape[1]), np.append(np.full(len(theta) - 1, l2), 0)
    outer = Z[:, :, None] * Z[:, None]

    def value(theta):
        return objective(theta, 0, Z, y, weights, 0) + l2 / 2 * np.square(theta[:-1]).sum()

    for _ in range(200):
        p = softmax(Z @ theta, axis=1)
        # Each 1 - p is a sum of the other probabilities, which keeps it exact when it is tiny.
        residuals = p * (1 - eye[y])
        residuals -= eye[y] * residuals.sum(axis=1, keepdims=True)
        bend = -weights[:, None, None] * p[:, :, None] * p[:, None] * (1 - eye)
        bend -= eye * bend.sum(axis=2, keepdims=True)
        gradient = Z.T @ (weights[:, None] * residuals) + penalty[:, None] * theta
        hessian = np.einsum("nij,nkl->ikjl", outer, bend, optimize=True).reshape(theta.size, -1)
        hessian += np.diag(np.repeat(penalty, len(eye)))
        scale = np.sqrt(np.diag(hessian)) + 1e-150
        # The ridge is there because all intercepts may shift together.
        correlations = hessian / scale / scale[:, None] + 1e-13 * np.eye(theta.size)
        step = (np.linalg.solve(correlations, gradient.ravel() / scale) / scale).reshape(
            theta.shape
        )
        if np.vdot(step, gradient) < 1e-18:
            break
        ceiling = value(theta) + 1e-11
        while not value(theta - step) <= ceiling:
            step /= 2
        theta = theta - step
    return theta
