"""The default solver: optax's L-BFGS, in coordinates that are whitened anew when it slows down."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxens.linear import curvature
from jaxens.linear.objective import Point, Problem, Solution

MEMORY = 10
MOST_TRIALS = 30
FAST = 0.1  # While each step cuts the gap to this share, new coordinates would not pay.


class _Descent(NamedTuple):
    """A run of steps in one set of coordinates."""

    point: Point
    place: Array  # the point, in those coordinates
    memory: Any
    direction: Array
    gap: Array  # the estimated height above the optimum
    steps: Array
    converged: Array
    goes_on: Array


def minimise(problem: Problem, max_steps: Array, tol: Array) -> Solution:
    """Descend until the estimated height above the optimum is `tol` squared of the objective."""

    def restart(state: tuple[Point, Array, Array, Array]) -> tuple[Point, Array, Array, Array]:
        point, steps, _, _ = state
        run = _descend(problem, point, max_steps - steps, tol)
        stuck = run.steps == 0
        return run.point, steps + run.steps, run.converged, stuck | (steps + run.steps >= max_steps)

    start = (problem.at(problem.start()), jnp.int32(0), jnp.bool(False), jnp.bool(False))
    point, steps, converged, _ = lax.while_loop(lambda s: ~(s[2] | s[3]), restart, start)
    return Solution(point.theta, point.loss, steps, converged)


def _descend(problem: Problem, start: Point, max_steps: Array, tol: Array) -> _Descent:
    whitening = curvature.whiten(problem, start.theta)
    patience, lightest = curvature.cost_in_steps(problem), problem.lightest()
    lbfgs = optax.scale_by_lbfgs(MEMORY)

    def step(last: _Descent) -> _Descent:
        # The first turn does not move: it only finds a direction.
        first = last.steps < 0
        length, point, moved = _search(
            problem, last.point, whitening.to_theta(last.direction), first
        )
        place, gradient = last.place + length * last.direction, whitening.pull_back(point.gradient)
        uphill, memory = lbfgs.update(gradient, last.memory, place)
        gap = jnp.maximum(jnp.vdot(gradient, uphill), jnp.vdot(gradient, gradient)) / 2
        share = gap / (point.loss + lightest)
        # Where the objective can no longer show a gain, only fast progress is worth a step.
        at_floor = (share <= _rounding(gap)) & (gap > last.gap / 2)
        converged, steps = (share <= tol * tol) | at_floor, last.steps + (moved | first)
        worth_it = (steps < patience) | (gap < last.gap * FAST)
        goes_on = (moved | first) & ~converged & (steps < max_steps) & worth_it
        return _Descent(point, place, memory, -uphill, gap, steps, converged, goes_on)

    zero = jnp.zeros_like(whitening.scale)
    far = jnp.full_like(start.loss, jnp.inf)
    begun = _Descent(
        start, zero, _memory(lbfgs, zero), zero, far, jnp.int32(-1), jnp.bool(False), jnp.bool(True)
    )
    return lax.while_loop(lambda run: run.goes_on, step, begun)


def _memory(lbfgs: optax.GradientTransformation, zero: Array) -> Any:
    # With x64 on, optax keeps float64 weights beside float32 parameters.
    memory: Any = lbfgs.init(zero)
    return memory._replace(weights_memory=memory.weights_memory.astype(zero.dtype))


def _rounding(like: Array) -> Any:
    return 8 * jnp.finfo(like.dtype).eps


def _search(
    problem: Problem, start: Point, change: Array, skip: Array
) -> tuple[Array, Point, Array]:
    """Shorten a step until it is downhill. Return its length, its end and whether there is one.

    The objective is convex, so slopes can vouch for a step whose gain rounding would hide. That is
    why optax's line searches, which go by values, do not serve in float32.
    """
    first_slope, rounding = jnp.vdot(start.gradient, change), _rounding(change) * start.loss

    def attempt(state: tuple[Array, Point, Array, Array]) -> tuple[Array, Point, Array, Array]:
        length, _, _, trials = state
        point = problem.at(start.theta + length * change)
        rise, slope = point.loss - start.loss, jnp.vdot(point.gradient, change)
        clearly_lower = rise < 1e-4 * length * first_slope - rounding
        good = clearly_lower | ((rise <= rounding) & (slope <= -0.8 * first_slope))
        parabola = -first_slope * length / (2 * (rise - first_slope * length))
        shorter = length * jnp.where(parabola > 0.1, jnp.minimum(parabola, 0.5), 0.1)
        return jnp.where(good, length, shorter), point, good, trials + 1

    length, point, good, _ = lax.while_loop(
        lambda state: ~(skip | state[2]) & (first_slope < 0) & (state[3] < MOST_TRIALS),
        attempt,
        (jnp.ones_like(first_slope), start, jnp.bool(False), jnp.int32(0)),
    )
    point = jax.tree.map(lambda new, old: jnp.where(good, new, old), point, start)
    return jnp.where(good, length, 0), point, good
