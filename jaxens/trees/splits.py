"""Choosing each node's split from histograms.

Histograms are kept by cell: the rows of one class in one node (in regression, all of a node's
rows). A deep node holds few classes, so the search costs little however many there are in all.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxens import hashing
from jaxens.arrays import add, iota, running_total, settle, take
from jaxens.exact import FULL_SCALE, unit_interval
from jaxens.trees.columns import SPENT, Buckets, pack_range
from jaxens.trees.rules import Rules

PAST_ALL_VALUES = 0xFFFE  # the cut that parts missing values from the rest


class Sums(NamedTuple):
    """Integer sums over rows. A histogram holds them as (buckets, drawn, cells) arrays."""

    weight: Array
    moment: Any = None  # weight times scaled target, in regression
    rows: Any = None  # distinct rows, when min_leaf needs them

    @property
    def size(self) -> Array:
        """What min_leaf is compared with. Weights are whole, so they serve for a minimum of 1."""
        return self.weight if self.rows is None else self.rows


class TargetScale(NamedTuple):
    """What maps a regression node's targets onto the full range of an integer sum."""

    low: Array
    high: Array
    weight: Array

    @property
    def half_width(self) -> Array:
        """Half of the targets' range, which cannot overflow, or 1 if it is a point."""
        half = self.high / 2 - self.low / 2
        return jnp.where(half > 0, half, 1)


def row_sums(weight: Array, target: Any, scale: Any, rules: Rules) -> Sums:
    """Return what each row adds to a histogram."""
    moment = None
    if rules.regression:
        share = weight.astype(jnp.float32) / jnp.maximum(scale.weight, 1).astype(jnp.float32)
        moment = jnp.round(unit_interval(target, scale.low, scale.high) * share * FULL_SCALE)
        moment = moment.astype(jnp.int32)
    return Sums(weight, moment, (weight > 0).astype(jnp.int32) if rules.min_leaf > 1 else None)


class Split(NamedTuple):
    """The best split of each node. A node that has none sends all of its rows left."""

    found: Array
    column: Array
    cut: Array  # codes up to this go left
    resume: Array  # no code lies above the cut and below this
    missing_right: Array
    gain: Array  # the fall in impurity, as a share of FULL_SCALE
    range: Array  # the column's narrowed range
    has_missing: Array


class Search(NamedTuple):
    """All that the histograms of some nodes tell."""

    split: Split
    sides: Sums  # (2, cells): what each cell sends left and right
    weights: Array  # (2, nodes): the weight that each node sends left and right
    narrowed: Array  # (drawn, nodes): the ranges of the drawn columns


class _Choice(NamedTuple):
    gain: Array  # -1 if no split is allowed
    slot: Array
    bucket: Array
    missing_left: Array


def search(
    histogram: Sums, node_of: Array, buckets: Buckets, seed: Array, mixed: Array, rules: Rules
) -> Search:
    """Find the best split of each node.

    Args:
        histogram: (buckets, drawn, cells) sums.
        node_of: (cells,) the node of each cell.
        buckets: (drawn, nodes) what the buckets stand for.
        seed: (nodes,) the source of random thresholds and of tie-breaks.
        mixed: (nodes,) whether the node has anything to separate.
        rules: The tree's settings.
    """
    below = jax.tree.map(running_total, histogram)
    size = _by_bucket(_by_node(_by_cell(below.size), node_of, len(seed)), rules)
    missing = size[-1] - size[-2]
    first, last = _useful_buckets(size, rules)
    allowed = _candidates(size, first, last, buckets, seed, rules)
    allowed &= (mixed[None] & (buckets.range != SPENT))[None]

    def choose(missing_left: bool) -> _Choice:
        left = jax.tree.map(_with_missing, below) if missing_left else below
        left_size = _with_missing(size) if missing_left else size
        fits = jnp.minimum(left_size, size[-1:] - left_size) >= rules.min_leaf
        gain = jnp.where(allowed & fits, _gains(left, node_of, len(seed), rules), -1)
        return _Choice(*_best(gain, buckets, seed), jnp.full(seed.shape, missing_left))

    def try_missing_left(right: _Choice) -> _Choice:
        left = choose(True)
        return jax.tree.map(lambda a, b: jnp.where(left.gain > right.gain, a, b), left, right)

    choice = lax.cond(missing.any(), try_missing_left, lambda same: same, choose(False))
    narrowed = pack_range(buckets.first_code(first), buckets.last_code(last), missing > 0)
    # Giving up on a column that neither split nor narrowed is what ends a node's redraws.
    hopeless = (size[-2] == 0) | ((choice.gain < 0)[None] & (narrowed == buckets.range))
    narrowed = jnp.where(hopeless | (first > last), SPENT, narrowed)
    sides = _sides(below, node_of, choice)
    weights = add(jnp.zeros((len(seed), 2), jnp.int32), node_of, sides.weight.T).T
    return Search(_describe(choice, size, weights, buckets, narrowed), sides, weights, narrowed)


def _by_cell(sums: Array) -> Array:
    """Lay (buckets, drawn, cells) out with a row for each cell, as whole rows scatter fastest."""
    return settle(sums.reshape(-1, sums.shape[-1]).T)


def _by_node(rows: Array, node_of: Array, n_nodes: int) -> Array:
    return add(jnp.zeros((n_nodes, rows.shape[1]), rows.dtype), node_of, rows)


