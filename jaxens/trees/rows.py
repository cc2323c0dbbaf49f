"""The rows of the open nodes, and the three passes over them: count, route and move.

Rows are stored cell after cell in chunks of LANES, and no chunk spans two cells. Whatever depends
on the cell is then looked up once for a chunk, and only the codes are gathered row by row. Each
pass loops over tiles of chunks with a dynamic trip count, so the work follows the live rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxens.core.arrays import (
    add,
    barrier,
    count_below,
    iota,
    overwrite,
    put,
    raise_to,
    running_total,
    search_tree,
    set_positions,
    take,
    total,
    window,
)
from jaxens.trees.binning import missing_code
from jaxens.trees.columns import Buckets
from jaxens.trees.rules import Rules
from jaxens.trees.splits import Split, Sums, row_sums

LANE_BITS = 3
LANES = 1 << LANE_BITS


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
        return take(self.codes.ravel(), row * self.codes.shape[-1] + column_start)


class Chunks(NamedTuple):
    """Rows in chunks. The last chunk takes the writes that are to be discarded."""

    row: Array  # (LANES, chunks): with the long axis last, arithmetic on a tile vectorises
    weight: Array  # (LANES, chunks)
    cell: Array  # (1, chunks) the cell's place on the stack


class Span(NamedTuple):
    """The chunks of the cells at work in one step."""

    first_chunk: Array
    n_chunks: Array
    first_cell: Array
    end: Array  # (cells,) the lane, counted from the bottom of the stack, where each cell ends
    n_rows: Array  # (cells,) its rows on this device
    node: Array  # (cells,) its node, counted from the step's first
    slot: Array  # (cells,) its place in the histograms
    tree: Array  # (nodes,)
    tile: int


def chunks_for(count: Any) -> Any:
    """Return how many chunks hold this many rows."""
    return (count + (LANES - 1)) // LANES


def _over_tiles(span: Span, visit: Callable[[Array, Any], Any], state: Any) -> Any:
    n_tiles = lax.div(span.n_chunks + (span.tile - 1), jnp.int32(span.tile))
    return lax.fori_loop(jnp.int32(0), n_tiles, visit, state)


def _load(chunks: Chunks, span: Span, turn: Array) -> Chunks:
    """Return a tile, with weight 0 in unused lanes and cells counted from the step's first."""
    start = span.first_chunk + turn * span.tile
    row, weight, cell = window(chunks, start, span.tile, axis=1)
    cell = barrier(jnp.clip(cell - span.first_cell, 0, len(span.end) - 1))
    filled = barrier(take(span.end, cell) - (start + iota(span.tile)[None]) * LANES)
    row, weight = barrier((row, jnp.where(_lane() < filled, weight, 0)))
    return Chunks(row, weight, cell)


def _lane() -> Array:
    return iota(LANES)[:, None]


def _look_up(per_cell: Any, cell: Array) -> Any:
    return barrier(jax.tree.map(lambda a: take(a.ravel(), cell), per_cell))


def _targets(table: Table, span: Span, tile: Chunks) -> Array:
    return take(table.y, _look_up(span.tree, _look_up(span.node, tile.cell)), tile.row)


class Scratch(NamedTuple):
    """What one step's passes hand on to each other, with a leading axis of tiles."""

    chunks: Chunks  # as `_load` gives them
    bucket: Array  # (tiles, drawn, LANES, tile) bytes, which spare `route` a cache miss a row
    upper: Array  # (tiles, 1, tile) a bit for each lane that goes to side 1


