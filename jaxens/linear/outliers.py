"""Reaching the optimum when some rows lie very far from the rest.

A far row supplies nearly all of a column's curvature, until it is fitted and the curvature is gone.
On the way, the objective looks like that of an optimum, however much the other rows have to gain.

So the columns are scaled by the rows that carry the loss, and a row beyond a radius is shrunk, with
its intercept, which divides its logits and keeps its side. If the shrunk rows end on their right
sides, the true objective is lower still, and by duality the optimum is lower by about their
entropy. Their radii grow until that is negligible. A row that cannot be put on its right side
carries loss, and widens the scaling.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import entr

from jaxens.core import hashing
from jaxens.core.arrays import iota
from jaxens.core.precision import standard_promotion
from jaxens.linear import lbfgs
from jaxens.linear.columns import Columns, Scaling
from jaxens.linear.objective import Problem, Solution, centred, cross_entropies, rounding
from jaxens.linear.posing import Fit

FIRST_RADIUS = 2.0**6
GROWTH = 2.0**8
HIDDEN = 2.0**11  # A column that is scaled too widely by this factor can hide a gain.
SURE = 0.05  # A row with less cross-entropy than this, or this share of the mean, carries no loss.
HOPELESS = 6.0  # A shrunk row with more is not within a nudge of a tie between classes.
MOST_STAGES = 16


class Stage(NamedTuple):
    """A solution, and the arguments of `Fit.pose_within` that give its problem."""

    solution: Solution
    scaling: Scaling
    radius: Array


class _Search(NamedTuple):
    """The last stage, and how to pose the next."""

    last: Stage
    scaling: Scaling
    radius: Array
    ceiling: Array  # on the optimum
    number: Array
    goes_on: Array


def unshrunk(solution: Solution, fit: Fit, scaling: Scaling) -> Stage:
    """Return the stage of a problem whose rows were left as they are."""
    return Stage(solution, scaling, jnp.full_like(fit.weights, jnp.inf))


def minimise(fit: Fit, columns: Columns, max_steps: Array, tol: Array) -> Stage:
    """Run L-BFGS on the prepared table, or else in stages, which each need a copy of it."""
    problem = fit.pose(columns.scaling, columns.values)
    if columns.has_outliers is None:
        solution = lbfgs.minimise(problem, max_steps, tol, False)
        return vet(fit, columns.scaling, problem, solution)[0]
    skip = columns.has_outliers.any()
    solution = lbfgs.minimise(problem, jnp.where(skip, 0, max_steps), tol, False)
    first, found, misled = vet(fit, columns.scaling, problem, solution)
    scaling = _choose(skip, fit.widen(columns.scaling), found)
    return _in_stages(fit, first, scaling, skip | misled, max_steps, tol)


def vet(
    fit: Fit, scaling: Scaling, problem: Problem, solution: Solution
) -> tuple[Stage, Scaling, Array]:
    """Withdraw `converged` if far rows could have misled the solver.

    Also return the scaling of the rows that carry the loss, and whether they could.
    """
    carriers = _carriers(problem, cross_entropies(problem.per_row(solution.theta), problem.y))
    narrow = (_rough_variances(problem, carriers) < 1e-5) & (problem.penalty < HIDDEN**-2)
    found, misled = _rescale_if(narrow[problem.n_levels : -1].any(), fit, scaling, carriers)
    solution = solution._replace(converged=solution.converged & ~misled)
    return unshrunk(solution, fit, scaling), found, misled


def _rough_variances(problem: Problem, rows: Array) -> Array:
    """Estimate the flagged rows' variances from a few sums with random signs: one cheap product."""
    words = hashing.draw(jnp.uint32(1), iota(len(rows)))
    signs = (
        2 * ((words[None] >> jnp.arange(4, dtype=words.dtype)[:, None]) & 1).astype(jnp.int32) - 1
    )
    factors = jnp.where(rows[None], jnp.pad(signs, ((1, 0), (0, 0)), constant_values=1), 0)
    sums = problem.per_column(factors.astype(problem.X.dtype))
    count, centred_sums = sums[0, -1], sums[1:] - sums[1:, -1:] * sums[:1] / sums[0, -1]
    return jnp.square(centred_sums).mean(axis=0) / count


def _carriers(problem: Problem, entropies: Array) -> Array:
    """Flag the rows that carry the loss."""
    shrunk = problem.ones < 1
    mean = problem.task.total(jnp.sum(jnp.where(shrunk, 0, problem.weights * entropies)))
    return (problem.weights > 0) & (entropies >= SURE * jnp.where(shrunk, 1, mean))


