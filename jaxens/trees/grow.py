"""Growing a block of trees on one stack of open nodes.

    pop nodes -> draw columns -> count rows -> search -> route rows
        ^                                                    |
        +-- move rows <- push open children <- record splits and leaves

Shapes are static and trip counts dynamic. Sharing the stack keeps steps full while a tree is down
to its last few deep nodes.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxens.core import hashing
from jaxens.core.arrays import add, barrier, iota, put, running_total, take
from jaxens.core.precision import standard_promotion
from jaxens.run import blocks
from jaxens.trees import frontier, rows
from jaxens.trees.columns import SPENT, Buckets, draw_buckets, pack_range, store_ranges
from jaxens.trees.frontier import Batch, Cells, Frontier, Nodes, Pushed, Sizes
from jaxens.trees.layout import Grown, blank_nodes, separate, split_nodes
from jaxens.trees.rows import Chunks, Routed, Scratch, Table
from jaxens.trees.rules import Rules
from jaxens.trees.splits import Search, Split, TargetScale, search

MAX_ENTRIES = 2**31 - 1  # The codes of a block are indexed with an int32.


class TreeInputs(NamedTuple):
    """All that one tree grows from."""

    codes: Array  # (n, p)
    edges: Array  # (p, codes)
    ranges: Array  # (p,)
    y: Array
    weights: Array  # int32
    weight: Array  # their sum over all devices
    seed: Array
    scale: Any  # a TargetScale, in regression


class _ByClass(NamedTuple):
    rows: Array
    ends: Array  # where each class ends among those rows


class _State(NamedTuple):
    frontier: Frontier
    chunks: Chunks
    scratch: Scratch
    pool: Grown  # its last record and value take the writes that are to be discarded
    n_records: Array
    n_values: Array


class _Children(NamedTuple):
    """The heavier children of a batch's nodes, then the lighter ones."""

    nodes: Nodes
    cells: Cells
    cell_weight: Array
    is_open: Array
    is_leaf: Array


def grow(inputs: TreeInputs, rules: Rules) -> Grown:
    """Grow one tree. Under `vmap`, the trees grow together and share an unbatched table."""
    return _grower(rules)(inputs, _order_by_class(inputs.y, rules.task.n_outputs))


