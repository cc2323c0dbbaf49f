"""The rows of the open nodes, and the three passes over them: count, route and move.

Rows are stored cell after cell in chunks of LANES, and no chunk spans two cells. Whatever depends
on the cell is then looked up once for a chunk, and only the codes are gathered row by row. Each pass
loops over tiles of chunks with a dynamic trip count, so the work follows the live rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxens.arrays import (
    UNCHECKED,
    add,
    count_below,
    iota,
    overwrite,
    put,
    running_count,
    running_total,
    set_positions,
    settle,
    take,
    window,
)
from jaxens.trees.binning import missing_code
from jaxens.trees.columns import Buckets
from jaxens.trees.rules import Rules
from jaxens.trees.splits import Split, Sums, row_sums

LANES = 8


class Table(NamedTuple):
    """The data of a block of trees. A leading axis of 1 is shared by all of them."""

    codes: Array  # (1 or trees, n, p)
    edges: Array  # (1 or trees, p, codes)
    y: Array  # (trees, n)

    def column_start(self, tree: Array, column: Array) -> Array:
        """Return where a column starts in the flattened codes."""
        return column + tree * self.codes[0].size if len(self.codes) > 1 else column

    def read(self, row: Array, column_start: Array) -> Array:
        """Gather codes."""
        return settle(take(self.codes.ravel(), settle(row * self.codes.shape[-1] + column_start)))


class Chunks(NamedTuple):
    """Rows in chunks. The last chunk takes the writes that are to be discarded."""

    row: Array  # (LANES, chunks)
    weight: Array  # (LANES, chunks)
    cell: Array  # (chunks,) the cell's place on the stack


class Span(NamedTuple):
    """The chunks of the cells at work in one step."""

    first_chunk: Array
    n_chunks: Array
    first_cell: Array
    start: Array  # (cells,) each cell's first chunk
    count: Array  # (cells,) its rows on this device
    tree: Array  # (cells,)
    tile: int


class Tile(NamedTuple):
    """Some consecutive chunks."""

    row: Array  # (LANES, tile)
    weight: Array  # (LANES, tile), 0 in unused lanes
    cell: Array  # (tile,) counted from the step's first


def chunks_for(count: Any) -> Any:
    """Return how many chunks hold this many rows."""
    return (count + (LANES - 1)) // LANES


def _over_tiles(span: Span, visit: Callable[[Array, Any], Any], state: Any) -> Any:
    n_tiles = lax.div(span.n_chunks + (span.tile - 1), jnp.int32(span.tile))
    return lax.fori_loop(jnp.int32(0), n_tiles, lambda i, s: visit(i * span.tile, s), state)


def _load(chunks: Chunks, span: Span, offset: Array) -> Tile:
    start = span.first_chunk + offset
    row, weight = window((chunks.row, chunks.weight), start, span.tile, axis=1)
    cell = jnp.clip(window(chunks.cell, start, span.tile) - span.first_cell, 0, len(span.start) - 1)
    chunk = start + iota(span.tile)
    filled = take(span.start * LANES + span.count, cell) - chunk * LANES
    cell, filled = settle((cell, filled))
    return settle(Tile(row, jnp.where(iota(LANES)[:, None] < filled[None], weight, 0), cell))


def _targets(table: Table, span: Span, tile: Tile) -> Array:
    start = settle(take(span.tree, tile.cell) * table.y.shape[1])
    return settle(take(table.y.ravel(), start[None] + tile.row))


def count(
    chunks: Chunks, span: Span, table: Table, buckets: Buckets, scale: Any, rules: Rules
) -> Sums:
    """Fill each cell's histograms, given its (drawn, cells) buckets and its target scale."""
    n_drawn, n_cells = buckets.column.shape
    buckets = settle(buckets._replace(column=table.column_start(span.tree[None], buckets.column)))

    def visit(offset: Array, histogram: Sums) -> Sums:
        tile = _load(chunks, span, offset)
        slot = settle(iota(n_drawn)[:, None] * n_cells + tile.cell[None])
        own = settle(jax.tree.map(lambda a: take(a.ravel(), slot)[None], buckets))
        code = table.read(tile.row[:, None], own.column).astype(jnp.int32)
        bucket = jnp.where(
            code == missing_code(table.codes), rules.n_buckets - 1, own.bucket_of(code)
        )
        index = settle(bucket * (n_drawn * n_cells) + slot[None])
        target = _targets(table, span, tile) if rules.regression else None
        own_scale = settle(jax.tree.map(lambda a: take(a, tile.cell)[None], scale))
        sums = row_sums(tile.weight, target, own_scale, rules)
        return jax.tree.map(lambda h, s: add(h, index, s[:, None]), histogram, sums)

    shape = (rules.n_buckets, n_drawn, n_cells)
    zeros = jnp.zeros(shape, jnp.int32).ravel()
    empty = Sums(zeros, zeros if rules.regression else None, zeros if rules.min_leaf > 1 else None)
    histogram = rules.task.total(_over_tiles(span, visit, empty))
    return jax.tree.map(lambda h: h.reshape(shape), histogram)


