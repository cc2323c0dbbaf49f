"""Coordinates in which the objective is nearly round, from an estimate of its Hessian.

The estimate is as fine as the problem's size allows: all of the Hessian, then one correlation
matrix that the classes share, then the diagonal alone. It sets the pace and never the optimum.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxens.linear.model import matmul
from jaxens.linear.objective import Problem, probabilities, relative

LARGEST_HESSIAN = 640
WIDEST_GRAM = 2048
FEWEST_SAMPLED = 2048
FLAT = 1e-30  # A parameter with less curvature than this cannot change the objective.


class Whitening(NamedTuple):
    """A linear map from round coordinates to changes of `theta`.

    Attributes:
        scale: One over the root of the Hessian's diagonal, in the shape of the coordinates.
        factor: The inverse Cholesky factor of the correlations, if they are estimated.
        all_classes: Whether the coordinates have a row for the reference class too.
    """

    scale: Array
    factor: Array | None
    all_classes: bool

    def to_theta(self, step: Array) -> Array:
        """Map a step in round coordinates to a change of `theta`."""
        if self.factor is not None:
            step = matmul(step.reshape(-1, len(self.factor)), self.factor).reshape(step.shape)
        return relative(step * self.scale) if self.all_classes else step * self.scale

    def pull_back(self, gradient: Array) -> Array:
        """Map a gradient by `theta` to one by the round coordinates."""
        return jax.linear_transpose(self.to_theta, self.scale)(gradient)[0]


def matrix_side(shape: tuple[int, int]) -> int:
    """Return the side of the matrix that is estimated for a `theta` of this shape, or 0."""
    n_logits, width = shape
    if n_logits * width <= LARGEST_HESSIAN:
        return n_logits * width
    return width if width <= WIDEST_GRAM else 0


def sample_size(shape: tuple[int, int]) -> int:
    """Return how many rows that matrix is estimated from."""
    side = matrix_side(shape)
    return max(FEWEST_SAMPLED, (6 if side <= LARGEST_HESSIAN else 3) * side)


def cost_in_steps(problem: Problem) -> Array:
    """Return about how many evaluations of the objective take as long as `whiten`."""
    (n_logits, width), side = problem.shape, float(matrix_side(problem.shape))
    n_rows = problem.task.total(jnp.sum(problem.weights > 0, dtype=jnp.float32))
    estimate = (jnp.minimum(n_rows, sample_size(problem.shape)) + side) * side * side
    return 3 + estimate / (n_rows * float((n_logits + 4) * (2 * width + 100)) + 1e6)


def whiten(problem: Problem, theta: Array) -> Whitening:
    """Estimate the curvature at `theta`."""
    side, n_classes = matrix_side(problem.shape), problem.task.n_outputs
    all_classes = side != theta.size
    p, complement, log_total, top = probabilities(problem.per_row(theta))
    variance = p * complement
    if all_classes:  # Left out, the reference would tie all other classes together.
        variance = jnp.concatenate([(jnp.exp(-top - log_total) * p.sum(axis=0))[None], variance])
    variance *= problem.weights[None]
    squared, penalty = problem.squared(), problem.penalty * (1 - 1 / n_classes)
    diagonal = squared.per_column(variance) + penalty[None]
    inverse = jnp.where(diagonal > FLAT, 1 / diagonal, 0)
    scale = jnp.sqrt(inverse)
    if not side:
        return Whitening(scale, None, all_classes)

    leverage = jnp.sum(variance * squared.per_row(inverse), axis=0)
    rows, boost = _sample(leverage, sample_size(problem.shape))
    X = jnp.pad(problem.X[rows], ((0, 0), (0, 1)), constant_values=1)
    variance = variance[:, rows] * boost[None]
    if all_classes:
        matrix = problem.task.total(_gram(X * variance.mean(axis=0)[:, None], X))
        matrix += jnp.diag(penalty)
        unit = lax.rsqrt(jnp.maximum(diagonal.mean(axis=0), FLAT))
    else:
        root = p[:, rows] * jnp.sqrt(problem.weights[rows] * boost)[None]
        matrix, unit = _hessian(problem, X, root, variance), scale.ravel()
    return Whitening(scale, _inverse_factor(matrix * unit[None] * unit[:, None]), all_classes)


def _sample(leverage: Array, size: int) -> tuple[Array | slice, Array]:
    """Pick rows in proportion to their leverage, with the factors that keep sums unbiased."""
    if len(leverage) <= size:
        return slice(None), jnp.ones_like(leverage)
    running = jnp.cumsum(leverage)
    gap = running[-1] / size
    rows = jnp.searchsorted(running, (jnp.arange(size, dtype=gap.dtype) + 0.5) * gap)
    rows = jnp.minimum(rows, len(leverage) - 1)
    return rows, jnp.where(leverage[rows] > FLAT, gap / leverage[rows], 0)


def _gram(left: Array, right: Array) -> Array:
    return matmul(left.T, right)


def _hessian(problem: Problem, X: Array, root: Array, variance: Array) -> Array:
    """Sum (diag(p) - p p') times x x' over some rows, and add the penalty's curvature."""
    n_logits, width = problem.shape

    def by_class(factors: Array) -> Array:
        return (factors.T[:, :, None] * X[:, None]).reshape(len(X), -1)

    same = jnp.eye(n_logits, dtype=bool)[:, None, :, None]
    blocks = _gram(by_class(variance), X).reshape(n_logits, width, 1, width)
    if n_logits > 1:
        across = _gram(by_class(root), by_class(root))
        blocks = jnp.where(same, blocks, -across.reshape(2 * problem.shape))
    centring = same.astype(X.dtype) - 1 / problem.task.n_outputs
    blocks = problem.task.total(blocks) + centring * jnp.diag(problem.penalty)[None, :, None]
    return blocks.reshape(n_logits * width, -1)


def _inverse_factor(correlations: Array) -> Array:
    """Invert the Cholesky factor, after adding the least ridge with which there is one."""
    eye = jnp.eye(len(correlations), dtype=correlations.dtype)
    # The true diagonal is 1. Where the sample missed a rare column, its steps would be huge.
    correlations += eye * jnp.maximum(0.5 - correlations, 0)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        ridged = correlations + state[0] * eye
        return 100 * state[0], lax.linalg.cholesky(ridged, symmetrize_input=False)

    _, lower = lax.while_loop(
        lambda state: ~jnp.isfinite(state[1][-1, -1]) & (state[0] < 1e6),
        attempt,
        (jnp.asarray(16 * jnp.finfo(eye.dtype).eps, eye.dtype), eye * jnp.nan),
    )
    return jax.scipy.linalg.solve_triangular(lower, eye, lower=True)
