"""Choosing each node's split from the histograms of its cells."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxens.core import hashing
from jaxens.core.arrays import add, barrier, iota, running_total, take, total
from jaxens.trees.columns import SPENT, Buckets, pack_range
from jaxens.trees.floats import FULL_SCALE, unit_interval
from jaxens.trees.grouping import Grouping
from jaxens.trees.rules import Rules

PAST_ALL_VALUES = 0xFFFE  # the cut that parts missing values from the rest


class Sums(NamedTuple):
    """Integer sums over rows. A histogram holds them as (buckets, drawn, cells) arrays."""

    weight: Array
    moment: Any = None  # weight times scaled target, in regression
    rows: Any = None  # distinct rows, when they are counted

    @property
    def size(self) -> Array:
        """What min_leaf and min_split are compared with."""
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
    return Sums(weight, moment, (weight > 0).astype(jnp.int32) if rules.counts_rows else None)


class Split(NamedTuple):
    """The best split of each node. A node that has none sends all of its rows left."""

    found: Array
    slot: Array  # which of the drawn columns
    bucket: Array  # buckets up to this go left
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
    histogram: Sums,
    cells: Grouping,
    buckets: Buckets,
    seed: Array,
    mixed: Array,
    tree_weight: Array,
    rules: Rules,
) -> Search:
    """Find the best split of each node.

    Args:
        histogram: (buckets, drawn, cells) sums.
        cells: How the cells make up nodes.
        buckets: (drawn, nodes) what the buckets stand for.
        seed: (nodes,) the source of random thresholds and of tie-breaks.
        mixed: (nodes,) whether the node has anything to separate.
        tree_weight: (nodes,) the weight of the node's root.
        rules: The tree's settings.
    """
    below = jax.tree.map(running_total, histogram)

    def of_nodes(sums: Array) -> Array:
        return cells.restore(cells.by_node(cells.arrange(sums)), rules.n_buckets)

    size = of_nodes(below.size)
    missing = size[-1] - size[-2]
    first, last = _useful_buckets(size, rules)
    allowed = _candidates(size, first, last, buckets, seed, rules)
    allowed = (
        allowed
        & ((mixed & (size[-1, 0] >= rules.min_split))[None] & (buckets.range != SPENT))[None]
    )

    def choose(missing_left: bool) -> _Choice:
        left = jax.tree.map(_with_missing, below) if missing_left else below
        fits = _lesser_side(_with_missing(size) if missing_left else size) >= rules.min_leaf
        if rules.min_leaf_share:
            least = rules.min_leaf_share * (1 - 1e-6) * tree_weight.astype(jnp.float32)
            fits &= _lesser_side(of_nodes(left.weight)) >= least[None, None]
        best = _best(_gains(left, cells, rules), allowed & fits, buckets, seed)
        return _Choice(*best, jnp.full(seed.shape, missing_left))

    def try_missing_left(right: _Choice) -> _Choice:
        left = choose(True)
        return jax.tree.map(lambda a, b: jnp.where(left.gain > right.gain, a, b), left, right)

    choice = lax.cond(missing.any(), try_missing_left, lambda same: same, choose(False))
    narrowed = pack_range(buckets.first_code(first), buckets.last_code(last), missing > 0)
    # Giving up on a column that neither split nor narrowed is what ends a node's redraws.
    hopeless = (size[-2] == 0) | ((choice.gain < 0)[None] & (narrowed == buckets.range))
    narrowed = jnp.where(hopeless | (first > last), SPENT, narrowed)
    sides = _sides(below, cells.node_of, choice)
    weights = add(
        jnp.zeros((2, len(seed)), jnp.int32), (iota(2)[:, None], cells.node_of[None]), sides.weight
    )
    return Search(_describe(choice, size, weights, buckets, narrowed), sides, weights, narrowed)


def _with_missing(below: Array) -> Array:
    return jnp.minimum(below[-2:-1], below) + (below[-1:] - below[-2:-1])


def _lesser_side(left: Array) -> Array:
    return jnp.minimum(left, left[-1:] - left)


def _useful_buckets(size: Array, rules: Rules) -> tuple[Array, Array]:
    """Return the first and last bucket outside which no threshold leaves min_leaf on each side."""
    needed = barrier(jnp.maximum(rules.min_leaf - (size[-1:] - size[-2:-1]), 1))
    spare = barrier(size[-2:-1] - needed)
    both = total((size[:-2] < needed) * 256 + (size[:-2] <= spare), axis=0)
    return both >> 8, both & 255


def _candidates(
    size: Array, first: Array, last: Array, buckets: Buckets, seed: Array, rules: Rules
) -> Array:
    """Flag the buckets after which a threshold is tried."""
    bucket = iota(rules.n_buckets)[:, None, None]
    if not rules.random_thresholds:
        return bucket < rules.n_buckets - 1
    n_choices = jnp.maximum(last - first, 0) + (size[-1] > size[-2])
    word = hashing.draw(hashing.scramble(seed)[None], buckets.column)
    return bucket == (first + hashing.below(word, n_choices))[None]


def _gains(left: Sums, cells: Grouping, rules: Rules) -> Array:
    """Return each threshold's fall in impurity, as (buckets, drawn, nodes) integers."""
    weight = cells.arrange(left.weight)
    mass = cells.arrange(left.moment) if rules.regression else weight
    weight = cells.to_cells(cells.by_node(weight))
    all_mass, all_weight = barrier((cells.whole(mass), cells.whole(weight)))
    inverse = barrier(1 / jnp.maximum(all_weight, 1).astype(jnp.float32))
    # Subtracting in integers keeps a light side exact beside a heavy one.
    mass_left, mass_right, weight_left, weight_right = (
        side.astype(jnp.float32) for side in (mass, all_mass - mass, weight, all_weight - weight)
    )
    if rules.criterion == "entropy":
        share = all_mass.astype(jnp.float32) * inverse
        gain = _surprise(mass_left, share * weight_left) + _surprise(
            mass_right, share * weight_right
        )
        gain *= inverse
    else:
        # Gini impurity is the squared error of class indicators, so one formula serves both.
        unit = 1 / FULL_SCALE if rules.regression else inverse
        contrast = (mass_left * weight_right - mass_right * weight_left) * unit
        gain = contrast * contrast / jnp.maximum(weight_left * weight_right, 1)
    gain = barrier((gain * FULL_SCALE).astype(jnp.int32))
    return cells.restore(cells.by_node(gain), rules.n_buckets)