class Routed(NamedTuple):
    """A copy of the step's chunks with each row's side, and what each side of each cell got."""

    chunks: Chunks
    upper: Array  # (chunks,) a bit for each lane that goes to side 1
    n_upper: Array  # (cells,)
    extremes: Any  # in regression, (2, 2, cells): the maxima of -y and y on each side


def route(
    chunks: Chunks,
    span: Span,
    table: Table,
    split: Split,
    flipped: Array,
    scratch: tuple[Chunks, Array],
    rules: Rules,
) -> Routed:
    """Send each row to side 0 or 1 of its cell's split. Side 1 is the right unless `flipped`."""
    column = table.column_start(span.tree, split.column)
    question = settle(split.cut << 2 | split.missing_right << 1 | flipped)

    def visit(offset: Array, routed: Routed) -> Routed:
        tile = _load(chunks, span, offset)
        own_column, own = settle((take(column, tile.cell)[None], take(question, tile.cell)[None]))
        code = table.read(tile.row, own_column).astype(jnp.int32)
        right = jnp.where(code == missing_code(table.codes), own >> 1 & 1, code > own >> 2)
        upper = jnp.where(tile.weight > 0, right ^ (own & 1), 0)
        bits = settle(jnp.sum(upper << iota(LANES)[:, None], axis=0, dtype=jnp.int32))
        extremes = routed.extremes
        if rules.regression:
            y = _targets(table, span, tile)
            on_side = (tile.weight > 0)[None] & (upper[None] == iota(2)[:, None, None])
            found = jnp.where(on_side[None], jnp.stack([-y, y])[:, None], -jnp.inf).max(axis=2)
            extremes = extremes.at[:, :, tile.cell].max(found, **UNCHECKED)
        return Routed(
            chunks=Chunks(
                *overwrite(routed.chunks[:2], offset, tile[:2], axis=1),
                overwrite(routed.chunks.cell, offset, tile.cell),
            ),
            upper=overwrite(routed.upper, offset, bits),
            n_upper=add(routed.n_upper, tile.cell, lax.population_count(bits)),
            extremes=extremes,
        )

    n_cells = len(span.start)
    extremes = jnp.full((2, 2, n_cells), -jnp.inf, table.y.dtype) if rules.regression else None
    return _over_tiles(span, visit, Routed(*scratch, jnp.zeros(n_cells, jnp.int32), extremes))


