"""Drawing each member's rows and columns.

Draws are made over the ranks of the rows of positive weight, so a row of weight 0 changes nothing.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxens.core import hashing
from jaxens.core.arrays import (
    add,
    barrier,
    count_below,
    iota,
    running_total,
    search_tree,
    take,
    total,
)
from jaxens.core.exact import integer_weights
from jaxens.core.precision import standard_promotion
from jaxens.core.protocol import Task
from jaxens.run import blocks, tuning


class Urn(NamedTuple):
    """This device's share of the tickets that are drawn from, the same for every member."""

    live: Array  # (n,) whether a row has positive weight
    rank: Array  # (n,) how many of this device's live rows come before each
    ends: Array  # a search tree of where each row's tickets end
    n_own_tickets: Array
    first_rank: Array  # how many live rows earlier devices hold
    first_ticket: Array
    n_live: Array
    n_tickets: Array
    n_draws: Array


def draw_count(max_samples: int | float, n_live: Array) -> Array:
    """Turn `max_samples` into a number of draws."""
    if isinstance(max_samples, int):
        return jnp.int32(max_samples)
    if max_samples == 1:
        return n_live
    fixed_point = min(math.ceil(max_samples * 2**32), 2**32 - 1)
    return jnp.maximum(hashing.below(jnp.uint32(fixed_point), n_live), 1)


@standard_promotion()
def fill_urn(weights: Array, max_samples: int | float, task: Task) -> Urn:
    """Give each row tickets in proportion to its weight."""
    live, tickets = weights > 0, integer_weights(lax.stop_gradient(weights), task)
    counted, ends = running_total(live), running_total(tickets)
    n_live = task.total(counted[-1])
    return Urn(
        live=live,
        rank=counted - live,
        ends=search_tree(ends),
        n_own_tickets=ends[-1],
        first_rank=task.total_before(counted[-1]),
        first_ticket=task.total_before(ends[-1]),
        n_live=n_live,
        n_tickets=task.total(ends[-1]),
        n_draws=draw_count(max_samples, n_live),
    )


def bootstrap_counts(key: Array, urn: Urn) -> Array:
    """Draw with replacement, and count how often each row came up."""
    return blocks.one_at_a_time(_bootstrap)(hashing.seeds(key, 2), urn)


def _bootstrap(seeds: Array, urn: Urn) -> Array:
    n_rows = len(urn.live)
    tile = min(n_rows, tuning.sizes().draws)
    one_each = urn.n_tickets == urn.n_live

    def draw_tile(index: Array, counts: Array) -> Array:
        turn = index * tile + iota(tile)
        ticket = _ticket(seeds, turn, urn.n_tickets) - urn.first_ticket
        ticket = jnp.where(
            (turn < urn.n_draws) & (ticket >= 0) & (ticket < urn.n_own_tickets), ticket, -1
        )
        # With one ticket a row, a ticket is a rank, and no search is needed.
        rank = lax.cond(
            one_each,
            lambda: ticket,
            lambda: jnp.where(ticket < 0, -1, take(urn.rank, count_below(urn.ends, ticket + 1))),
        )
        return add(counts, barrier(rank + 1), 1)

    n_tiles = (urn.n_draws + (tile - 1)) // tile
    counts = lax.fori_loop(jnp.int32(0), n_tiles, draw_tile, jnp.zeros(n_rows + 1, jnp.int32))
    return jnp.where(urn.live, take(counts[1:], urn.rank), 0)


def _ticket(seeds: Array, turn: Array, n_tickets: Array) -> Array:
    """Draw uniformly below a bound, as the top word of its product with 64 random bits."""
    bound = n_tickets.astype(jnp.uint32)
    first, second = (hashing.draw(seed, turn) for seed in seeds)
    # Each word alone never repeats over turns, as true random words would; their sum does.
    high = first + second
    middle = high * bound
    carry = middle + hashing.below(second, bound).astype(jnp.uint32) < middle
    return hashing.below(high, bound) + carry.astype(jnp.int32)


def subsample(key: Array, urn: Urn, odds: Array | None, task: Task) -> Array:
    """Flag live rows that are drawn without replacement, uniformly or with some odds."""
    lots = hashing.draw(hashing.seeds(key, 1)[0], urn.first_rank + urn.rank)
    if odds is None:
        return urn.live & (lots <= _nth_lowest(lots, urn.live, urn.n_draws, task))
    # In a race of exponential times, the next to arrive is drawn with odds equal to its rate.
    odds = lax.stop_gradient(odds)
    rates = (odds / task.largest(odds.max())).astype(jnp.float32)
    times = lax.bitcast_convert_type(-jnp.log1p(-hashing.uniform(lots)) / rates, jnp.uint32)
    last = _nth_lowest(times, urn.live, urn.n_draws, task)
    earlier, tied = urn.live & (times < last), urn.live & (times == last)
    n_left = urn.n_draws - task.total(total(earlier))
    return earlier | (tied & (lots <= _nth_lowest(lots, tied, n_left, task)))


def _nth_lowest(words: Array, eligible: Array, n: Array, task: Task) -> Array:
    def try_bit(bit: Array, limit: Array) -> Array:
        raised = limit | jnp.uint32(2**31) >> bit
        return jnp.where(task.total(total(eligible & (words < raised))) < n, raised, limit)

    return lax.fori_loop(jnp.uint32(0), jnp.uint32(32), try_bit, jnp.uint32(0))


def draw_columns(key: Array, n_features: int, n_drawn: int) -> Array:
    """Draw distinct columns, in increasing order."""
    lots = hashing.uniform(hashing.draw(hashing.seeds(key, 1)[0], iota(n_features)))
    return jnp.sort(lax.top_k(lots, n_drawn)[1])
