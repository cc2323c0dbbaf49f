"""Softmax regression as a learner."""

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxens import settings
from jaxens.learner import Learner, Task
from jaxens.linear import curvature, descent, lbfgs, levels
from jaxens.linear.columns import Columns, rescale
from jaxens.linear.implicit import as_optimum
from jaxens.linear.model import SoftmaxModel, bad_setting
from jaxens.linear.objective import Problem, Solution, pose
from jaxens.records import static
from jaxens.status import Fault


class Softmax(Learner):
    """Softmax regression: see `softmax`.

    Attributes:
        n_levels: For each column of X, 0 if it holds numbers, or else its number of levels. It then
            holds codes from 0, or -1 for none, and stands for that many one-hot columns in its
            place. The model is that of the expanded table.
    """

    l2: float | Array
    max_steps: int | Array
    tol: float | Array
    optimizer: optax.GradientTransformation | None = static()
    batch_size: int | None = static()
    n_levels: tuple[int, ...] | None = static(default=None)

    shards_rows = property(lambda self: True)

    def faults(self, n_rows: Array) -> dict[Fault, Array]:
        """Flag a traced `l2` or `tol` that is negative or not finite."""
        return {Fault.SETTING: bad_setting(self.l2) | bad_setting(self.tol)}

    def working_bytes(self, n_rows: int, task: Task) -> int:
        """Count the logits, the solver's memory and the estimate of the Hessian."""
        coded = [count for count in self.n_levels or () if count]
        shape = (task.n_outputs - 1, task.n_features - len(coded) + sum(coded) + 1)
        n_blocks, side, n_sampled, _ = curvature.plan(shape, sum(coded))
        hessian = side * (min(n_rows, n_sampled) + (n_blocks + 2) * side)
        return 4 * (task.n_outputs * (3 * n_rows + 2 * lbfgs.MEMORY * shape[1]) + hessian)

    def prepare(self, X: Array, weights: Array, task: Task) -> Columns:
        """Scale and centre each column."""
        return rescale(X, weights, task)

    def fit(
        self, key: Array, features: Columns, y: Array, weights: Array, task: Task
    ) -> SoftmaxModel:
        """Minimise the objective."""
        if jnp.ndim(self.l2) or jnp.ndim(self.tol):
            raise ValueError("l2 and tol must each be one number; sweep them with jax.vmap")
        # The status reports a bad setting. The solver gets one that lets it finish at once.
        l2 = jnp.where(bad_setting(self.l2), jnp.inf, self.l2)
        one_hot, order = None, None
        if self.n_levels and any(self.n_levels):
            X = (features.values + features.centre[None]) / features.unit[None]
            numbers, one_hot, order = levels.split(X, weights, self.n_levels, task)
            features = self.take_columns(features, jnp.asarray(numbers))
        problem, units = pose(features, y, weights, l2, task, one_hot)
        with jax.default_matmul_precision("highest"):  # for the products inside optax
            solution = self._solve(key, lax.stop_gradient(problem))
        if task.n_outputs > 1:
            theta, loss = as_optimum(problem, solution.theta, solution.loss)
            solution = solution._replace(theta=theta, loss=loss)
        coef, intercept, loss = units.restore(solution)
        return SoftmaxModel(
            coef if order is None else coef[order],
            intercept,
            loss,
            solution.steps,
            solution.converged,
            self.optimizer is None,
        )

    def _solve(self, key: Array, problem: Problem) -> Solution:
        dtype, tol = problem.X.dtype, lax.stop_gradient(jnp.asarray(self.tol))
        if problem.task.n_outputs == 1:
            zero = jnp.zeros((), dtype)
            return Solution(jnp.zeros(problem.shape, dtype), zero, jnp.int32(0), jnp.bool(True))
        max_steps = jnp.asarray(self.max_steps, jnp.int32)
        if self.optimizer is None:
            return lbfgs.minimise(problem, max_steps, tol)
        return descent.minimise(problem, self.optimizer, self.batch_size, key, max_steps, tol)


def softmax(
    *,
    l2: float | Array = 1.0,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int = 1000,
    tol: float | Array = 1e-4,
    batch_size: int | None = None,
) -> Softmax:
    """Softmax (multinomial logistic) regression.

    It minimises the weighted sum of cross-entropies plus `l2`/2 times the squared coefficients.
    Intercepts are free, and columns need no scaling. `jax.grad` through a fit gives the
    derivatives of that optimum by `l2`, the weights and X.

    Args:
        l2: The strength of the penalty, which may be 0. It is scikit-learn's 1/C for more than
            two classes, and 2/C for two.
        optimizer: Any optax transformation; full-batch L-BFGS by default. It sees the mean loss on
            standardised columns. Build it once, as each new one compiles anew.
        max_steps: The most steps to take.
        tol: Stop when the objective is estimated to lie within a share of `tol` squared of its
            optimum, or when rounding hides further gains.
        batch_size: How many rows to draw for each step. It needs an `optimizer`, and runs all of
            `max_steps`.
    """
    if not isinstance(optimizer, optax.GradientTransformation | None):
        raise TypeError(f"optimizer must be one such as optax.adam(0.1), not {optimizer!r}")
    if batch_size is not None and optimizer is None:
        raise ValueError("L-BFGS needs all rows; with batch_size pass one such as optax.adam(0.1)")
    return Softmax(
        l2=settings.real("l2", l2),
        max_steps=settings.whole("max_steps", max_steps),
        tol=settings.real("tol", tol),
        optimizer=optimizer,
        batch_size=None if batch_size is None else settings.whole("batch_size", batch_size),
    )
