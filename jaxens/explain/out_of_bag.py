"""Estimates from the members that did not see a row."""

import functools
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxens.core import inputs, precision
from jaxens.core.arrays import add, iota, is_traced, running_total, set_positions, take, window
from jaxens.core.exact import RunningMean, as_centre
from jaxens.core.precision import standard_promotion
from jaxens.core.protocol import Task, likeliest
from jaxens.core.status import Fault, blank_unless, check, raise_for
from jaxens.ensembles import fingerprints, stacks
from jaxens.ensembles.bagging import BaggingModel, Bags
from jaxens.run import blocks, prediction, sharding, threads, tracing

ONE_DEVICE = Task(n_features=0, n_classes=None)  # Draws need to know only where the rows are.
N_TILES = 5  # Two of them hold the 37% of rows that a bootstrap leaves out.
MOST_SKEW = 0.2  # By so much the share of the weight that is judged may trail that of the rows.
OTHER_ROWS = (
    "{name} is not what the model was fitted on; out-of-bag estimates need the training rows, "
    "unchanged and in their order, and other rows need `predict`"
)


class Estimates(NamedTuple):
    """What the members say of the rows that they left out.

    Attributes:
        outputs: (n, K) means, or NaN.
        judged: (n,) whether any member left the row out.
    """

    outputs: Array
    judged: Array


class _Votes(NamedTuple):
    """Summed probabilities. They have no offset, and plain sums keep a tie exact."""

    sums: Array  # (n, K)
    size: Array  # (n, 1)


class Coverage(NamedTuple):
    """How well the rows that are judged stand for all of them."""

    rows: Array  # their share of the live rows
    weight: Array  # their share of the weight
    unjudged_classes: Array  # (K,) flags

    @property
    def is_fair(self) -> Array:
        """Whether a score over those rows can be trusted."""
        return ~self.unjudged_classes.any() & (self.weight >= self.rows - MOST_SKEW)

    def complaint(self, classes: Any = None) -> str | None:
        """Say why the score is NaN, if it is, with the classes under their own labels."""
        if not self.rows:
            raise ValueError(
                "no row is out of any bag; draw with replacement, fit more members, or lower "
                "max_samples"
            )
        if self.is_fair:
            return None
        left_out = f"rows with {1 - self.weight:.0%} of the weight are"
        for k in np.flatnonzero(self.unjudged_classes)[:1]:
            left_out = f"all rows of class {k if classes is None else classes[k]} are"
        return (
            f"the out-of-bag score is NaN, because {left_out} in every bag, as heavy rows tend to "
            "be; fit more members, lower max_samples, or score held-out rows"
        )


def inbag_counts(model: Any) -> Array:
    """Return how often each training row is in each member's bag, as (T, n) integers."""
    return _counts(_bags(model), model.n_members, model.signature.n_rows)


def oob_predict_proba(model: Any, X: ArrayLike) -> Array:
    """Return (n, K) probabilities for the training rows, each from the members that left it out.

    A row of weight 0, or one that is in every bag, is NaN.

    Raises:
        ValueError: If X is not the training table. Under a trace every row is then NaN.
    """
    if prediction.is_regression(model):
        raise ValueError("a regression model has no probabilities; use oob_predict")
    return estimate(model, X).outputs


def oob_predict(model: Any, X: ArrayLike) -> Array:
    """Return the out-of-bag label of each training row (-1 if none), or its value (NaN if none)."""
    outputs = estimate(model, X).outputs
    with jax.debug_nans(False):
        return outputs[:, 0] if prediction.is_regression(model) else likeliest(outputs)


def oob_error(model: Any, X: ArrayLike, y: ArrayLike) -> Array:
    """Return the weighted out-of-bag error rate, or mean squared error in regression.

    Rows that are in every bag do not count. If that leaves out a whole class, or a fifth more of
    the weight than of the rows, the error is NaN, and a plain call warns of the cause.

    Raises:
        ValueError: If every row is in every bag, or X and y are not the training rows. Under a
            trace the error is then NaN.
    """
    found, regression = estimate(model, X), prediction.is_regression(model)
    y = precision.floats(inputs.per_row("y", y, len(found.judged)))
    error, covered, valid, same = _error(found, y, model.bags, regression)
    if not is_traced(error):
        if not valid:
            raise_for(Fault.TARGETS if regression else Fault.LABELS)
        if not same:
            raise ValueError(OTHER_ROWS.format(name="y"))
        if complaint := jax.device_get(covered).complaint():
            warnings.warn(complaint, RuntimeWarning, stacklevel=2)
    return error


