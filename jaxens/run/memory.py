"""Refusing, from sizes alone, a fit whose reserved worst case a device cannot hold or index.

The sums err low, so that what is refused could not have run. They cannot see the batch of a `vmap`.
"""

import functools
import math
import os
from typing import Any, NamedTuple

import jax

from jaxens.core import inputs, settings
from jaxens.core.protocol import Learner, Task
from jaxens.ensembles.adaboost import AdaBoost
from jaxens.ensembles.bagging import Bagging
from jaxens.run import sharding, threads
from jaxens.trees import frontier
from jaxens.trees.learner import Tree

MAX_INDEX = 2**31 - 1
NODE_BYTES = 13  # a column, a threshold, a flag and a child


class Reserve(NamedTuple):
    """What a learner sets aside on one device.

    Attributes:
        working: Bytes that are released when a fit ends.
        model: Bytes of the model before it is compacted.
        shared: Working bytes of which a whole block of members needs one copy.
        entries: The length of the longest array that one int32 indexes.
        cures: The changes of settings that shrink these.
    """

    working: int
    model: int = 0
    shared: int = 0
    entries: int = 0
    cures: tuple[str, ...] = ()


def device_bytes(task: Task) -> float:
    """Return the memory of one device. The CPU devices of a mesh share their host's."""
    devices = jax.local_devices()
    if stats := devices[0].memory_stats():
        return stats.get("bytes_limit", math.inf)
    if not hasattr(os, "sysconf"):
        return math.inf
    sharers = min(len(devices), task.mesh.size) if isinstance(task, sharding.MeshTask) else 1
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / sharers


def threads_that_fit(learner: Learner, n_rows: int, task: Task, plain: bool) -> int:
    """Return how many blocks of members a device with this many rows has room to fit at once.

    Raises:
        ValueError: If it has no room for one, or an index could overflow.
    """
    reserve = _reserve(learner, n_rows, task)
    cures = [*reserve.cures, f"spread the rows over more devices, on a mesh axis {sharding.ROWS!r}"]
    if n_rows * task.n_shards > inputs.MAX_ROWS:
        raise ValueError(
            f"padded to divide evenly, X is past the limit of {inputs.MAX_ROWS:,} rows"
        )
    if reserve.entries > MAX_INDEX:
        raise ValueError(
            f"this fit would reserve an array of {reserve.entries:,} entries, past the limit of "
            f"{MAX_INDEX:,}; {', '.join(reserve.cures)}, or use fewer classes"
        )
    available = device_bytes(task)
    for n_threads in range(threads.thread_count(), 0, -1):
        needed = needed_bytes(learner, n_rows, task, plain, n_threads)
        if needed <= available:
            return n_threads
    if not plain and needed_bytes(learner, n_rows, task, plain=True) <= available:
        cures.insert(0, "call fit outside jit, where members are compacted as they are finished")
    raise ValueError(
        f"this fit would reserve at least {needed / 1e9:,.3g} GB on a device that has "
        f"{available / 1e9:,.3g} GB; {', '.join(cures[:-1]) or 'use fewer columns'}, or {cures[-1]}"
    )


def needed_bytes(learner: Learner, n_rows: int, task: Task, plain: bool, n_threads: int = 1) -> int:
    """Return the least memory that a fit takes on a device with this many rows."""
    on_mesh = isinstance(task, sharding.MeshTask)
    table = 4 * n_rows * (task.n_features + 2) + _prepared_bytes(learner, n_rows, task)
    if plain and isinstance(learner, Bagging):
        return table + _bagged(learner, n_rows, task, 1 if on_mesh else n_threads).working
    if plain and isinstance(learner, AdaBoost) and not on_mesh:
        learner = learner.replace(n_rounds=1)
    reserve = _reserve(learner, n_rows, task)
    return table + reserve.working + reserve.model + reserve.shared


def _prepared_bytes(learner: Any, n_rows: int, task: Task) -> int:
    """Count a tree's codes and bin edges."""
    while isinstance(learner, Bagging | AdaBoost):
        learner = learner.learner
    if not isinstance(learner, Tree):
        return 0
    width = 1 if learner.max_depth == 1 else 2
    return task.n_features * (width * n_rows + 4 * min(256**width - 1, n_rows * task.n_shards))


@functools.singledispatch
def _reserve(learner: Learner, n_rows: int, task: Task) -> Reserve:
    return Reserve(learner.working_bytes(n_rows, task))


@_reserve.register
def _tree(tree: Tree, n_rows: int, task: Task) -> Reserve:
    rules, all_rows = tree._rules(task), n_rows * task.n_shards
    n_nodes = 2 * rules.max_leaves(all_rows) - 1
    values = task.n_outputs * (rules.n_pure_values + rules.max_own_values(all_rows) + 1)
    model = NODE_BYTES * n_nodes + 4 * values + 2 * len(task.categorical) * task.n_levels
    n_cells, ranges = task.n_outputs, 0
    cures = ["lower max_features"]
    if tree.max_depth != 1:
        sizes = frontier.plan(1, n_rows, rules)
        n_cells, ranges = sizes.cells, sizes.stack_nodes * task.n_features
        cures[:0] = ["lower max_depth", "raise min_leaf"]
    histogram = rules.n_buckets * rules.n_drawn * n_cells
    # The tree's own estimate has the finished tree in it, and leaves out what follows the columns.
    working = max(tree.working_bytes(n_rows, task) - model, 0)
    entries = max(n_nodes + 1, values, histogram, ranges)
    return Reserve(working, model, 4 * (2 * histogram + ranges), entries, tuple(cures))


@_reserve.register
def _bagged(bagging: Bagging, n_rows: int, task: Task, n_threads: int = 1) -> Reserve:
    n_drawn = settings.feature_count(bagging.max_features, task.n_features)
    member = _reserve(bagging.learner, n_rows, task.replace(n_features=n_drawn, member_axis=None))
    block = bagging.block_size(n_rows, task, n_threads)
    at_once = min(bagging.n_members, block * n_threads)
    return member._replace(
        working=at_once * (member.working + member.model) + n_threads * member.shared,
        shared=0,
        model=(bagging.n_members - at_once) * member.model + 4 * n_rows * task.n_shards,
        cures=(*member.cures, "use fewer members"),
    )


@_reserve.register
def _boosted(boosting: AdaBoost, n_rows: int, task: Task) -> Reserve:
    member = _reserve(boosting.learner, n_rows, task)
    return member._replace(
        model=boosting.n_rounds * member.model, cures=(*member.cures, "lower n_rounds")
    )
