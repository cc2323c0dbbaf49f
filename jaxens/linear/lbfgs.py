"""The default solver: optax's L-BFGS, in coordinates that are whitened anew when it slows down."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxens.linear import curvature
from jaxens.linear.objective import Point, Problem, Solution, rounding

MEMORY = 10
MOST_TRIALS = 30
SLOW = 200  # After so many steps the estimate is evidently poor, and the gap larger than it says.
FAST = 0.1  # While each step cuts the gap to this share, new coordinates would not pay.


class _Progress(NamedTuple):
    """The state between two runs."""

    point: Point
    steps: Array
    converged: Array
    goes_on: Array


class _Run(NamedTuple):
    """A run of steps in one set of coordinates."""

    point: Point
    place: Array  # the point, in those coordinates
    memory: Any
    direction: Array
    gap: Array  # the estimated height above the optimum
    steps: Array
    converged: Array
    goes_on: Array


class _Trial(NamedTuple):
    """A step along a line."""

    length: Array
    point: Point
    good: Array
    number: Array


@jax.jit
def minimise(
    problem: Problem, max_steps: Array, tol: Array, volatile: bool, blurred: Array | bool = False
) -> Solution:
    """Descend until the estimated height above the optimum is `tol` squared of the objective.

    Far rows make the curvature `volatile`, so that only a fresh estimate of it can be believed.
    If they have `blurred` the other rows in several columns, a singular one cannot be either.
    """

    def restart(last: _Progress) -> _Progress:
        whitening = curvature.whiten(problem, last.point.theta)
        run = _descend(problem, whitening, last, max_steps - last.steps, tol, volatile)
        steps = last.steps + run.steps
        goes_on = ~run.converged & (run.steps > 0) & (steps < max_steps)
        converged = run.converged & ~(blurred & whitening.singular())
        return _Progress(run.point, steps, converged, goes_on)

    start = _Progress(
        problem.evaluate(problem.start()), jnp.int32(0), jnp.bool(False), jnp.bool(True)
    )
    end = lax.while_loop(lambda progress: progress.goes_on, restart, start)
    return Solution(end.point.theta, end.point.loss, end.steps, end.converged)


def _descend(
    problem: Problem,
    whitening: curvature.Whitening,
    before: _Progress,
    max_steps: Array,
    tol: Array,
    volatile: bool,
) -> _Run:
    start, lightest = before.point, problem.lightest()
    lbfgs = optax.scale_by_lbfgs(MEMORY)
    exact = curvature.plan(problem.shape, problem.n_levels).whole
    patience = curvature.cost_in_steps(problem) + jnp.where(volatile, 0 if exact else MEMORY, 3)
    # Where the estimate misses a direction, a small gap proves less, and L-BFGS must learn it.
    floor = whitening.least_gap(volatile | (before.steps > SLOW))
    probe_below = jnp.where(volatile, rounding(tol), jnp.where(whitening.singular(), 1e-3, 0))

    def step(last: _Run) -> _Run:
        # The first turn does not move: it only finds a direction.
        first = last.steps < 0
        change = whitening.to_theta(last.direction)
        length, point, moved, _ = _line_search(problem, last.point, change, first)
        place, gradient = last.place + length * last.direction, whitening.pull_back(point.gradient)
        uphill, memory = lbfgs.update(gradient, last.memory, place)
        gap = jnp.maximum(jnp.vdot(gradient, uphill), jnp.vdot(gradient, gradient)) / 2
        share, steps = gap / (point.loss + lightest), last.steps + (moved | first).astype(jnp.int32)
        # Where the objective can no longer show a gain, only fast progress is worth a step.
        at_floor, within = (share <= floor) & (gap > last.gap / 2), share <= tol * tol
        probing = (share <= probe_below) & (steps < 2 * MEMORY)
        worth_it = (steps < patience) | (gap < last.gap * FAST) | probing
        goes_on = (moved | first) & ~(at_floor | within) & (steps < max_steps) & worth_it
        converged = at_floor | (within & (first | ~volatile))
        return _Run(point, place, memory, -uphill, gap, steps, converged, goes_on)

    zero, far = jnp.zeros_like(whitening.scale), jnp.full_like(start.loss, jnp.inf)
    memory: Any = lbfgs.init(zero)
    # With x64 on, optax keeps float64 weights beside float32 parameters.
    memory = memory._replace(weights_memory=memory.weights_memory.astype(zero.dtype))
    begun = _Run(start, zero, memory, zero, far, jnp.int32(-1), jnp.bool(False), jnp.bool(True))
    return lax.while_loop(lambda run: run.goes_on, step, begun)


def _line_search(problem: Problem, start: Point, change: Array, skip: Array) -> _Trial:
    """Shorten a step until it is downhill.

    The objective is convex, so slopes can vouch for a step whose gain rounding would hide. optax's
    zoom search has such a test too, and fails no more often. But it compiles for longer, and around
    outliers it takes two thirds more evaluations.
    """
    first_slope, noise = jnp.vdot(start.gradient, change), rounding(change) * start.loss

    def attempt(last: _Trial) -> _Trial:
        length = last.length
        point = problem.evaluate(start.theta + length * change)
        rise, slope = point.loss - start.loss, jnp.vdot(point.gradient, change)
        clearly_lower = rise < 1e-4 * length * first_slope - noise
        good = (slope <= 0) | clearly_lower | ((rise <= noise) & (slope <= -0.8 * first_slope))
        parabola = -first_slope * length / (2 * (rise - first_slope * length))
        shorter = length * jnp.where(parabola > 0.1, jnp.minimum(parabola, 0.5), 0.1)
        return _Trial(jnp.where(good, length, shorter), point, good, last.number + 1)

    end = lax.while_loop(
        lambda trial: ~(skip | trial.good) & (first_slope < 0) & (trial.number < MOST_TRIALS),
        attempt,
        _Trial(jnp.ones_like(first_slope), start, jnp.bool(False), jnp.int32(0)),
    )
    point = optax.tree.where(end.good, end.point, start)
    return end._replace(length=jnp.where(end.good, end.length, 0), point=point)
