"""Estimates from the members that did not see a row."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxens import execution, inputs, prediction, sharding
from jaxens.arrays import add, iota, running_total, set_positions, take, window
from jaxens.ensembles import stacks
from jaxens.ensembles.bagging import BaggingModel, Bags
from jaxens.learner import Task, likeliest
from jaxens.status import Fault, check, raise_for

ONE_DEVICE = Task(n_features=0, n_classes=None)  # Draws need to know only where the rows are.


def inbag_counts(model: Any) -> Array:
    """Return how often each training row is in each member's bag, as (T, n) integers."""
    return _counts(_bags(model), model.n_members, model.signature.n_rows)


def oob_predict_proba(model: Any, X: ArrayLike) -> Array:
    """Return (n, K) probabilities for the training rows, each from the members that left it out.

    A row of weight 0, or one that is in every bag, is NaN.
    """
    if prediction.is_regression(model):
        raise ValueError("a regression model has no probabilities; use oob_predict")
    return _outputs(model, X)


def oob_predict(model: Any, X: ArrayLike) -> Array:
    """Return the out-of-bag label of each training row (-1 if none), or its value (NaN if none)."""
    outputs = _outputs(model, X)
    return outputs[:, 0] if prediction.is_regression(model) else likeliest(outputs)


def oob_error(model: Any, X: ArrayLike, y: ArrayLike) -> Array:
    """Return the weighted out-of-bag error rate, or mean squared error in regression.

    Rows without an out-of-bag estimate do not count.

    Raises:
        ValueError: If no row has one, or `y` is not valid. Under a trace the error is then NaN.
    """
    outputs = _outputs(model, X)
    y = inputs.floats(inputs.per_row("y", y, len(outputs)))
    regression = prediction.is_regression(model)
    error, n_counted, valid = _error(outputs, y, model.bags.weights, regression)
    if not execution.is_traced(error):
        if not valid:
            raise_for(Fault.TARGETS if regression else Fault.LABELS)
        if not n_counted:
            raise ValueError("no row is out of any bag; use replace=True or a lower max_samples")
    return error


def _bags(model: Any) -> Bags:
    if not isinstance(model, BaggingModel) or model.bags is None:
        raise TypeError("only a model that jaxens fitted by bagging has bags")
    if model.bags.key.ndim > 1:
        raise ValueError("this is a stack of models; map over it with jax.vmap")
    return model.bags


@functools.partial(jax.jit, static_argnums=(1, 2))
def _counts(bags: Bags, n_members: int, n_rows: int) -> Array:
    urn = bags.urn(ONE_DEVICE)
    counts = jax.vmap(lambda index: bags.counts(index, urn, ONE_DEVICE)[:n_rows])
    return execution.map_blocks(
        counts, iota(n_members), execution.block_size(n_members, 16 * n_rows)
    )


def _outputs(model: Any, X: Any) -> Array:
    bags, n_rows = _bags(model), model.signature.n_rows
    X = prediction.read_rows(model, X)
    if X.shape[:-1] != (n_rows,):
        raise ValueError(
            f"out-of-bag estimates need the {n_rows} training rows in order, but X is {X.shape}"
        )
    model = model.for_prediction()
    plain = not execution.is_staging((model, bags, X))
    if plain:
        check(model)
    if (mesh := sharding.mesh_for_rows(X)) is not None:
        shared = (model, bags.replace(weights=None))
        return sharding.map_rows(_own_outputs, mesh, shared, X, bags.weights[:n_rows])
    X = execution.pad_rows(X, len(bags.weights))
    if not plain:
        return _mean(model.status, [_tally(model, bags, X, iota(model.n_members))])[:n_rows]
    share = -(-model.n_members // execution.thread_count())
    parts = [np.arange(t, t + share, dtype=np.int32) for t in range(0, model.n_members, share)]
    with execution.plain_call(), execution.guard_threads(model):
        model, bags, X = sharding.local((model, bags, X))
        tallies = list(execution.map_threads(functools.partial(_tally, model, bags, X), parts))
        return jax.device_put(np.asarray(_mean(model.status, tallies))[:n_rows])


def _own_outputs(layout: sharding.RowLayout, shared: Any, X: Array, weights: Array) -> Array:
    """Estimate one device's rows. Devices that have the same ones share the members."""
    model, bags = shared
    indices = sharding.own_share(model.n_members, layout.spare)
    task = ONE_DEVICE.replace(row_axis=layout.axes)
    tally = _tally(model, bags.replace(weights=weights), X, indices, task)
    return _mean(model.status, [lax.psum(tally, layout.spare)])


@jax.jit
def _tally(
    model: BaggingModel, bags: Bags, X: Array, indices: Array, task: Task = ONE_DEVICE
) -> tuple[Array, Array]:
    """Sum the ballots of some members, and count them, on the rows that each left out."""
    urn = bags.urn(task)

    n_rows, hard = len(X), model.vote == "hard"
    tile = -(-n_rows // 5)  # Two tiles hold the 37% of rows that a bootstrap leaves out.

    def add_member(tally: tuple[Array, Array], index: Array) -> tuple[Any, None]:
        left_out = urn.live & (bags.counts(index, urn, task) == 0) & (index < model.n_members)
        counted = running_total(left_out)
        listed = jnp.pad(set_positions(left_out, counted), (0, tile))
        member = model.member(index)

        def add_tile(turn: Array, sums: Array) -> Array:
            rows = window(listed, turn * tile, tile)
            wanted = turn * tile + iota(tile) < counted[-1]
            return add(
                sums,
                rows,
                jnp.where(wanted[:, None], stacks.ballots(member, take(X, rows), hard), 0),
            )

        sums = lax.fori_loop(jnp.int32(0), (counted[-1] + tile - 1) // tile, add_tile, tally[0])
        return (sums, tally[1] + left_out), None

    zeros = jnp.zeros_like(jax.eval_shape(model.outputs, X))
    return lax.scan(add_member, (zeros, jnp.zeros(n_rows, jnp.int32)), indices)[0]


@jax.jit
def _mean(status: Array, tallies: list[tuple[Array, Array]]) -> Array:
    ballots, n_voters = jax.tree.map(lambda *parts: sum(parts), *tallies)
    return jnp.where(
        ((n_voters > 0) & (status == 0))[:, None], ballots / n_voters[:, None], jnp.nan
    )


@functools.partial(jax.jit, static_argnums=3)
def _error(
    outputs: Array, y: Array, weights: Array, regression: bool
) -> tuple[Array, Array, Array]:
    counted = ~jnp.isnan(outputs[:, 0])
    weights = jnp.where(counted, weights[: len(y)] / weights.max(), 0)
    loss = jnp.square(outputs[:, 0] - y) if regression else likeliest(outputs) != y
    valid = (inputs.usable_targets(y, None if regression else outputs.shape[1]) | ~counted).all()
    error = jnp.where(counted, weights * loss, 0).sum() / weights.sum()
    return jnp.where(valid, error, jnp.nan), counted.sum(), valid
