"""Softmax regression as a learner."""

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxens.core import settings
from jaxens.core.arrays import matmul
from jaxens.core.precision import standard_promotion
from jaxens.core.protocol import Data, Learner, Model, Task
from jaxens.core.records import static
from jaxens.core.status import Fault
from jaxens.linear import curvature, descent, lbfgs, levels, outliers
from jaxens.linear.columns import Columns, rescale
from jaxens.linear.implicit import MAX_TOL, as_optimum
from jaxens.linear.model import Params, SoftmaxModel, bad_setting
from jaxens.linear.model import loss as stated_loss
from jaxens.linear.objective import Solution
from jaxens.linear.training import TrainingSet, normalise

ROUNDED = 1e-4  # The share of the objective that rounding an optimum to float32 may cost.


class Softmax(Learner[SoftmaxModel]):
    """Softmax regression: see `softmax`."""

    l2: float | Array
    max_steps: int | Array
    tol: float | Array
    optimizer: optax.GradientTransformation | None = static()
    batch_size: int | None = static()
    # Each column's number of levels, or 0 for numbers. A column with levels holds codes from
    # 0, or -1 for none, and the model is that of the table with it expanded to one-hot columns.
    n_levels: tuple[int, ...] | None = static(default=None)

    shards_rows = True

    def faults(self, n_rows: Array) -> dict[Fault, Array]:
        return {Fault.SETTING: bad_setting(self.l2) | bad_setting(self.tol)}

    def working_bytes(self, n_rows: int, task: Task) -> int:
        """Count the logits, the solver's memory and the estimate of the Hessian."""
        coded = [count for count in self.n_levels or () if count]
        shape = (task.n_outputs - 1, task.n_features - len(coded) + sum(coded) + 1)
        n_blocks, side, n_sampled, _ = curvature.plan(shape, sum(coded))
        hessian = side * (min(n_rows, n_sampled) + (n_blocks + 2) * side)
        return 4 * (task.n_outputs * (3 * n_rows + 2 * lbfgs.MEMORY * shape[1]) + hessian)

    def prepare(self, X: Array, weights: Array, task: Task) -> Columns:
        return rescale(X, weights, task)

    @standard_promotion()
    def fit(
        self, key: Array, features: Columns, y: Array, weights: Array, task: Task
    ) -> SoftmaxModel:
        if jnp.ndim(self.l2) or jnp.ndim(self.tol):
            raise ValueError("l2 and tol must each be one number; sweep them with jax.vmap")
        # The status reports a bad setting. The solver gets one that lets it finish at once.
        l2 = jnp.where(bad_setting(self.l2), 1e38, self.l2)
        one_hot = None
        if self.n_levels and any(self.n_levels):
            one_hot = levels.one_hot(features.X, weights, self.n_levels, task)
            numbers = [j for j, count in enumerate(self.n_levels) if not count]
            features = self.take_columns(features, jnp.asarray(numbers, jnp.int32))
        data = normalise(features.X, one_hot, y, weights, l2, task)
        tol = lax.stop_gradient(jnp.asarray(self.tol, data.X.dtype))
        with jax.default_matmul_precision("highest"):  # for the products inside optax
            stage = self._solve(key, *lax.stop_gradient((data, features)), tol)
        theta, loss, steps, converged = stage.solution
        if task.n_outputs > 1:
            problem = data.shrunk_problem(stage.scaling, stage.radius)
            theta, loss = as_optimum(problem, theta, loss, converged & (tol <= MAX_TOL))
        coef, centre, logits = data.coefficients(theta, stage.scaling)
        return SoftmaxModel(
            coef=coef,
            intercept=logits - matmul(centre, coef),
            loss=loss * data.total_weight * data.max_weight,
            steps=steps,
            converged=converged,
            default_solver=self.optimizer is None,
            centre=centre,
            centre_logits=logits,
        )

    def retry(self, model: SoftmaxModel, data: Data) -> Model:
        """Where float32 or far rows stopped the solver, fit again, in float64 and in stages."""
        key, features, y, weights, task = data
        if model.converged or self.optimizer is not None:
            return model
        X, staged = features.X, features.has_outliers is not None
        widens = X.dtype == jnp.float32 and not self.n_levels
        # A tame table that used up its steps needs more of them, and nothing else.
        if (staged and not widens) or (not staged and model.steps >= self.max_steps):
            return model
        with jax.enable_x64(widens or jax.enable_x64.value):
            features = rescale(X.astype(jnp.float64) if widens else X, weights, task)
            if features.has_outliers is None:
                features = features._replace(has_outliers=jnp.zeros(task.n_features, bool))
            again = jax.block_until_ready(_fit(self, key, features, y, weights, task))
            if not widens:
                return again
            narrow = jax.tree.map(lambda a: a.astype("f4") if a.dtype == "f8" else a, again)
            held = Params(narrow.coef.astype(jnp.float64), narrow.wide_intercept())
            value = stated_loss(held, features.X, y, weights=weights, l2=self.l2)
            return narrow if again.converged and value <= again.loss * (1 + ROUNDED) else model

    def _solve(self, key: Array, data: TrainingSet, columns: Columns, tol: Array) -> outliers.Stage:
        max_steps, scaling = jnp.asarray(self.max_steps, jnp.int32), columns.scaling
        if data.task.n_outputs == 1:
            theta = data.problem(scaling, columns.values).start()
            solution = Solution(theta, jnp.zeros_like(tol), jnp.int32(0), jnp.bool(True))
            return outliers.Stage(solution, scaling, jnp.asarray(jnp.inf))
        if self.optimizer is None:
            return outliers.minimise(data, columns, max_steps, tol)
        scaling = scaling.around(data.X, data.weights > 0, data.task)
        problem = data.problem(scaling, scaling.apply(data.X))
        solution = descent.minimise(problem, self.optimizer, self.batch_size, key, max_steps, tol)
        return outliers.verify(data, scaling, problem, solution).last


_fit = jax.jit(Softmax.fit)


def softmax(
    *,
    l2: float | Array = 1.0,
    optimizer: optax.GradientTransformation | optax.MultiSteps | None = None,
    max_steps: int = 1000,
    tol: float | Array = 1e-4,
    batch_size: int | None = None,
) -> Softmax:
    """Softmax (multinomial logistic) regression.

    It minimises the weighted sum of cross-entropies plus `l2`/2 times the squared coefficients.
    Intercepts are free, and columns need no scaling. `jax.grad` through a fit gives the
    derivatives of that optimum by `l2`, the weights and X, or NaN if the fit did not reach it.

    Args:
        l2: The strength of the penalty, which may be 0. It is scikit-learn's 1/C for more than
            two classes, and 2/C for two.
        optimizer: An optax optimiser; full-batch L-BFGS by default. It sees the mean loss on
            standardised columns. Build it once, as each new one compiles anew.
        max_steps: The most steps to take.
        tol: Stop when the objective is estimated to lie within a share of `tol` squared of its
            optimum, or when rounding hides further gains.
        batch_size: How many rows to draw for each step. It needs an `optimizer`, and runs all of
            `max_steps`.

    Examples:
        >>> je.fit(je.softmax(l2=0.1), key, X, y).coef.shape
        (4, 3)
    """
    if isinstance(optimizer, optax.MultiSteps):
        optimizer = optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)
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