def _bags(model: Any) -> Bags:
    if not isinstance(model, BaggingModel) or model.bags is None:
        raise TypeError("only a model that jaxens fitted by bagging has bags")
    return prediction.one_model(model).bags


@functools.partial(jax.jit, static_argnums=(1, 2))
def _counts(bags: Bags, n_members: int, n_rows: int) -> Array:
    urn = bags.urn(ONE_DEVICE)
    counts = jax.vmap(lambda index: bags.counts(index, urn, ONE_DEVICE)[:n_rows])
    return blocks.map_blocks(counts, iota(n_members), blocks.block_size(n_members, 16 * n_rows))


def estimate(model: Any, X: Any) -> Estimates:
    """Return the out-of-bag outputs for the training rows."""
    bags, n_rows = _bags(model), model.signature.n_rows
    X = prediction.read_rows(model, X)
    if X.shape[:-1] != (n_rows,):
        raise ValueError(
            f"out-of-bag estimates need the {n_rows} training rows in order, but X is {X.shape}"
        )
    X = X.astype(np.float64 if model.signature.float64 else np.float32, copy=False)
    model = model.for_prediction()
    plain = not tracing.is_staging((model, bags, X))
    if plain:
        check(model)
    with jax.debug_nans(False):  # NaN is the answer for a row that is in every bag.
        table: Any = _table(model, bags, X, plain)
        if plain and not sharding.is_split(table):
            table = np.asarray(table)
        outputs, n_voters = table[:n_rows, :-1], table[:n_rows, -1]
        if plain and (n_voters < 0).any():
            raise ValueError(OTHER_ROWS.format(name="X"))
        found = Estimates(outputs, n_voters > 0)
        return jax.device_put(found) if isinstance(table, np.ndarray) else found


