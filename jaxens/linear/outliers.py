"""Reaching the optimum when some rows lie very far from the rest.

A far row supplies nearly all of a column's curvature, until it is fitted and the curvature is gone.
On the way, the objective looks like that of an optimum, however much the other rows have to gain.

So the columns are scaled by the rows that carry the loss, and a row beyond a radius is shrunk, with
its intercept, which divides its logits and keeps its side. If the shrunk rows end on their right
sides, the true objective is lower still, and by duality the optimum is lower by about their
entropy. Their radii grow until that is negligible. A row that cannot be put on its right side
carries loss, and widens the scaling.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.scipy.special import entr

from jaxens.core import hashing
from jaxens.core.arrays import iota
from jaxens.core.precision import standard_promotion
from jaxens.linear import lbfgs
from jaxens.linear.columns import Columns, Scaling
from jaxens.linear.objective import Problem, Solution, centred, cross_entropies, rounding
from jaxens.linear.training import TrainingSet

FIRST_RADIUS = 2.0**6
GROWTH = 2.0**8
HIDDEN = 2.0**11  # A column that is scaled too widely by this factor can hide a gain.
SURE = 0.05  # A row with less cross-entropy than this, or this share of the mean, carries no loss.
HOPELESS = 6.0  # A shrunk row with more is not within a nudge of a tie between classes.
MOST_STAGES = 16


class Stage(NamedTuple):
    """A solution, and the arguments of `shrunk_problem` that give its problem."""

    solution: Solution
    scaling: Scaling
    radius: Array


class Search(NamedTuple):
    """The last stage, and the scaling and radii of the next."""

    last: Stage
    scaling: Scaling
    radius: Array
    upper_bound: Array  # on the optimum
    number: Array
    goes_on: Array


def minimise(data: TrainingSet, columns: Columns, max_steps: Array, tol: Array) -> Stage:
    """Run L-BFGS on the prepared table, or else in stages, which each need a copy of it."""
    problem = data.problem(columns.scaling, columns.values)
    skip = columns.has_outliers is not None and columns.has_outliers.any()
    solution = lbfgs.minimise(problem, jnp.where(skip, 0, max_steps), tol, False)
    search = verify(data, columns.scaling, problem, solution)
    if columns.has_outliers is None:
        return search.last
    scaling = optax.tree.where(skip, data.widen(columns.scaling), search.scaling)
    search = search._replace(scaling=scaling, goes_on=skip | search.goes_on)
    return _in_stages(data, search, max_steps, tol)


def verify(data: TrainingSet, scaling: Scaling, problem: Problem, solution: Solution) -> Search:
    """Withdraw `converged` if far rows could have misled the solver, and then call for stages."""
    active = _active_rows(problem, cross_entropies(problem.per_row(solution.theta), problem.y))
    narrow = (_rough_variances(problem, active) < 1e-5) & (problem.penalty < HIDDEN**-2)
    found, misled = _rescale_if(narrow[problem.n_levels : -1].any(), data, scaling, active)
    solution = solution._replace(converged=solution.converged & ~misled)
    first = Stage(solution, scaling, jnp.full_like(data.weights, jnp.inf))
    radius, far = jnp.full_like(data.weights, FIRST_RADIUS), jnp.full_like(solution.loss, jnp.inf)
    return Search(first, found, radius, far, jnp.int32(1), misled)


def _rough_variances(problem: Problem, rows: Array) -> Array:
    """Estimate the flagged rows' variances from a few sums with random signs: one cheap product."""
    words = hashing.draw(jnp.uint32(1), iota(len(rows)))
    bits = (words[None] >> jnp.arange(4, dtype=words.dtype)[:, None]) & 1
    signs = 2 * bits.astype(jnp.int32) - 1
    factors = jnp.where(rows[None], jnp.pad(signs, ((1, 0), (0, 0)), constant_values=1), 0)
    sums = problem.per_column(factors.astype(problem.X.dtype))
    count, centred_sums = sums[0, -1], sums[1:] - sums[1:, -1:] * sums[:1] / sums[0, -1]
    return jnp.square(centred_sums).mean(axis=0) / count


def _active_rows(problem: Problem, entropies: Array) -> Array:
    """Flag the rows that carry the loss."""
    shrunk = problem.ones < 1
    mean = problem.task.total(jnp.sum(jnp.where(shrunk, 0, problem.weights * entropies)))
    return (problem.weights > 0) & (entropies >= SURE * jnp.where(shrunk, 1, mean))


def _rescale(data: TrainingSet, scaling: Scaling, active: Array) -> tuple[Scaling, Array]:
    """Return the scaling of the rows that carry the loss, and whether it is much finer."""
    found = data.widen(scaling.around(data.X, active, data.task))
    return found, (scaling.spread > HIDDEN * found.spread).any()


@jax.custom_batching.sequential_vmap  # Batched, a condition would run both of its branches.
@standard_promotion()
def _rescale_if(needed: Array, data: TrainingSet, scaling: Scaling, rows: Array) -> Any:
    return lax.cond(needed, lambda: _rescale(data, scaling, rows), lambda: (scaling, needed))