def _by_bucket(rows: Array, rules: Rules) -> Array:
    return settle(rows.T).reshape(rules.n_buckets, -1, len(rows))


def _with_missing(below: Array) -> Array:
    return jnp.minimum(below[-2:-1], below) + (below[-1:] - below[-2:-1])


def _useful_buckets(size: Array, rules: Rules) -> tuple[Array, Array]:
    """Return the first and last bucket outside which no threshold leaves min_leaf on each side."""
    needed = jnp.maximum(rules.min_leaf - (size[-1:] - size[-2:-1]), 1)
    first = jnp.sum(size[:-2] < needed, axis=0, dtype=jnp.int32)
    last = jnp.sum(size[-2:-1] - size[:-2] >= needed, axis=0, dtype=jnp.int32)
    return first, last


def _candidates(
    size: Array, first: Array, last: Array, buckets: Buckets, seed: Array, rules: Rules
) -> Array:
    """Flag the buckets after which a threshold is tried."""
    bucket = iota(rules.n_buckets)[:, None, None]
    if not rules.random_thresholds:
        return jnp.broadcast_to(bucket < rules.n_buckets - 1, size.shape)
    n_choices = jnp.maximum(last - first, 0) + (size[-1] > size[-2])
    word = hashing.draw(hashing.scramble(seed)[None], buckets.column)
    return bucket == (first + hashing.below(word, n_choices))[None]


def _gains(left: Sums, node_of: Array, n_nodes: int, rules: Rules) -> Array:
    """Return each threshold's fall in impurity, as (buckets, drawn, nodes) integers."""
    weight = _by_cell(left.weight)
    mass = _by_cell(left.moment) if rules.regression else weight
    weight = settle(take(_by_node(weight, node_of, n_nodes), node_of))
    # Subtracting in integers keeps a light side exact beside a heavy one.
    mass_left, mass_right, weight_left, weight_right = (
        side.astype(jnp.float32) for sums in (mass, weight) for side in (sums, sums[:, -1:] - sums)
    )
    inverse = 1 / jnp.maximum(weight[:, -1:], 1).astype(jnp.float32)
    if rules.criterion == "entropy":
        whole = mass[:, -1:].astype(jnp.float32) * inverse
        gain = _surprise(mass_left, whole * weight_left) + _surprise(
            mass_right, whole * weight_right
        )
        gain *= inverse
    else:
        # Gini impurity is the squared error of class indicators, so one formula serves both.
        unit = 1 / FULL_SCALE if rules.regression else inverse
        contrast = (mass_left * weight_right - mass_right * weight_left) * unit
        gain = contrast * contrast / jnp.maximum(weight_left * weight_right, 1)
    gain = jnp.maximum(gain * FULL_SCALE, 0).astype(jnp.int32)
    return _by_bucket(_by_node(gain, node_of, n_nodes), rules)


def _surprise(mass: Array, expected: Array) -> Array:
    return mass * jnp.log(jnp.where(mass > 0, mass / expected, 1))


def _best(gain: Array, buckets: Buckets, seed: Array) -> tuple[Array, Array, Array]:
    """Return each node's best gain, drawn slot and bucket. Ties between columns fall at random."""
    gain = settle(gain)
    column_best = gain.max(axis=0)
    best = column_best.max(axis=0)
    lots = hashing.draw(seed[None] + 1, buckets.column) | 1
    slot = jnp.argmax(jnp.where(column_best == best[None], lots, 0), axis=0).astype(jnp.int32)
    is_best = (gain == best[None, None]) & (iota(gain.shape[1])[:, None] == slot[None])[None]
    bucket = jnp.where(is_best, iota(len(gain))[:, None, None], len(gain) - 1).min(axis=(0, 1))
    return best, slot, bucket


def _sides(below: Sums, node_of: Array, choice: _Choice) -> Sums:
    gain, slot, bucket, missing_left = jax.tree.map(lambda a: take(a, node_of), choice)

    def both(sums: Array) -> Array:
        left, present = (take(sums, b, slot, iota(len(slot))) for b in (bucket, len(sums) - 2))
        whole = sums[-1, 0]
        left = jnp.where(gain < 0, whole, left + jnp.where(missing_left, whole - present, 0))
        return jnp.stack([left, whole - left])

    return jax.tree.map(both, below._replace(moment=None))


def _describe(
    choice: _Choice, size: Array, weights: Array, buckets: Buckets, narrowed: Array
) -> Split:
    """Turn chosen buckets into codes."""
    node = iota(len(choice.slot))
    chosen, narrowed = jax.tree.map(lambda a: take(a, choice.slot, node), (buckets, narrowed))
    size = take(size, iota(len(size))[:, None], choice.slot[None], node[None])
    next_filled = jnp.sum(size <= take(size, choice.bucket, node)[None], axis=0, dtype=jnp.int32)
    found, has_missing = choice.gain >= 0, size[-1] > size[-2]
    parts_values = found & (next_filled < len(size) - 1)
    heavier_right = weights[1] > weights[0]
    return Split(
        found=found,
        column=chosen.column,
        cut=jnp.where(parts_values, chosen.last_code(choice.bucket), PAST_ALL_VALUES),
        resume=jnp.where(parts_values, chosen.first_code(next_filled), PAST_ALL_VALUES + 1),
        missing_right=found & jnp.where(has_missing, ~choice.missing_left, heavier_right),
        gain=jnp.maximum(choice.gain, 0),
        range=narrowed,
        has_missing=has_missing,
    )
