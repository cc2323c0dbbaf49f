"""The objective that the solvers see, and the way back to the caller's units.

Solvers work on `theta`, of shape (K - 1, p + 1), with the intercepts in the last column. The
heaviest class is the reference: its logit is fixed at 0, which removes the direction in which all
logits move together and halves the work for two classes. Arrays over rows are (classes, n), since
XLA vectorises the last axis.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxens.arrays import matmul
from jaxens.learner import Task
from jaxens.linear.columns import Columns
from jaxens.linear.levels import OneHot
from jaxens.records import Record

# A penalty this strong pins a coefficient to 0, and a stronger one could overflow.
STIFFEST = 1e24
# Rows with a smaller share of the weight do not make the stopping rule any stricter.
LIGHTEST = 1e-9


class Point(NamedTuple):
    """Parameters, with the objective and its gradient there."""

    theta: Array
    loss: Array
    gradient: Array


class Solution(NamedTuple):
    """Where a solver stopped."""

    theta: Array
    loss: Array
    steps: Array
    converged: Array


class Probabilities(NamedTuple):
    """Class probabilities, with the complements that subtracting from 1 would round away.

    Attributes:
        p: (K - 1, n) probabilities of the classes other than the reference.
        complement: (K - 1, n) values of 1 - p.
        log_total: (n,) logs of the sums of exp(logit - top).
        top: (n,) highest logits.
    """

    p: Array
    complement: Array
    log_total: Array
    top: Array


def probabilities(logits: Array) -> Probabilities:
    """Apply the softmax to (K - 1, n) logits and the reference's 0."""
    top = lax.stop_gradient(jnp.maximum(jnp.max(logits, axis=0), 0))
    odds, reference = jnp.exp(logits - top[None]), jnp.exp(-top)
    is_top, reference_is_top = logits == top[None], top == 0
    # Terms of exactly 1 are summed apart, so that they do not swallow the small ones.
    lesser = jnp.sum(odds - is_top, axis=0) + (reference - reference_is_top)
    rest = lesser + (jnp.sum(is_top, axis=0, dtype=logits.dtype) + reference_is_top - 1)
    share = 1 / (1 + rest[None])
    return Probabilities(odds * share, (rest[None] + (1 - odds)) * share, jnp.log1p(rest), top)


