"""Softmax regression in float64 NumPy, by Newton's method on the stated objective."""

import numpy as np
from scipy.special import logsumexp, softmax


def objective(coef, intercept, X, y, weights, l2):
    coef = np.asarray(coef, float)
    logits = np.asarray(X, float) @ coef + np.asarray(intercept, float)
    entropies = logsumexp(logits, axis=1) - logits[np.arange(len(y)), y]
    return weights @ entropies + l2 / 2 * np.square(coef).sum()


def optimum(X, y, weights, l2, n_classes):
    """Return the coefficients and intercepts."""
    X = np.asarray(X, float)
    mean, spread = X.mean(axis=0), np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    Z = np.column_stack([(X - mean) / spread, np.ones(len(X))])
    penalty, eye = np.append(l2 / spread**2, 0), np.eye(n_classes)

    def restore(theta):
        coef = theta[:-1] / spread[:, None]
        return coef, theta[-1] - mean @ coef

    def value(theta):
        return objective(*restore(theta), X, y, weights, l2)

    theta = np.zeros((Z.shape[1], n_classes))
    for _ in range(60):
        p = softmax(Z @ theta, axis=1)
        gradient = Z.T @ (weights[:, None] * (p - eye[y])) + penalty[:, None] * theta
        bend = weights[:, None, None] * p[:, :, None] * (eye - p[:, None])
        hessian = np.einsum("ni,nkl,nj->ikjl", Z, bend, Z, optimize=True).reshape(theta.size, -1)
        hessian += np.diag(np.repeat(penalty, n_classes))
        hessian += np.diag(1e-11 * np.diag(hessian) + 1e-30)  # All intercepts may shift together.
        step = np.linalg.solve(hessian, gradient.ravel()).reshape(theta.shape)
        if np.vdot(step, gradient) < 1e-18:
            break
        while value(theta - step) > value(theta) + 1e-11:
            step /= 2
        theta -= step
    return restore(theta)
