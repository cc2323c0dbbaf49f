"""Derivatives of the optimum, by the implicit function theorem and not through the solver."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import cg

from jaxens.linear import curvature
from jaxens.linear.objective import Problem

MOST_ITERATIONS = 1000


@jax.custom_jvp
def as_optimum(problem: Problem, theta: Array, loss: Array) -> tuple[Array, Array]:
    """Return a solver's `theta` and loss, which then move with the problem as its optimum does."""
    return theta, loss


@as_optimum.defjvp
def _follow_problem(primals: Any, tangents: Any) -> Any:
    problem = primals[0]
    theta, loss = as_optimum(*primals)
    _, change = jax.jvp(lambda moved: moved.at(theta), (problem,), tangents[:1])
    whitening = curvature.whiten(*lax.stop_gradient((problem, theta)))

    def precondition(residual: Array) -> Array:
        return whitening.to_theta(whitening.pull_back(residual))

    def solve(hessian: Any, target: Array) -> Array:
        tol = jnp.finfo(theta.dtype).eps ** 0.75
        return cg(hessian, target, M=precondition, tol=tol, maxiter=MOST_ITERATIONS)[0]

    # The gradient stays 0, so the Hessian times theta's change must cancel the gradient's.
    _, hessian = jax.linearize(lambda place: problem.at(place).gradient, theta)
    # JAX 0.10 cannot transpose `cg` itself.
    shift = lax.custom_linear_solve(hessian, -change.gradient, solve, symmetric=True)
    return (theta, loss), (shift, change.loss)