def _surprise(mass: Array, expected: Array) -> Array:
    return mass * jnp.log(jnp.where(mass > 0, mass / expected, 1))


def _best(gain: Array, allowed: Array, buckets: Buckets, seed: Array) -> tuple[Array, Array, Array]:
    """Return each node's best gain, drawn slot and bucket. Ties between columns fall at random."""
    # A float's bits sort as it does, and with the bucket in the low byte a maximum is an argmax.
    bits = lax.bitcast_convert_type(jnp.maximum(gain, 0).astype(jnp.float32), jnp.int32)
    ranked = jnp.where(allowed, (bits | 255) - iota(len(gain))[:, None, None], -1)
    by_column = barrier(barrier(ranked).max(axis=0))
    best = barrier((by_column >> 8).max(axis=0))
    priority = hashing.draw(seed[None] + 1, buckets.column) | 1
    priority = barrier(jnp.where(by_column >> 8 == best[None], priority, 0))
    slots = jnp.where(priority == priority.max(axis=0)[None], iota(len(priority))[:, None], 0)
    slot = barrier(slots.max(axis=0))
    bucket = 255 - (take(by_column, slot, iota(len(slot))) & 255)
    gain = jnp.where(best < 0, -1, lax.bitcast_convert_type(best << 8, jnp.float32))
    return gain, slot, bucket


def _sides(below: Sums, node_of: Array, choice: _Choice) -> Sums:
    """Return what each cell sends left and right."""
    last = len(below.weight) - 1
    bucket = jnp.where(choice.gain < 0, last, choice.bucket)
    question = take(choice.slot << 9 | bucket << 1 | choice.missing_left, node_of)
    slot, bucket, missing_left = question >> 9, question >> 1 & 255, question & 1

    def both(sums: Array) -> Array:
        left, present = (take(sums, b, slot, iota(len(slot))) for b in (bucket, last - 1))
        left = barrier(left + missing_left * (sums[-1, 0] - present))[None]
        return jnp.where(iota(2)[:, None], sums[-1, :1] - left, left)

    return jax.tree.map(both, below._replace(moment=None))


def _describe(
    choice: _Choice, size: Array, weights: Array, buckets: Buckets, narrowed: Array
) -> Split:
    """Turn chosen buckets into codes."""
    node = iota(len(choice.slot))
    chosen, narrowed = jax.tree.map(lambda a: take(a, choice.slot, node), (buckets, narrowed))
    size = barrier(
        total(jnp.where((iota(size.shape[1])[:, None] == choice.slot[None])[None], size, 0), axis=1)
    )
    next_filled = jnp.sum(size <= take(size, choice.bucket, node)[None], axis=0, dtype=jnp.int32)
    found, has_missing = choice.gain >= 0, size[-1] > size[-2]
    parts_values = found & (next_filled < len(size) - 1)
    heavier_right = weights[1] > weights[0]
    return Split(
        found=found,
        slot=choice.slot,
        bucket=jnp.where(found, choice.bucket, len(size)),
        column=chosen.column,
        cut=jnp.where(parts_values, chosen.last_code(choice.bucket), PAST_ALL_VALUES),
        resume=jnp.where(parts_values, chosen.first_code(next_filled), PAST_ALL_VALUES + 1),
        missing_right=found & jnp.where(has_missing, ~choice.missing_left, heavier_right),
        gain=jnp.maximum(choice.gain, 0),
        range=narrowed,
        has_missing=has_missing,
    )