def _rescale(fit: Fit, scaling: Scaling, carriers: Array) -> tuple[Scaling, Array]:
    """Return the scaling of the rows that carry the loss, and whether it is much finer."""
    found = fit.widen(scaling.around(fit.X, carriers, fit.task))
    return found, (scaling.spread > HIDDEN * found.spread).any()


@jax.custom_batching.sequential_vmap  # Batched, a condition would run both of its branches.
@standard_promotion()
def _rescale_if(needed: Array, fit: Fit, scaling: Scaling, rows: Array) -> tuple[Scaling, Array]:
    return lax.cond(needed, lambda: _rescale(fit, scaling, rows), lambda: (scaling, needed))


@jax.custom_batching.sequential_vmap  # One copy of the table at a time is enough.
@standard_promotion()
def _in_stages(
    fit: Fit, first: Stage, scaling: Scaling, goes_on: Array, max_steps: Array, tol: Array
) -> Stage:
    radius, far = jnp.full_like(first.radius, FIRST_RADIUS), jnp.full_like(tol, jnp.inf)
    return lax.while_loop(
        lambda search: search.goes_on,
        lambda search: _advance(fit, search, first.scaling, max_steps, tol),
        _Search(first, scaling, radius, far, jnp.int32(1), goes_on),
    ).last


def _choose(flag: Array, first: Scaling, second: Scaling) -> Scaling:
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), first, second)


def _advance(fit: Fit, search: _Search, usual: Scaling, max_steps: Array, tol: Array) -> _Search:
    """Solve one stage, and judge it."""
    total, scaling, radius = fit.task.total, search.scaling, search.radius
    problem, spent = fit.pose_within(scaling, radius), search.last.solution.steps
    # Beyond the largest radius, rounding would blur a row's side, or the stages grow too long.
    largest = min(float(jnp.finfo(tol.dtype).eps) ** -0.6, FIRST_RADIUS * GROWTH**2)
    strict = jnp.minimum(tol, 0.01 / largest**0.5)  # A false end has a gap of about 1 / radius.
    widened = scaling.spread * jnp.finfo(tol.dtype).eps ** 0.75 > fit.widen(usual).spread
    theta, _, steps, converged = lbfgs.minimise(
        problem, max_steps - spent, strict, True, widened.sum() > 1
    )
    logits, shrunk = problem.per_row(theta), problem.ones < 1
    entropies, loss = cross_entropies(logits, fit.y), _true_loss(fit, problem, theta, logits)
    carriers = _carriers(problem, entropies)
    found, finer = _rescale(fit, scaling, carriers)
    misscaled = finer | (total(jnp.sum(shrunk & carriers)) > 0)

    allowed = jnp.maximum(tol * tol, rounding(tol)) * (loss + problem.lightest())
    slack = jnp.where(shrunk, problem.weights * (entropies + entr(entropies)), 0)
    loose = (slack * total(jnp.sum(shrunk, dtype=tol.dtype)) > allowed) & (radius < largest)
    unfinished, steps = misscaled | (total(jnp.sum(loose)) > 0), spent + steps
    converged &= (
        ~unfinished & (loss <= search.ceiling + allowed) & ~_held_back(problem, theta, logits)
    )
    return _Search(
        Stage(Solution(theta, loss, steps, converged), scaling, radius),
        _choose(misscaled, found, scaling),
        jnp.where(loose & ~misscaled, jnp.minimum(radius * GROWTH, largest), radius),
        jnp.minimum(_ceiling(fit, search, theta, entropies), search.ceiling),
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


def _true_loss(fit: Fit, problem: Problem, theta: Array, logits: Array) -> Array:
    """Return the objective with no row shrunk."""
    limit = jnp.finfo(theta.dtype).max / 4
    logits = jnp.clip(logits / jnp.maximum(problem.ones, 1 / limit)[None], -limit, limit)
    return problem.replace(weights=fit.weights).value(cross_entropies(logits, fit.y), theta)


def _ceiling(fit: Fit, search: _Search, theta: Array, entropies: Array) -> Array:
    """Bound the optimum by what a nudge would give, if it made each row's far values cancel.

    Rounding can keep a later stage from holding such a tie, and hide from it that it ends too high.
    """
    values = search.scaling.apply(fit.X)
    is_far = jnp.abs(values) > search.radius[:, None]
    near = fit.pose(search.scaling, jnp.where(is_far, 0, values))
    tied = jnp.maximum(cross_entropies(near.per_row(theta), fit.y), entropies)
    hopeless = is_far.any(axis=1) & (fit.weights > 0) & (entropies > HOPELESS)
    return (1 + 1 / FIRST_RADIUS) * near.value(jnp.where(hopeless, jnp.inf, tied), theta)