class Problem(Record):
    """The objective divided by the total weight, on rescaled columns.

    Attributes:
        X: (n, p) rescaled rows.
        y: (n,) labels, with the reference class as -1 and the others from 0 to K - 2.
        weights: (n,) shares of the total weight.
        penalty: (p + 1,) strengths of the penalty in these units; 0 for the intercept.
        task: How rows are spread over devices.
        one_hot: More columns, which come before those of X.
    """

    X: Array
    y: Array
    weights: Array
    penalty: Array
    task: Task
    one_hot: OneHot | None = None

    @property
    def n_levels(self) -> int:
        """The number of one-hot columns."""
        return 0 if self.one_hot is None else self.one_hot.width

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of `theta`."""
        return self.task.n_outputs - 1, self.n_levels + self.X.shape[1] + 1

    def take(self, rows: Array | slice) -> "Problem":
        """Pick rows."""
        one_hot = self.one_hot and self.one_hot.take(rows)
        return self.replace(
            X=self.X[rows], y=self.y[rows], weights=self.weights[rows], one_hot=one_hot
        )

    def last_columns(self, count: int) -> Array:
        """Build the last columns: some one-hot ones, all of X, and the ones."""
        parts = [self.X, jnp.ones_like(self.weights)[:, None]]
        if self.one_hot:
            parts.insert(0, self.one_hot.last_columns(count - self.X.shape[1] - 1))
        return jnp.concatenate(parts, axis=1, dtype=self.X.dtype)

    def per_row(self, theta: Array) -> Array:
        """Return (K - 1, n) logits."""
        logits = matmul(theta[:, self.n_levels : -1], self.X.T) + theta[:, -1:]
        return logits + self.one_hot.per_row(theta[:, : self.n_levels]) if self.one_hot else logits

    def per_column(self, values: Array) -> Array:
        """Sum (k, n) values over the rows, times each column and then times 1."""
        sums = [matmul(values, self.X), values.sum(axis=1, keepdims=True)]
        if self.one_hot:
            sums.insert(0, self.one_hot.per_column(values))
        return self.task.total(jnp.concatenate(sums, axis=1))

    def squared(self) -> "Problem":
        """Return the problem with each value of X squared."""
        return self.replace(X=self.X * self.X)

    def at(self, theta: Array) -> Point:
        """Evaluate the objective and its gradient."""
        logits = self.per_row(theta)
        p, complement, log_total, top = probabilities(logits)
        is_label = jnp.arange(len(theta), dtype=self.y.dtype)[:, None] == self.y[None]
        entropies = log_total + (top - jnp.sum(logits, axis=0, where=is_label))
        residuals = jnp.where(is_label, -complement, p) * self.weights[None]
        coef = centred(theta)
        pull = self.penalty[None] * coef
        loss = self.task.total(jnp.sum(self.weights * entropies)) + jnp.sum(pull * coef) / 2
        return Point(theta, loss, self.per_column(residuals) + pull[1:])

    def lightest(self) -> Array:
        """Return the least share that a row has: the scale of a loss that hardly matters."""
        least = jnp.min(self.weights, initial=1, where=self.weights > 0)
        return jnp.maximum(self.task.smallest(least), LIGHTEST)

    def start(self) -> Array:
        """Return the best `theta` that has no coefficients."""
        shares = class_totals(self.y + 1, self.weights, self.task)
        log_shares = jnp.log(jnp.maximum(shares, LIGHTEST * self.lightest()))
        return jnp.zeros(self.shape, self.X.dtype).at[:, -1].set(log_shares[1:] - log_shares[0])


def centred(theta: Array) -> Array:
    """Return all K rows, the reference first, shifted to sum to 0, where the penalty is least."""
    rows = jnp.pad(theta, ((1, 0), (0, 0)))
    return rows - rows.mean(axis=0, keepdims=True)


def relative(rows: Array) -> Array:
    """Return `theta`, given a row for each of the K classes with the reference first."""
    return rows[1:] - rows[:1]


def class_totals(y: Array, weights: Array, task: Task) -> Array:
    """Sum the weights of each class."""
    is_label = jnp.arange(task.n_outputs, dtype=y.dtype)[:, None] == y[None]
    return task.total(jnp.sum(jnp.where(is_label, weights[None], 0), axis=1))


class Units(NamedTuple):
    """What turns a solution of a `Problem` into the caller's terms.

    Attributes:
        unit: (p,) factors by which the columns were multiplied.
        centre: (p,) what was then subtracted.
        order: (K,) the row of `centred(theta)` that holds each class.
        heaviest: The largest weight.
        total: The total weight, in units of the largest, so that it cannot overflow.
    """

    unit: Array
    centre: Array
    order: Array
    heaviest: Array
    total: Array

    def restore(self, solution: Solution) -> tuple[Array, Array, Array]:
        """Return the (p, K) coefficients, the intercepts and the loss."""
        rows = centred(solution.theta)[self.order]
        coef, intercept = rows[:, :-1].T, rows[:, -1]
        loss = solution.loss * self.total * self.heaviest
        return coef * self.unit[:, None], intercept - matmul(self.centre, coef), loss


def pose(
    columns: Columns, y: Array, weights: Array, l2: Array, task: Task, one_hot: OneHot | None
) -> tuple[Problem, Units]:
    """State a fit in the solvers' terms."""
    X, unit, centre = columns
    if one_hot:
        unit = jnp.pad(unit, (one_hot.width, 0), constant_values=1)
        centre = jnp.pad(centre, (one_hot.width, 0))
    weights = weights.astype(X.dtype)
    # Any constant divisor leaves the optimum, and so its derivatives, as they are.
    heaviest = task.largest(jnp.max(lax.stop_gradient(weights)))
    heaviest = jnp.clip(heaviest, jnp.finfo(X.dtype).tiny, 1 / jnp.finfo(X.dtype).tiny)
    weights = lax.optimization_barrier(weights / heaviest)
    totals = class_totals(y, lax.stop_gradient(weights), task)
    total = jnp.maximum(totals.sum(), 1)

    reach = unit / jnp.sqrt(heaviest) / jnp.sqrt(total)
    reach = jnp.minimum(reach, jnp.finfo(X.dtype).max)
    penalty = lax.optimization_barrier(jnp.asarray(l2, X.dtype) * reach) * reach
    pinned = penalty > STIFFEST
    penalty = jnp.pad(jnp.where(pinned, STIFFEST, penalty), (0, 1))

    classes, reference = jnp.arange(task.n_outputs, dtype=y.dtype), jnp.argmax(totals)
    order = jnp.where(classes == reference, 0, classes + (classes < reference))
    problem = Problem(X, order[y] - 1, weights / total, penalty, task, one_hot)
    return problem, Units(jnp.where(pinned, 0, unit), centre, order, heaviest, total)
