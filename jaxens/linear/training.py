"""The training set: from the caller's units to the solvers', and back."""

import jax.numpy as jnp
from jax import Array, lax

from jaxens.core.protocol import Task
from jaxens.core.records import Record
from jaxens.linear.columns import Scaling, half_gap
from jaxens.linear.levels import OneHot
from jaxens.linear.objective import Problem, centred, class_totals

# A penalty this strong pins a coefficient to 0, and a stronger one could overflow.
MAX_PENALTY = 1e24
HOLD = 64.0  # The shrunk rows together can pull this many times as hard as all others.
HEADROOM = 2.0**16  # Its square keeps a row's distance, counted in spreads, from overflowing.


class TrainingSet(Record):
    """What is to be fitted, in the caller's units."""

    X: Array  # (n, p) the columns of numbers
    one_hot: OneHot | None  # the other columns
    y: Array  # (n,) labels, with the reference class as -1 and the others from 0 to K - 2
    weights: Array  # (n,) shares of the total weight
    l2: Array
    class_order: Array  # (K,) the row of `centred(theta)` that holds each class
    max_weight: Array
    total_weight: Array  # in units of the largest, so that it cannot overflow
    task: Task

    def widen(self, scaling: Scaling) -> Scaling:
        """Raise each spread to where the penalty would let a column matter."""
        least = jnp.sqrt(lax.stop_gradient(self.l2)) * self._per_root_weight()
        least = jnp.minimum(least, jnp.finfo(least.dtype).max)
        return scaling._replace(spread=jnp.maximum(scaling.spread, least))

    def problem(self, scaling: Scaling, values: Array) -> Problem:
        """Return the problem in a scaling, given X in that scaling."""
        ones, penalty = jnp.ones_like(self.weights), jnp.pad(self._units(scaling)[1], (0, 1))
        return Problem(values, self.one_hot, ones, self.y, self.weights, penalty, self.task)

    def shrunk_problem(self, scaling: Scaling, radius: Array) -> Problem:
        """Return the problem with each row shrunk to at most its `radius`, counted in spreads."""
        X, weights = lax.stop_gradient((self.X, self.weights))
        gaps = jnp.abs(half_gap(X, scaling.centre[None])) * (scaling.unit / HEADROOM**2)[None]
        root = jnp.sqrt(radius / jnp.max(gaps, axis=1, initial=0)) / HEADROOM
        root = jnp.where((weights > 0) & (root < 1), root, 1)
        # A shrunk row gets the weight to hold its side, but never a stronger pull than it had.
        n_shrunk = self.task.total(jnp.sum(root < 1, dtype=X.dtype))
        ones, enough = root * root, HOLD / radius / jnp.maximum(n_shrunk, 1)
        gain = jnp.clip(enough / jnp.where(root < 1, weights, 1), 1, 1 / jnp.maximum(ones, 1e-30))
        problem = self.problem(scaling, scaling.apply(self.X, root))
        return problem.replace(ones=ones, weights=self.weights * gain)

    def coefficients(self, theta: Array, scaling: Scaling) -> tuple[Array, Array, Array]:
        """Return the coefficients of all columns, their centre, and the logits there."""
        rows = centred(theta)[self.class_order]
        coef = rows[:, :-1].T * self._units(scaling)[0][:, None]
        centre = jnp.pad(scaling.centre, (len(coef) - len(scaling.centre), 0))
        columns = self.one_hot.order if self.one_hot else slice(None)
        return coef[columns], centre[columns], rows[:, -1]

    def _units(self, scaling: Scaling) -> tuple[Array, Array]:
        """Return the unit of each coefficient, and the strength of the penalty in that unit."""
        n_levels = self.one_hot.width if self.one_hot else 0
        unit = jnp.pad(scaling.unit / 2, (n_levels, 0), constant_values=1)
        reach = jnp.minimum(unit * self._per_root_weight(), jnp.finfo(unit.dtype).max)
        penalty = lax.optimization_barrier(self.l2 * reach) * reach
        pinned = penalty > MAX_PENALTY
        return jnp.where(pinned, 0, unit), jnp.where(pinned, MAX_PENALTY, penalty)

    def _per_root_weight(self) -> Array:
        return 1 / jnp.sqrt(self.max_weight) / jnp.sqrt(self.total_weight)


def normalise(
    X: Array, one_hot: OneHot | None, y: Array, weights: Array, l2: Array, task: Task
) -> TrainingSet:
    """Turn the weights into shares, and make the heaviest class the reference."""
    weights = weights.astype(X.dtype)
    # Any constant divisor leaves the optimum, and so its derivatives, as they are.
    max_weight = task.largest(jnp.max(lax.stop_gradient(weights)))
    max_weight = jnp.clip(max_weight, jnp.finfo(X.dtype).tiny, 1 / jnp.finfo(X.dtype).tiny)
    weights = lax.optimization_barrier(weights / max_weight)
    totals = class_totals(y, lax.stop_gradient(weights), task)
    total = jnp.maximum(totals.sum(), 1)
    classes = jnp.arange(task.n_outputs, dtype=y.dtype)
    reference = jnp.argmax(totals).astype(y.dtype)
    order = jnp.where(classes == reference, 0, classes + (classes < reference))
    y, l2 = order[y] - 1, jnp.asarray(l2, X.dtype)
    return TrainingSet(X, one_hot, y, weights / total, l2, order, max_weight, total, task)