def empty_scratch(n_chunks: int, tile: int, rules: Rules) -> Scratch:
    """Reserve scratch space for a stack of chunks."""

    def tiles(*shape: int, dtype: Any = jnp.int32) -> Array:
        return jnp.zeros((n_chunks // tile, *shape, tile), dtype)

    bucket = tiles(rules.n_drawn, LANES, dtype=jnp.uint8)
    return Scratch(Chunks(tiles(LANES), tiles(LANES), tiles(1)), bucket, tiles(1))


def _fetch(tiles: Any, turn: Array) -> Any:
    return barrier(jax.tree.map(lambda a: a[0], window(tiles, turn, 1)))


def _keep(tiles: Any, turn: Array, new: Any) -> Any:
    return overwrite(tiles, turn, jax.tree.map(lambda a: a[None], new))


def count(
    chunks: Chunks,
    scratch: Scratch,
    span: Span,
    table: Table,
    buckets: Buckets,
    scale: Any,
    rules: Rules,
) -> tuple[Sums, Scratch]:
    """Fill the cells' histograms, given each node's (drawn, nodes) buckets and target scale."""
    n_drawn, n_nodes = buckets.column.shape
    buckets = buckets._replace(column=table.column_start(span.tree[None], buckets.column))
    drawn, missing = iota(n_drawn)[:, None, None], missing_code(table.codes)

    def visit(turn: Array, state: tuple[Sums, Scratch]) -> tuple[Sums, Scratch]:
        histogram, scratch = state
        tile = _load(chunks, span, turn)
        node, slot = _look_up((span.node, span.slot), tile.cell)
        own = _look_up(buckets, barrier(drawn * n_nodes + node[None]))
        # With the drawn columns outermost, the cache misses of a whole tile overlap.
        code = table.read(tile.row[None], own.column).astype(jnp.int32)
        bucket = barrier(jnp.where(code == missing, rules.n_buckets - 1, own.bucket_of(code)))
        target = _targets(table, span, tile) if rules.regression else None
        sums = row_sums(tile.weight, target, _look_up(scale, node), rules)
        index = (bucket * n_drawn + drawn) * len(span.end) + slot[None]
        kept, buckets_kept = _keep(scratch[:2], turn, (tile, bucket))
        histogram = jax.tree.map(lambda h, s: add(h, index, s[None]), histogram, sums)
        return histogram, Scratch(kept, buckets_kept, scratch.upper)

    shape = (rules.n_buckets, n_drawn, len(span.end))
    zeros = jnp.zeros(shape, jnp.int32).ravel()
    empty = Sums(zeros, zeros if rules.regression else None, zeros if rules.counts_rows else None)
    histogram, scratch = _over_tiles(span, visit, (empty, scratch))
    return jax.tree.map(lambda h: h.reshape(shape), rules.task.total(histogram)), scratch


class Routed(NamedTuple):
    """Each row's side, and what each side of each cell got."""

    scratch: Scratch
    n_upper: Array  # (cells,)
    extremes: Any  # in regression, (4, cells): the maxima of -y on each side, then of y


def route(
    scratch: Scratch, span: Span, table: Table, split: Split, flipped: Array, rules: Rules
) -> Routed:
    """Send each row to side 0 or 1 of its node's split. Side 1 is the right unless `flipped`."""
    question = take(
        split.slot << 11 | split.bucket << 2 | split.missing_right << 1 | flipped, span.node
    )

    def visit(turn: Array, state: tuple[Array, Array, Any]) -> tuple[Array, Array, Any]:
        bits, n_upper, extremes = state
        tile = _fetch(scratch.chunks, turn)
        own = _look_up(question, tile.cell)
        place = (own >> 11, _lane(), iota(span.tile)[None])
        bucket = take(_fetch(scratch.bucket, turn), *place).astype(jnp.int32)
        right = jnp.where(bucket == rules.n_buckets - 1, own >> 1, bucket > (own >> 2 & 511))
        upper = barrier(jnp.where(tile.weight > 0, (right ^ own) & 1, 0) << _lane())
        own_bits = barrier(total(upper, axis=0)[None])
        if rules.regression:
            y = _targets(table, span, tile)
            sides = ((tile.weight > 0) & (upper == 0), upper > 0)
            found = [jnp.where(on, v, -jnp.inf).max(axis=0) for v in (-y, y) for on in sides]
            extremes = raise_to(extremes, (iota(4)[:, None], tile.cell), jnp.stack(found))
        n_upper = add(n_upper, tile.cell, lax.population_count(own_bits))
        return _keep(bits, turn, own_bits), n_upper, extremes

    extremes = jnp.full((4, len(span.end)), -jnp.inf, table.y.dtype) if rules.regression else None
    bits, *sides = _over_tiles(span, visit, (scratch.upper, jnp.zeros_like(span.end), extremes))
    return Routed(scratch._replace(upper=bits), *sides)


def move(chunks: Chunks, span: Span, routed: Routed, start: Array, cell: Array) -> Chunks:
    """Write routed rows, in order, to the (2, cells) first chunks of their new cells.

    A start of -1 drops that side's rows, which have reached a leaf.
    """
    discard, side = chunks.row.size - 1, iota(2)[:, None]
    upper_before = running_total(routed.n_upper) - routed.n_upper
    # A row's place is its side's origin plus the number of the step's lanes on that side before it.
    lower_before = span.end - span.n_rows - span.first_chunk * LANES - upper_before
    origin = start * LANES - jnp.where(side, upper_before[None], lower_before[None])
    origin = jnp.where(start < 0, -(2**31), origin)

    def visit(turn: Array, state: tuple[Chunks, Array]) -> tuple[Chunks, Array]:
        chunks, seen = state
        tile, bits = _fetch((routed.scratch.chunks, routed.scratch.upper), turn)
        n_upper = barrier(lax.population_count(bits))
        uppers = barrier(seen + running_total(n_upper[0])[None] - n_upper)
        lowers = (turn * span.tile + iota(span.tile)[None]) * LANES - uppers
        first, new_cell = _look_up((origin, cell), side * len(span.end) + tile.cell)
        first = barrier(first + jnp.where(side, uppers, lowers))
        rank = lax.population_count(bits & ((1 << _lane()) - 1))
        place = jnp.where(bits >> _lane() & 1, first[1:] + rank, first[:1] + _lane() - rank)
        place = jnp.where((tile.weight > 0) & (place >= 0), place, discard)
        # Every new chunk receives the last row that some old chunk sends to its side.
        n_sent = jnp.where(side, n_upper, total(tile.weight > 0, axis=0)[None] - n_upper)
        last = jnp.where((n_sent > 0) & (first >= 0), first + n_sent - 1, discard)
        index = (place & (LANES - 1), place >> LANE_BITS)
        moved = Chunks(
            put(chunks.row, index, tile.row),
            put(chunks.weight, index, tile.weight),
            put(chunks.cell, (0, last >> LANE_BITS), new_cell),
        )
        return moved, uppers[0, -1] + n_upper[0, -1]

    return _over_tiles(span, visit, (chunks, jnp.int32(0)))[0]


class RootCells(NamedTuple):
    """The rows of positive weight in a block of trees, by tree and then by class."""

    counted: Array  # (trees * n,) how many there are up to each place
    counts: Array  # (trees * classes,)


def count_cells(weights: Array, class_ends: Array) -> RootCells:
    """Count the rows of the roots' cells, given (trees, n) weights that are sorted by class."""
    n_trees, n_rows = weights.shape
    counted = running_total((weights > 0).ravel())
    ends = (class_ends + n_rows * iota(n_trees)[:, None]).ravel()
    through = jnp.where(ends > 0, take(counted, jnp.maximum(ends - 1, 0)), 0)
    return RootCells(counted, jnp.diff(through, prepend=jnp.int32(0)))


def pack(order: Array, weights: Array, cells: RootCells, place: Array, capacity: int) -> Chunks:
    """Lay out the roots' (trees, n) rows in chunks, given each cell's place on the stack."""
    n_chunks = chunks_for(cells.counts)
    chunk_ends = running_total(n_chunks)
    padding = (chunk_ends - n_chunks) * LANES - (running_total(cells.counts) - cells.counts)
    chunk = iota(min(capacity, chunks_for(weights.size) + len(place)))
    cell = count_below(search_tree(chunk_ends), jnp.minimum(chunk + 1, chunk_ends[-1]))
    rank = barrier(chunk * LANES - take(padding, cell))[None] + _lane()
    live = set_positions((weights > 0).ravel(), cells.counted)
    source = barrier(take(live, jnp.minimum(rank, weights.size - 1)))
    used = Chunks(
        take(order.ravel(), source), take(weights.ravel(), source), take(place, cell[None])
    )
    spare = (0, capacity - len(chunk))
    return jax.tree.map(lambda a: jnp.pad(a, [(0, 0), spare]), used)