def _table(model: BaggingModel, bags: Bags, X: Any, plain: bool) -> Array:
    """Return what `_finish` gives, from a mesh, the caller's trace or all cores."""
    if (mesh := sharding.mesh_for_rows(X)) is not None:
        shared = (model, bags.replace(weights=None))
        return sharding.map_rows(_own_table, mesh, shared, X, bags.weights[: len(X)])
    X = blocks.pad_rows(X, len(bags.weights))
    if not plain:
        return _finish(model.status, bags, X, _tally(model, bags, X, iota(model.n_members)))
    share = -(-model.n_members // threads.thread_count())
    parts = [np.arange(t, t + share, dtype=np.int32) for t in range(0, model.n_members, share)]
    with tracing.plain_call(), threads.guard_threads(model):
        model, bags, X = sharding.local((model, bags, X))
        tallies = list(threads.map_threads(functools.partial(_tally, model, bags, X), parts))
        return _finish(model.status, bags, X, *tallies)


def _own_table(layout: sharding.RowLayout, shared: Any, X: Array, weights: Array) -> Array:
    """Estimate one device's rows. Devices that have the same ones share the members."""
    model, bags = shared[0], shared[1].replace(weights=weights)
    indices = sharding.own_share(model.n_members, layout.spare)
    task = ONE_DEVICE.replace(row_axis=layout.axes)
    tallies = sharding.gather(_tally(model, bags, X, indices, task), layout.spare)
    return _finish(model.status, bags, X, tallies, task=task)


@jax.jit
def _tally(
    model: BaggingModel, bags: Bags, X: Array, indices: Array, task: Task = ONE_DEVICE
) -> RunningMean | _Votes:
    """Combine the ballots of some members on the rows that each left out, as (1, n, K)."""
    urn, zeros = bags.urn(task), jnp.zeros_like(jax.eval_shape(model.outputs, X))

    def left_out(index: Array) -> Array:
        return urn.live & (bags.counts(index, urn, task) == 0) & (index < model.n_members)

    def add_values(mean: RunningMean, index: Array) -> tuple[RunningMean, None]:
        wanted = left_out(index)
        values = _add_ballots(model.vote == "hard", zeros, model.member(index), X, wanted)
        return mean.add(values[None], wanted[None, :, None]), None

    def add_votes(votes: _Votes, index: Array) -> tuple[_Votes, None]:
        wanted = left_out(index)
        sums = _add_ballots(model.vote == "hard", votes.sums, model.member(index), X, wanted)
        return _Votes(sums, votes.size + wanted[:, None].astype(zeros.dtype)), None

    tally: RunningMean | _Votes
    if zeros.shape[1] == 1:
        tally = lax.scan(add_values, RunningMean.empty(zeros), indices)[0]
    else:
        tally = lax.scan(add_votes, _Votes(zeros, zeros[:, :1]), indices)[0]
    return jax.tree.map(lambda array: array[None], tally)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _add_ballots(hard: bool, sums: Array, member: Any, X: Array, wanted: Array) -> Array:
    """Add a member's ballots to the sums of the wanted rows, and apply it to no others."""
    tile, counted = -(-len(X) // N_TILES), running_total(wanted)
    listed = jnp.pad(set_positions(wanted, counted), (0, tile))

    def add_tile(turn: Array, sums: Array) -> Array:
        rows = window(listed, turn * tile, tile)
        in_use = turn * tile + iota(tile) < counted[-1]
        votes = stacks.ballots(member, take(X, rows), hard)
        return add(sums, rows, jnp.where(in_use[:, None], votes, 0))

    return lax.fori_loop(jnp.int32(0), (counted[-1] + tile - 1) // tile, add_tile, sums)


@_add_ballots.defjvp
def _differentiate_all_rows(hard: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """`grad` cannot reverse a loop of unknown length."""

    def all_rows(sums: Array, member: Any, X: Array, wanted: Array) -> Array:
        votes = stacks.ballots(member, jnp.where(wanted[:, None], X, 0), hard)
        return sums + jnp.where(wanted[:, None], votes, 0)

    return jax.jvp(all_rows, primals, tangents)


@jax.jit
def _finish(
    status: Array, bags: Bags, X: Array, *tallies: RunningMean | _Votes, task: Task = ONE_DEVICE
) -> Array:
    """Return (n, K + 1): the outputs, then the count of voters, which is -1 for a wrong X."""
    parts = jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *tallies)
    n_voters = parts.size.sum(axis=0)
    if isinstance(parts, _Votes):
        outputs = parts.sums.sum(axis=0) / jnp.maximum(n_voters, 1)
    else:
        shares = parts.size / jnp.maximum(n_voters, 1)[None]
        centre = as_centre((shares * parts.centre).sum(axis=0))
        rests = parts.centre / 2 - centre[None] / 2 + parts.rest
        outputs = centre + 2 * (shares * rests).sum(axis=0)
    same = _matches(bags, fingerprints.X, X, task)
    outputs = blank_unless((status == 0) & same, jnp.where(n_voters > 0, outputs, jnp.nan))
    return jnp.concatenate([outputs, jnp.where(same, n_voters, -1)], axis=1)


def _matches(bags: Bags, part: int, table: Array, task: Task) -> Array:
    """Tell whether X or y is the one that the bags were drawn from."""
    if bags.fingerprint is None:
        return jnp.bool(True)
    live = bags.weights[: len(table)] > 0
    return fingerprints.combine(fingerprints.hash_rows(table), live, task) == bags.fingerprint[part]


@functools.partial(jax.jit, static_argnums=3)
@standard_promotion()
def coverage(judged: Array, y: Array, weights: Array, n_classes: int | None) -> Coverage:
    """Compare the rows that are judged with all the rows of positive weight."""
    weights = lax.stop_gradient(weights[: len(y)] / weights.max())
    live, is_class = weights > 0, y[None] == iota(n_classes or 0)[:, None]
    return Coverage(
        rows=judged.sum() / live.sum(),
        weight=weights.sum(where=judged) / weights.sum(),
        unjudged_classes=(is_class & live[None]).any(axis=1)
        & ~(is_class & judged[None]).any(axis=1),
    )


@functools.partial(jax.jit, static_argnums=3)
@standard_promotion()
def _error(
    found: Estimates, y: Array, bags: Bags, regression: bool
) -> tuple[Array, Coverage, Array, Array]:
    """Return the error, its coverage, and whether y is valid and is the fit's."""
    outputs, judged = found
    n_classes = None if regression else outputs.shape[1]
    if regression:
        loss = jnp.square(jnp.where(judged, outputs[:, 0] - y, 0))
    else:
        labels = likeliest(outputs)
        loss = jnp.where(judged & (labels < 0), jnp.nan, labels != y).astype(outputs.dtype)
    weights = jnp.where(judged, bags.weights[: len(y)] / lax.stop_gradient(bags.weights).max(), 0)
    error = (weights / weights.sum() * loss).sum()
    covered = coverage(judged, y, bags.weights, n_classes)
    valid = (inputs.usable_targets(y, n_classes) | ~judged).all()
    same = _matches(bags, fingerprints.Y, fingerprints.as_column(y), ONE_DEVICE)
    return blank_unless(valid & same & covered.is_fair, error), covered, valid, same
