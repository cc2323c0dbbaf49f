"""Fitting with the caller's optax optimiser, on all rows or on minibatches."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxens import hashing
from jaxens.arrays import iota
from jaxens.linear.columns import LiveRows, live_rows
from jaxens.linear.curvature import FLAT
from jaxens.linear.objective import Problem, Solution


class _State(NamedTuple):
    params: Array
    moments: Any
    steps: Array
    converged: Array


def minimise(
    problem: Problem,
    optimizer: optax.GradientTransformation,
    batch_size: int | None,
    key: Array,
    max_steps: Array,
    tol: Array,
) -> Solution:
    """Run an optimiser on the mean loss and standardised columns, where one rate suits all."""
    optimizer = optax.with_extra_args_support(optimizer)
    spread = problem.squared().per_column(problem.weights[None]) + problem.penalty[None]
    scale = jnp.where(spread > FLAT, lax.rsqrt(spread), 0)
    start, lightest = problem.start(), problem.lightest()
    live, seed = live_rows(problem.weights, problem.task), hashing.seeds(key, 1)[0]

    def evaluate(rows: Problem, params: Array) -> tuple[Array, Array, Array]:
        _, loss, gradient = rows.at(start + params * scale)
        gradient *= scale
        return loss, gradient, jnp.vdot(gradient, gradient) / 2 <= tol * tol * (loss + lightest)

    def step(state: _State) -> _State:
        rows = problem
        if batch_size is not None:
            rows = _minibatch(problem, live, hashing.draw(seed, state.steps), batch_size)

        def value_fn(params: Array) -> Array:
            # A line search differentiates this, and gets the gradient that is summed over devices.
            fixed = lax.stop_gradient(params)
            loss, gradient, _ = evaluate(rows, fixed)
            return loss + jnp.vdot(gradient, params - fixed)

        loss, gradient, flat = evaluate(rows, state.params)
        updates, moments = optimizer.update(
            gradient, state.moments, state.params, value=loss, grad=gradient, value_fn=value_fn
        )
        done = flat & (batch_size is None)
        params = jnp.where(done, state.params, optax.apply_updates(state.params, updates))
        return _State(params, moments, state.steps + ~done, done)

    zero = jnp.zeros_like(start)
    end = lax.while_loop(
        lambda state: ~state.converged & (state.steps < max_steps),
        step,
        _State(zero, optimizer.init(zero), jnp.int32(0), jnp.bool(False)),
    )
    loss, _, converged = evaluate(problem, end.params)
    return Solution(start + end.params * scale, loss, end.steps, converged)


def _minibatch(problem: Problem, live: LiveRows, seed: Array, size: int) -> Problem:
    """Draw rows of positive weight with replacement, weighted so that the loss is unbiased."""
    rows, held = live.find(hashing.below(hashing.draw(seed, iota(size)), live.size))
    weights = jnp.where(held, problem.weights[rows] * live.size / size, 0)
    return problem.take(rows).replace(weights=weights)