def move(chunks: Chunks, span: Span, routed: Routed, start: Array, cell: Array) -> Chunks:
    """Write routed rows, in order, to the (2, cells) first chunks of their new cells.

    A start of -1 drops that side's rows, which have reached a leaf.
    """
    lane = iota(LANES)[:, None]
    discard = chunks.cell.shape[0] * LANES - 1
    upper_before = running_total(routed.n_upper) - routed.n_upper
    # A row's place is its side's origin plus the number of the step's rows on that side before it.
    lower_before = (span.start - span.first_chunk) * LANES - upper_before
    origin = start * LANES - jnp.stack([lower_before, upper_before])
    origin = settle(jnp.where(start < 0, -(2**31), origin))

    def visit(offset: Array, state: tuple[Chunks, Array]) -> tuple[Chunks, Array]:
        chunks, seen = state
        row, weight = window(routed.chunks[:2], offset, span.tile, axis=1)
        old_cell, bits = window((routed.chunks.cell, routed.upper), offset, span.tile)
        n_upper = settle(lax.population_count(bits))
        uppers = seen + running_total(n_upper) - n_upper
        lowers = (offset + iota(span.tile)) * LANES - uppers
        first = settle(take(origin, iota(2)[:, None], old_cell[None]) + jnp.stack([lowers, uppers]))
        rank = lax.population_count(bits[None] & ((1 << lane) - 1))
        place = jnp.where(bits[None] >> lane & 1, first[1:] + rank, first[:1] + lane - rank)
        place = settle(jnp.where((weight > 0) & (place >= 0), place, discard))
        # Every new chunk receives the last row that some old chunk sends to its side.
        n_sent = jnp.stack([jnp.sum(weight > 0, axis=0, dtype=jnp.int32) - n_upper, n_upper])
        last = jnp.where((n_sent > 0) & (first >= 0), first + n_sent - 1, discard)
        owner = put(chunks.cell, last >> 3, take(cell, iota(2)[:, None], old_cell[None]))
        return _write(chunks, place, row, weight, owner), uppers[-1] + n_upper[-1]

    return _over_tiles(span, visit, (chunks, jnp.int32(0)))[0]


def _write(chunks: Chunks, place: Array, row: Array, weight: Array, cell: Array) -> Chunks:
    index = settle((place & (LANES - 1)) * len(cell) + (place >> 3))
    shape = chunks.row.shape
    return Chunks(
        put(chunks.row.ravel(), index, row).reshape(shape),
        put(chunks.weight.ravel(), index, weight).reshape(shape),
        cell,
    )


class RootCells(NamedTuple):
    """The rows of positive weight in a block of trees, by tree and then by class."""

    counted: Array  # (trees * n,) how many there are up to each place
    counts: Array  # (trees * classes,)


def count_cells(weights: Array, class_ends: Array) -> RootCells:
    """Count the rows of the roots' cells, given (trees, n) weights that are sorted by class."""
    n_trees, n_rows = weights.shape
    counted = running_count((weights > 0).ravel())
    ends = (class_ends + n_rows * iota(n_trees)[:, None]).ravel()
    through = jnp.where(ends > 0, take(counted, jnp.maximum(ends - 1, 0)), 0)
    return RootCells(counted, jnp.diff(through, prepend=jnp.int32(0)))


def pack(order: Array, weights: Array, cells: RootCells, place: Array, capacity: int) -> Chunks:
    """Lay out the roots' (trees, n) rows in chunks, given each cell's place on the stack."""
    n_chunks = chunks_for(cells.counts)
    chunk_ends = running_total(n_chunks)
    padding = (chunk_ends - n_chunks) * LANES - (running_total(cells.counts) - cells.counts)
    chunk = iota(min(capacity, chunks_for(weights.size) + len(place)))
    cell = count_below(chunk_ends, chunk + 1)
    rank = settle(chunk * LANES - take(padding, cell))[None] + iota(LANES)[:, None]
    live = set_positions((weights > 0).ravel(), cells.counted)
    source = settle(take(live, jnp.minimum(rank, weights.size - 1)))
    used = Chunks(take(order.ravel(), source), take(weights.ravel(), source), take(place, cell))
    spare = (0, capacity - len(chunk))
    return jax.tree.map(lambda a: jnp.pad(a, [(0, 0)] * (a.ndim - 1) + [spare]), used)
