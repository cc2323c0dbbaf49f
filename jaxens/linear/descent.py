"""Fitting with the caller's optax optimiser, on all rows or on minibatches."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxens.core import hashing
from jaxens.core.arrays import iota
from jaxens.linear import curvature
from jaxens.linear.columns import LiveRows, live_rows
from jaxens.linear.objective import Point, Problem, Solution


class _State(NamedTuple):
    """Where the optimiser is."""

    params: Any
    opt_state: Any
    steps: Array
    gap: Array  # the estimated height above the optimum, as a share of the objective
    goes_on: Array


def minimise(
    problem: Problem,
    optimizer: optax.GradientTransformation,
    batch_size: int | None,
    key: Array,
    max_steps: Array,
    tol: Array,
) -> Solution:
    """Run an optimiser on the mean loss and standardised columns, where one rate suits all."""
    spread = problem.squared().per_column(problem.weights[None]) + problem.penalty[None]
    scale = jnp.where(spread > curvature.FLAT, lax.rsqrt(spread), 0)
    start, lightest = problem.start(), problem.lightest()
    live, seed = live_rows(problem.weights, problem.task), hashing.seeds(key, 1)[0]

    def gap_at(point: Point, whitening: curvature.Whitening) -> Array:
        gradient = whitening.pull_back(point.gradient)
        return jnp.vdot(gradient, gradient) / 2 / (point.loss + lightest)

    def step(whitening: curvature.Whitening | None, state: _State) -> _State:
        rows = problem
        if batch_size is not None:
            rows = _minibatch(problem, live, hashing.draw(seed, state.steps), batch_size)

        def value_fn(params: Array) -> Array:
            # A line search differentiates this, and gets the gradient that is summed over devices.
            fixed = lax.stop_gradient(params)
            _, loss, gradient = rows.evaluate(start + fixed * scale)
            return loss + jnp.vdot(gradient * scale, params - fixed)

        point = rows.evaluate(start + getattr(state.params, "fast", state.params) * scale)
        moved = _update(optimizer, state, point.loss, point.gradient * scale, value_fn)
        moved = moved._replace(goes_on=moved.steps < max_steps)
        if whitening is None:
            return moved
        stopped = state._replace(goes_on=jnp.bool(False))
        arrived = gap_at(point, whitening) <= tol * tol
        return optax.tree.where(arrived, stopped, moved)

    def run(state: _State) -> _State:
        """Judge the state by the curvature where it is, and step on until it seems to arrive."""
        spent = state.steps >= max_steps
        theta = start + _outcome(state, spent) * scale
        whitening = curvature.whiten(problem, theta)
        gap = gap_at(problem.evaluate(theta), whitening)
        gap = jnp.where(spent & (gap <= whitening.least_gap()), 0, gap)
        judged = state._replace(gap=gap, goes_on=~spent & ~(gap <= tol * tol))
        watch = whitening if batch_size is None else None
        end = lax.while_loop(lambda state: state.goes_on, lambda state: step(watch, state), judged)
        return end._replace(goes_on=end.steps > state.steps)

    zero = jnp.zeros_like(start)
    pair = optax.LookaheadParams(zero, zero)  # as `optax.lookahead` wants its parameters
    params = pair if _find(optax.LookaheadState, jax.eval_shape(optimizer.init, pair)) else zero
    begun = _State(params, optimizer.init(params), jnp.int32(0), tol, jnp.bool(True))
    end = lax.while_loop(lambda state: state.goes_on, run, begun)
    theta = start + _outcome(end, end.steps >= max_steps) * scale
    return Solution(theta, problem.evaluate(theta).loss, end.steps, end.gap <= tol * tol)


def _find(kind: type, opt_state: Any) -> Any:
    """Return the state of this kind among those of a chain or a wrapper, or None."""
    parts = jax.tree.leaves(opt_state, is_leaf=lambda part: isinstance(part, kind))
    return next((part for part in parts if isinstance(part, kind)), None)


def _outcome(state: _State, spent: Array) -> Array:
    """Return where the gradient was taken or, after the last step, what the optimiser offers."""
    current = offered = getattr(state.params, "fast", state.params)
    if isinstance(state.params, optax.LookaheadParams):
        offered = state.params.slow
    elif averaged := _find(optax.contrib.ScheduleFreeState, state.opt_state):
        offered = optax.contrib.schedule_free_eval_params(averaged, current)
    elif (sam := _find(optax.contrib.SAMState, state.opt_state)) and sam.cache is not None:
        offered = jnp.where(sam.steps_since_sync == 0, current, sam.cache)  # and not the probe
    return jnp.where(spent, offered, current)


def _update(optimizer: Any, state: _State, value: Array, gradient: Array, value_fn: Any) -> _State:
    """Take a step, offering the optimiser what its kind asks for."""
    extras = {"value": value, "grad": gradient, "value_fn": value_fn}
    if _find(optax.contrib.SAMState, state.opt_state):
        extras = {"grad_fn": lambda params, _: jax.grad(value_fn)(params)}
    try:
        updates, opt_state = optax.with_extra_args_support(optimizer).update(
            gradient, state.opt_state, state.params, **extras
        )
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"softmax gives an optimizer the gradient, the parameters and {', '.join(extras)}, "
            f"which this one cannot work with ({error}); use it in a loop of your own, with "
            "jaxens.linear.loss"
        ) from error
    params = optax.apply_updates(state.params, updates)
    return state._replace(params=params, opt_state=opt_state, steps=state.steps + 1)


def _minibatch(problem: Problem, live: LiveRows, seed: Array, size: int) -> Problem:
    """Draw rows of positive weight with replacement, weighted so that the loss is unbiased."""
    rows, held = live.find(hashing.below(hashing.draw(seed, iota(size)), live.size))
    weights = jnp.where(held, problem.weights[rows] * live.size / size, 0)
    return problem.take(rows).replace(weights=weights)
