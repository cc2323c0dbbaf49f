"""The stack of open nodes and their cells, shared by a block of trees."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxens.core.arrays import (
    iota,
    put,
    running_total,
    take,
    total,
    window,
)
from jaxens.run import tuning
from jaxens.trees.grouping import Full, Grouping, Sparse
from jaxens.trees.rows import LANES, Span, chunks_for
from jaxens.trees.rules import Rules

STACKED_STEPS = 16


class Sizes(NamedTuple):
    """How much one step takes on, and how much the stack reserves. No tree depends on these."""

    nodes: int
    cells: int
    full: bool  # whether the histograms have a slot for every class of every node
    tile: int
    crowded: int  # with this many cells stacked, steps take one node at a time
    stack_nodes: int
    stack_cells: int
    stack_chunks: int


def plan(n_trees: int, n_rows: int, rules: Rules) -> Sizes:
    """Size the steps and the stack for a block of trees on this device's rows."""
    n_classes, cells_per_node = rules.task.n_outputs, min(rules.task.n_outputs, 2)
    all_rows = n_rows * rules.task.n_shards
    most_open = n_trees * max(1, rules.max_leaves(all_rows) // 2)
    most_cells = min(most_open * n_classes, n_trees * all_rows)
    budget = tuning.sizes()
    cells = budget.histogram_entries // (rules.n_buckets * rules.n_drawn)
    cells = max(min(cells, budget.cells, most_cells), 2 * n_classes)
    full = n_classes <= 2
    nodes = min(cells // n_classes if full else cells * 2 // 5, most_open)
    cells = nodes * n_classes if full else cells
    tile = min(budget.tile_chunks, chunks_for(n_trees * n_rows) + most_cells)
    tile = max(1, min(tile, budget.tile_chunks * 32 // rules.n_drawn))
    crowded = STACKED_STEPS * cells + n_trees * n_classes
    # One node at a time, with the lighter child on top, adds a node for each halving of a weight.
    stack_cells = min(crowded + 32 * n_classes, most_cells)
    return Sizes(
        nodes=nodes,
        cells=cells,
        full=full,
        tile=tile,
        crowded=crowded,
        stack_nodes=min(stack_cells // cells_per_node + n_trees, most_open) + nodes + 1,
        stack_cells=stack_cells + cells + 1,
        stack_chunks=chunks_for(n_trees * n_rows) + stack_cells + tile + 1,
    )


class Nodes(NamedTuple):
    """Open nodes."""

    record: Array  # where the node's split or leaf will be written
    tree: Array
    depth: Array
    seed: Array
    n_cells: Array
    scale: Any  # a TargetScale, in regression


class Cells(NamedTuple):
    """The classes present in open nodes, in the order of those nodes."""

    node: Array
    label: Array
    n_rows: Array  # rows on this device


class Frontier(NamedTuple):
    """Stacked nodes and cells, and how many of them and of their chunks are in use."""

    nodes: Nodes
    ranges: Array  # (nodes, p)
    cells: Cells
    n_nodes: Array
    n_cells: Array
    n_chunks: Array


class Batch(NamedTuple):
    """The nodes and cells of one step. Cells name their node by its place in the batch."""

    nodes: Nodes
    ranges: Array
    cells: Cells
    active: Array  # (nodes,) whether the place is in use
    in_use: Array  # (cells,)
    grouping: Grouping
    span: Span


def pop(frontier: Frontier, sizes: Sizes) -> tuple[Frontier, Batch]:
    """Take as many nodes off the top as fit in one step."""
    lowest = jnp.maximum(frontier.n_nodes - sizes.nodes, 0)
    stacked = lowest + iota(sizes.nodes) < frontier.n_nodes
    widths = jnp.where(stacked, window(frontier.nodes.n_cells, lowest, sizes.nodes), 0)
    cells_from_here = running_total(widths[::-1])[::-1]
    room = jnp.minimum(sizes.cells, sizes.crowded - frontier.n_cells)
    is_top = lowest + iota(sizes.nodes) == frontier.n_nodes - 1
    taken = stacked & (cells_from_here <= room) | is_top
    n_nodes, n_cells = total(taken), total(jnp.where(taken, widths, 0))
    first_node, first_cell = frontier.n_nodes - n_nodes, frontier.n_cells - n_cells

    nodes, ranges = window((frontier.nodes, frontier.ranges), first_node, sizes.nodes)
    cells = window(frontier.cells, first_cell, sizes.cells)
    in_use = iota(sizes.cells) < n_cells
    node = jnp.where(in_use, cells.node - first_node, 0)
    cells = Cells(node, cells.label, jnp.where(in_use, cells.n_rows, 0))
    ends = running_total(chunks_for(cells.n_rows))
    first_chunk = frontier.n_chunks - ends[-1]
    end = jnp.where(
        in_use, (first_chunk + ends - chunks_for(cells.n_rows)) * LANES + cells.n_rows, 0
    )
    grouping: Grouping = Sparse(sizes.nodes, node)
    slot = iota(sizes.cells)
    if sizes.full:
        grouping, slot = Full(sizes.nodes, sizes.cells), cells.label * sizes.nodes + node
    span = Span(
        first_chunk, ends[-1], first_cell, end, cells.n_rows, node, slot, nodes.tree, sizes.tile
    )
    rest = frontier._replace(n_nodes=first_node, n_cells=first_cell, n_chunks=first_chunk)
    return rest, Batch(nodes, ranges, cells, iota(sizes.nodes) < n_nodes, in_use, grouping, span)


class Pushed(NamedTuple):
    """Where nodes and cells went on the stack."""

    frontier: Frontier
    node_place: Array  # the last place, which is spare, if the node is not open
    cell_place: Array
    cell_start: Array  # its first chunk, or -1 if the cell is not stacked


def push(
    frontier: Frontier, nodes: Nodes, ranges: Array, is_open: Array, cells: Cells, is_filled: Array
) -> Pushed:
    """Stack the open nodes and their filled cells. Node i gets `ranges[i % len(ranges)]`."""
    counted = frontier.n_nodes + running_total(is_open)
    node_place = jnp.where(is_open, counted - 1, len(frontier.ranges) - 1)
    cells = cells._replace(node=take(node_place, cells.node))
    kept = is_filled & (cells.node < counted[-1])
    n_chunks = jnp.where(kept, chunks_for(cells.n_rows), 0)
    cell_ends, chunk_ends = (
        frontier.n_cells + running_total(kept),
        frontier.n_chunks + running_total(n_chunks),
    )
    cell_place = jnp.where(kept, cell_ends - 1, len(frontier.cells.node) - 1)
    stacked = frontier.ranges
    for places in node_place.reshape(-1, len(ranges)):
        stacked = put(stacked, places, ranges)
    grown = Frontier(
        nodes=jax.tree.map(lambda old, new: put(old, node_place, new), frontier.nodes, nodes),
        ranges=stacked,
        cells=jax.tree.map(lambda old, new: put(old, cell_place, new), frontier.cells, cells),
        n_nodes=counted[-1],
        n_cells=cell_ends[-1],
        n_chunks=chunk_ends[-1],
    )
    return Pushed(grown, node_place, cell_place, jnp.where(kept, chunk_ends - n_chunks, -1))