@jax.custom_batching.sequential_vmap  # One copy of the table at a time is enough.
@standard_promotion()
def _in_stages(data: TrainingSet, start: Search, max_steps: Array, tol: Array) -> Stage:
    advance = functools.partial(_advance, data, start.last.scaling, max_steps, tol)
    return lax.while_loop(lambda search: search.goes_on, advance, start).last


def _advance(
    data: TrainingSet, usual: Scaling, max_steps: Array, tol: Array, search: Search
) -> Search:
    """Solve one stage, and judge it."""
    total, scaling, radius = data.task.total, search.scaling, search.radius
    problem, spent = data.shrunk_problem(scaling, radius), search.last.solution.steps
    # Beyond the largest radius, rounding would blur a row's side, or the stages grow too long.
    largest = min(float(jnp.finfo(tol.dtype).eps) ** -0.6, FIRST_RADIUS * GROWTH**2)
    strict = jnp.minimum(tol, 0.01 / largest**0.5)  # A false end has a gap of about 1 / radius.
    widened = scaling.spread * jnp.finfo(tol.dtype).eps ** 0.75 > data.widen(usual).spread
    theta, _, steps, converged = lbfgs.minimise(
        problem, max_steps - spent, strict, True, widened.sum() > 1
    )
    logits, shrunk = problem.per_row(theta), problem.ones < 1
    entropies, loss = cross_entropies(logits, data.y), _true_loss(data, problem, theta, logits)
    active = _active_rows(problem, entropies)
    found, finer = _rescale(data, scaling, active)
    misscaled = finer | (total(jnp.sum(shrunk & active)) > 0)

    allowed = jnp.maximum(tol * tol, rounding(tol)) * (loss + problem.lightest())
    slack = jnp.where(shrunk, problem.weights * (entropies + entr(entropies)), 0)
    loose = (slack * total(jnp.sum(shrunk, dtype=tol.dtype)) > allowed) & (radius < largest)
    unfinished, steps = misscaled | (total(jnp.sum(loose)) > 0), spent + steps
    converged &= ~unfinished & (loss <= search.upper_bound + allowed)
    converged &= ~_held_back(problem, theta, logits)
    return Search(
        Stage(Solution(theta, loss, steps, converged), scaling, radius),
        optax.tree.where(misscaled, found, scaling),
        jnp.where(loose & ~misscaled, jnp.minimum(radius * GROWTH, largest), radius),
        jnp.minimum(_upper_bound(data, search, theta, entropies), search.upper_bound),
        search.number + 1,
        unfinished & (steps < max_steps) & (search.number < MOST_STAGES),
    )


def _held_back(problem: Problem, theta: Array, logits: Array) -> Array:
    """Tell whether far rows that other classes compete for hide a gain in one class's slope."""
    p = jax.nn.softmax(jnp.pad(logits, ((1, 0), (0, 0))), axis=0)
    residuals = p - (iota(len(p))[:, None] == problem.y[None] + 1)
    residuals = jnp.where(jnp.abs(residuals) > 1e-4, residuals * problem.weights[None], 0)
    slopes = problem.per_column(residuals) + problem.penalty[None] * centred(theta)
    sizes = problem.replace(X=jnp.abs(problem.X)).per_column(jnp.abs(residuals))
    far_side = jnp.sign(problem.per_column(problem.weights[None]))
    # The class has left the far rows, and the others would have it move further from them.
    left = (sizes > 0) & (sizes < 0.01 * sizes.max(axis=0, keepdims=True))
    present = sizes[:, -1:] > problem.lightest()
    return (present & left & (slopes * far_side > 0.02 * sizes)).any()


def _true_loss(data: TrainingSet, problem: Problem, theta: Array, logits: Array) -> Array:
    """Return the objective with no row shrunk."""
    limit = jnp.finfo(theta.dtype).max / 4
    logits = jnp.clip(logits / jnp.maximum(problem.ones, 1 / limit)[None], -limit, limit)
    return problem.replace(weights=data.weights).value(cross_entropies(logits, data.y), theta)


def _upper_bound(data: TrainingSet, search: Search, theta: Array, entropies: Array) -> Array:
    """Bound the optimum by what a nudge would give, if it made each row's far values cancel.

    Rounding can keep a later stage from holding such a tie, and hide from it that it ends too high.
    """
    values = search.scaling.apply(data.X)
    is_far = jnp.abs(values) > search.radius[:, None]
    near = data.problem(search.scaling, jnp.where(is_far, 0, values))
    tied = jnp.maximum(cross_entropies(near.per_row(theta), data.y), entropies)
    hopeless = is_far.any(axis=1) & (data.weights > 0) & (entropies > HOPELESS)
    return (1 + 1 / FIRST_RADIUS) * near.value(jnp.where(hopeless, jnp.inf, tied), theta)
