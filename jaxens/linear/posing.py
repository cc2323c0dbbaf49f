"""From the caller's terms to the solvers', and back."""

import jax.numpy as jnp
from jax import Array, lax

from jaxens.core.protocol import Task
from jaxens.core.records import Record
from jaxens.linear.columns import Scaling, half_gap
from jaxens.linear.levels import OneHot
from jaxens.linear.objective import Problem, centred, class_totals

# A penalty this strong pins a coefficient to 0, and a stronger one could overflow.
STIFFEST = 1e24
HOLD = 64.0  # The shrunk rows together can pull this many times as hard as all others.
HEADROOM = 2.0**16  # Its square keeps a row's distance, counted in spreads, from overflowing.


class Fit(Record):
    """What is to be fitted, in the caller's units.

    Attributes:
        X: (n, p) the columns of numbers.
        one_hot: The other columns.
        y: (n,) labels, with the reference class as -1 and the others from 0 to K - 2.
        weights: (n,) shares of the total weight.
        l2: The strength of the penalty.
        order: (K,) the row of `centred(theta)` that holds each class.
        heaviest: The largest weight.
        total: The total weight, in units of the largest, so that it cannot overflow.
        task: How rows are spread over devices.
    """

    X: Array
    one_hot: OneHot | None
    y: Array
    weights: Array
    l2: Array
    order: Array
    heaviest: Array
    total: Array
    task: Task

    def widen(self, scaling: Scaling) -> Scaling:
        """Raise each spread to where the penalty would let a column matter."""
        least = jnp.sqrt(lax.stop_gradient(self.l2)) * self._per_root_weight()
        least = jnp.minimum(least, jnp.finfo(least.dtype).max)
        return scaling._replace(spread=jnp.maximum(scaling.spread, least))

    def pose(self, scaling: Scaling, values: Array) -> Problem:
        """Return the problem in a scaling, given X in that scaling."""
        ones, penalty = jnp.ones_like(self.weights), jnp.pad(self._units(scaling)[1], (0, 1))
        return Problem(values, self.one_hot, ones, self.y, self.weights, penalty, self.task)

    def pose_within(self, scaling: Scaling, radius: Array) -> Problem:
        """Return the problem with each row shrunk to at most its `radius`, counted in spreads."""
        X, weights = lax.stop_gradient((self.X, self.weights))
        gaps = jnp.abs(half_gap(X, scaling.centre[None])) * (scaling.unit / HEADROOM**2)[None]
        root = jnp.sqrt(radius / jnp.max(gaps, axis=1, initial=0)) / HEADROOM
        root = jnp.where((weights > 0) & (root < 1), root, 1)
        # A shrunk row gets the weight to hold its side, but never a stronger pull than it had.
        n_shrunk = self.task.total(jnp.sum(root < 1, dtype=X.dtype))
        ones, enough = root * root, HOLD / radius / jnp.maximum(n_shrunk, 1)
        gain = jnp.clip(enough / jnp.where(root < 1, weights, 1), 1, 1 / jnp.maximum(ones, 1e-30))
        problem = self.pose(scaling, scaling.apply(self.X, root))
        return problem.replace(ones=ones, weights=self.weights * gain)

    def restore(self, theta: Array, scaling: Scaling) -> tuple[Array, Array, Array]:
        """Return the coefficients of all columns, their centre, and the logits there."""
        rows = centred(theta)[self.order]
        coef = rows[:, :-1].T * self._units(scaling)[0][:, None]
        return coef, jnp.pad(scaling.centre, (len(coef) - len(scaling.centre), 0)), rows[:, -1]

    def _units(self, scaling: Scaling) -> tuple[Array, Array]:
        """Return the unit of each coefficient, and the strength of the penalty in that unit."""
        n_levels = self.one_hot.width if self.one_hot else 0
        unit = jnp.pad(scaling.unit / 2, (n_levels, 0), constant_values=1)
        reach = jnp.minimum(unit * self._per_root_weight(), jnp.finfo(unit.dtype).max)
        penalty = lax.optimization_barrier(self.l2 * reach) * reach
        pinned = penalty > STIFFEST
        return jnp.where(pinned, 0, unit), jnp.where(pinned, STIFFEST, penalty)

    def _per_root_weight(self) -> Array:
        return 1 / jnp.sqrt(self.heaviest) / jnp.sqrt(self.total)


def state_fit(
    X: Array, one_hot: OneHot | None, y: Array, weights: Array, l2: Array, task: Task
) -> Fit:
    """Turn the weights into shares, and make the heaviest class the reference."""
    weights = weights.astype(X.dtype)
    # Any constant divisor leaves the optimum, and so its derivatives, as they are.
    heaviest = task.largest(jnp.max(lax.stop_gradient(weights)))
    heaviest = jnp.clip(heaviest, jnp.finfo(X.dtype).tiny, 1 / jnp.finfo(X.dtype).tiny)
    weights = lax.optimization_barrier(weights / heaviest)
    totals = class_totals(y, lax.stop_gradient(weights), task)
    total = jnp.maximum(totals.sum(), 1)
    classes = jnp.arange(task.n_outputs, dtype=y.dtype)
    reference = jnp.argmax(totals).astype(y.dtype)
    order = jnp.where(classes == reference, 0, classes + (classes < reference))
    l2 = jnp.asarray(l2, X.dtype)
    return Fit(X, one_hot, order[y] - 1, weights / total, l2, order, heaviest, total, task)