@functools.cache
def _grower(rules: Rules) -> Any:
    # vmap would turn the loops into ones that copy their whole state on every turn.
    grow_block = jax.custom_batching.sequential_vmap(functools.partial(_grow_block, rules=rules))

    @jax.custom_batching.custom_vmap
    def grow_one(*arguments: Any) -> Grown:
        return jax.tree.map(lambda a: a[0], grow_block(*jax.tree.map(lambda a: a[None], arguments)))

    @grow_one.def_vmap
    def grow_many(n_trees: int, batched: Any, inputs: TreeInputs, order: _ByClass) -> Any:
        def stack(array: Array, is_batched: bool, size: int = n_trees) -> Array:
            return array if is_batched else jnp.broadcast_to(array, (size, *array.shape))

        shared = {
            name: stack(getattr(inputs, name), False, 1)
            for name in ("codes", "edges")
            if not getattr(batched[0], name)
        }
        own, order = jax.tree.map(stack, (inputs, order), tuple(batched))
        own = own._replace(**dict.fromkeys(shared))
        entries = order.rows.shape[1] * (
            rows.LANES if "codes" in shared else own.codes.shape[-1] + 8
        )
        grown = blocks.map_blocks(
            lambda block: grow_block(block[0]._replace(**shared), block[1]),
            (own, order),
            max(1, MAX_ENTRIES // entries),
        )
        return grown, jax.tree.map(lambda _: True, grown)

    return grow_one


def _order_by_class(y: Array, n_classes: int) -> _ByClass:
    """List the rows by class, with a radix sort that takes a tenth of the time of `argsort`."""

    def sort_by_bit(bit: Array, order: Array) -> Array:
        is_set = take(y, order) >> bit & 1 == 1
        ones = running_total(is_set)
        places = jnp.where(is_set, len(y) - ones[-1] + ones - 1, iota(len(y)) - ones)
        return put(order, places, order)

    if n_classes == 1:
        return _ByClass(iota(len(y)), jnp.full(1, len(y), jnp.int32))
    n_bits = jnp.int32((n_classes - 1).bit_length())
    order = lax.fori_loop(jnp.int32(0), n_bits, sort_by_bit, iota(len(y)))
    return _ByClass(order, running_total(add(jnp.zeros(n_classes, jnp.int32), y, 1)))


@standard_promotion()  # A vmap traces this anew, outside `Tree.fit`.
def _grow_block(block: TreeInputs, order: _ByClass, rules: Rules) -> Grown:
    n_trees, n_rows = order.rows.shape
    sizes = frontier.plan(n_trees, n_rows, rules)
    all_rows = n_rows * rules.task.n_shards
    n_nodes, n_own = 2 * rules.max_leaves(all_rows) - 1, rules.max_own_values(all_rows)
    n_pure = rules.n_pure_values
    roots, chunks = _plant(block, order, sizes, rules)
    pool = Grown(
        blank_nodes((n_trees * n_nodes + 1,), block.edges.dtype),
        jnp.zeros(n_trees * n_nodes + 1, jnp.float32),
        jnp.zeros((n_pure + n_trees * n_own + 1, rules.task.n_outputs), jnp.int32),
    )
    start = _State(
        roots,
        chunks,
        rows.empty_scratch(sizes.stack_chunks, sizes.tile, rules),
        pool,
        jnp.int32(n_trees),
        jnp.int32(n_pure),
    )
    step = functools.partial(_step, block=block, sizes=sizes, rules=rules)
    pool = lax.while_loop(lambda state: state.frontier.n_nodes > 0, step, start).pool
    return separate(pool, n_trees, n_nodes, block.ranges.shape[1], n_pure, n_pure + n_own)


def _plant(
    block: TreeInputs, order: _ByClass, sizes: Sizes, rules: Rules
) -> tuple[Frontier, Chunks]:
    """Stack the roots, with a cell for each class that has weight, and lay out their rows."""
    n_trees, n_classes = len(block.y), rules.task.n_outputs
    tree = iota(n_trees)
    weights = take(block.weights, tree[:, None], order.rows)
    layout = rows.count_cells(weights, order.ends)
    filled = rules.task.total(layout.counts) > 0
    n_cells = filled.reshape(n_trees, n_classes).sum(axis=1, dtype=jnp.int32)
    nodes = Nodes(tree, tree, jnp.zeros_like(tree), block.seed, n_cells, block.scale)
    cells = Cells(jnp.repeat(tree, n_classes), jnp.tile(iota(n_classes), n_trees), layout.counts)

    def reserve(arrays: Any, size: int) -> Any:
        return jax.tree.map(lambda a: jnp.zeros((size, *a.shape[1:]), a.dtype), arrays)

    zero = jnp.int32(0)
    node_space, range_space = reserve((nodes, block.ranges), sizes.stack_nodes)
    empty = Frontier(node_space, range_space, reserve(cells, sizes.stack_cells), zero, zero, zero)
    pushed = frontier.push(empty, nodes, block.ranges, jnp.ones(n_trees, bool), cells, filled)
    return pushed.frontier, rows.pack(
        order.rows, weights, layout, pushed.cell_place, sizes.stack_chunks
    )


def _step(state: _State, block: TreeInputs, sizes: Sizes, rules: Rules) -> _State:
    table = Table(block.codes, block.edges, block.y)
    rest, batch = frontier.pop(state.frontier, sizes)
    nodes, span = batch.nodes, batch.span
    buckets = draw_buckets(batch.ranges, nodes.seed, rules)
    histogram, scratch = rows.count(
        state.chunks, state.scratch, span, table, buckets, nodes.scale, rules
    )
    may_split = batch.active & is_mixed(nodes.n_cells, nodes.scale)
    found = search(
        histogram,
        batch.grouping,
        buckets,
        nodes.seed,
        may_split,
        take(block.weight, nodes.tree),
        rules,
    )
    ranges = store_ranges(batch.ranges, buckets, found.narrowed)

    # Rows whose children are all at the depth limit need not be read again.
    goes_on = batch.active & (nodes.depth + found.split.found < rules.max_depth)
    span = span._replace(n_chunks=jnp.where(goes_on.any(), span.n_chunks, 0))
    flipped = found.weights[1] > found.weights[0]
    routed = rows.route(scratch, span, table, found.split, flipped, rules)
    children = _children(batch, found, flipped, buckets, routed, state.n_records, rules)
    state = _record(state, block, batch, found, children, rules)

    filled = children.cell_weight > 0
    pushed = frontier.push(rest, children.nodes, ranges, children.is_open, children.cells, filled)
    grown = _cut_ranges(pushed, found.split, flipped)
    start, place = (a.reshape(2, -1) for a in (pushed.cell_start, pushed.cell_place))
    chunks = rows.move(state.chunks, span, routed, start, place)
    return state._replace(frontier=grown, chunks=chunks, scratch=routed.scratch)


def is_mixed(n_cells: Array, scale: Any) -> Array:
    """Tell whether nodes hold more than one class, or more than one target value."""
    return n_cells > 1 if scale is None else scale.low < scale.high


def _children(
    batch: Batch,
    found: Search,
    flipped: Array,
    drawn: Buckets,
    routed: Routed,
    n_records: Array,
    rules: Rules,
) -> _Children:
    """Describe both children of each node.

    A node that found no split is its own heavier child, and draws again until no column is left.
    """
    parent, split, n_nodes = batch.nodes, found.split, len(flipped)
    side = iota(2)[:, None]
    source = (side ^ take(flipped, batch.cells.node)[None], batch.span.slot[None])
    sides = jax.tree.map(lambda a: jnp.where(batch.in_use[None], take(a, *source), 0), found.sides)
    is_right = side ^ flipped[None]
    node_of = (side * n_nodes + batch.cells.node[None]).ravel()

    def both(per_node: Array) -> Array:
        return barrier(jnp.broadcast_to(barrier(per_node), (2, len(per_node)))).ravel()

    def summed(per_cell: Array) -> Array:
        return add(jnp.zeros(2 * n_nodes, jnp.int32), node_of, per_cell.ravel().astype(jnp.int32))

    scale = None
    if rules.regression:
        # A regression node has exactly one cell, in the same place.
        negated_low, high = rules.task.largest(routed.extremes[:, :n_nodes]).reshape(2, -1)
        scale = TargetScale(-negated_low, high, summed(sides.weight))
    left_record = n_records + 2 * (running_total(split.found) - 1)
    nodes = Nodes(
        record=jnp.where(
            split.found[None], left_record[None] + is_right, parent.record[None]
        ).ravel(),
        tree=both(parent.tree),
        depth=both(parent.depth + split.found),
        seed=hashing.draw(parent.seed[None], is_right).ravel(),
        n_cells=summed(sides.weight > 0),
        scale=scale,
    )
    exists = jnp.concatenate([batch.active, split.found])
    can_split = is_mixed(nodes.n_cells, scale) & both((drawn.range != SPENT).any(axis=0))
    can_split &= (nodes.depth < rules.max_depth) & (
        summed(sides.size) >= max(2 * rules.min_leaf, rules.min_split)
    )
    counts = jnp.concatenate([batch.cells.n_rows - routed.n_upper, routed.n_upper])
    cells = Cells(node_of, both(batch.cells.label), counts)
    return _Children(nodes, cells, sides.weight.ravel(), exists & can_split, exists & ~can_split)


def _cut_ranges(pushed: Pushed, split: Split, flipped: Array) -> Frontier:
    """Give each child its own part of the split column's range."""
    low, high = (split.range >> 16).astype(jnp.int32), (split.range & 0xFFFF).astype(jnp.int32)
    left = pack_range(low, jnp.minimum(split.cut, high), split.has_missing & ~split.missing_right)
    right = pack_range(
        jnp.maximum(split.resume, low), high, split.has_missing & split.missing_right
    )
    part = jnp.where(iota(2)[:, None] ^ flipped[None], right[None], left[None])
    ranges = pushed.frontier.ranges
    place = jnp.where(split.found[None], pushed.node_place.reshape(2, -1), len(ranges) - 1)
    return pushed.frontier._replace(ranges=put(ranges, (place, split.column[None]), part))


def _record(
    state: _State, block: TreeInputs, batch: Batch, found: Search, children: _Children, rules: Rules
) -> _State:
    """Write the step's splits and leaves into the pool."""
    nodes, gains, values = state.pool
    split, tree, cells = found.split, batch.nodes.tree, children.cells
    worth = found.weights.sum(axis=0).astype(jnp.float32)
    if rules.regression:
        root = jax.tree.map(lambda a: take(a, tree), block.scale)
        worth *= jnp.square(batch.nodes.scale.half_width / root.half_width)
    n_splits = running_total(split.found)
    table = tree if len(block.edges) > 1 else jnp.zeros_like(tree)
    new = split_nodes(split, block.edges, table, state.n_records + 2 * (n_splits - 1))
    place = jnp.where(split.found, batch.nodes.record, len(nodes.child) - 1)
    nodes = jax.tree.map(lambda field, value: put(field, place, value), nodes, new)
    gains = put(gains, place, split.gain * worth)

    filled = children.cell_weight > 0
    is_pure = (children.nodes.n_cells <= 1) & (not rules.regression)
    owns_value = children.is_leaf & ~is_pure
    n_owners = running_total(owns_value)
    label = add(jnp.zeros_like(n_owners), cells.node, jnp.where(filled, cells.label, 0))
    value = jnp.where(is_pure, label, state.n_values + n_owners - 1)
    place = jnp.where(children.is_leaf, children.nodes.record, len(nodes.child) - 1)
    nodes = nodes._replace(child=put(nodes.child, place, ~value))
    row = take(jnp.where(owns_value, value, len(values) - 1), cells.node)
    return state._replace(
        pool=Grown(nodes, gains, add(values, (row, cells.label), children.cell_weight)),
        n_records=state.n_records + 2 * n_splits[-1],
        n_values=state.n_values + n_owners[-1],
    )
