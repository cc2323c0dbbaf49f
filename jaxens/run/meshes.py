"""Which mesh a call runs on, and running one function on every device of it.

The functions that run there are the ones that run on one device. They see their own rows, and
meet the other devices only through `Task` and `gather`.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, PartitionSpec
from jax.tree_util import Partial

from jaxens.core.arrays import iota, is_traced, through_key_data
from jaxens.core.protocol import Learner, Task
from jaxens.core.records import Record
from jaxens.run import placement, tracing
from jaxens.run.placement import AnyMesh

MEMBERS, ROWS = "members", "rows"
WHOLE = PartitionSpec()  # Every device has all of it.


def mesh_for(mesh: Any, *arrays: Any) -> AnyMesh | None:
    """Return the mesh that was given, or that an array is split over or, on Auto axes, may be."""
    if mesh is not None:
        return _checked(mesh)
    for array in arrays:
        if (layout := placement.layout_of(array)) is None or layout.mesh.manual_axes:
            continue
        hidden = is_traced(array) and AxisType.Auto in layout.mesh.axis_types
        if placement.is_split(array) or (hidden and _has_our_axes(layout.mesh)):
            return layout.mesh
    return None


def _checked(mesh: Any) -> AnyMesh:
    if not isinstance(mesh, AnyMesh):
        raise TypeError(f"mesh must be one such as jax.make_mesh((2,), ('rows',)), not {mesh!r}")
    if not _has_our_axes(mesh):
        raise ValueError(
            f"the mesh has the axes {mesh.axis_names}, but it must have an axis {MEMBERS!r}, an "
            f"axis {ROWS!r}, or both, and no other"
        )
    return mesh


def _has_our_axes(mesh: AnyMesh) -> bool:
    return not mesh.empty and set(mesh.axis_names) <= {MEMBERS, ROWS}


def spread(task: Task, learner: Learner, mesh: AnyMesh) -> Task:
    """Return the task of the same fit on a mesh."""
    members, rows = (a if _checked(mesh).shape.get(a, 1) > 1 else None for a in (MEMBERS, ROWS))
    if rows and not learner.shards_rows:
        raise ValueError(
            f"this learner cannot have its rows spread over the axis {ROWS!r}; bag it on a mesh "
            f"with only the axis {MEMBERS!r}, or sum over rows with task.total in its fit and "
            "set its shards_rows"
        )
    return task.replace(row_axis=rows, member_axis=members, mesh=mesh)


class PerDevice(Record):
    """Arrays of any layout that devices keep between programs, along a new leading axis."""

    arrays: Any


def call(function: Any, task: Task, shared: Any, own: Any, split_over: Any = None) -> Any:
    """Call `function(shared, own)` on each device of a task. It gives a result, and what to keep.

    Args:
        function: A function of one device's arguments. It is the key of the compilation cache.
        task: Says which devices there are, if more than one.
        shared: A pytree that every device gets whole.
        own: A pytree of tables whose rows are split, and of what earlier calls kept.
        split_over: The axes along which devices have different parts of the result, if any.
    """
    if task.mesh is None:
        return function(shared, own)
    mapped = functools.partial(_mapped, function, task.mesh, task.row_axis, split_over)
    if not tracing.is_plain((shared, own)):
        return mapped(shared, own)
    with tracing.plain_call():
        return mapped(*_move(placement.place, task.mesh, task.row_axis, shared, own))


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _mapped(function: Any, mesh: AnyMesh, row_axis: Any, split_over: Any, *arguments: Any) -> Any:
    def on_device(shared: Any, own: Any) -> tuple[Any, PerDevice]:
        result, kept = function(shared, _unwrap(lambda array: array[0], own))
        return result, PerDevice(jax.tree.map(lambda array: jnp.expand_dims(array, 0), kept))

    by_row, results = PartitionSpec(row_axis), PartitionSpec(split_over) if split_over else WHOLE
    mapped = jax.shard_map(
        on_device, mesh=mesh, in_specs=(WHOLE, by_row), out_specs=(results, by_row), check_vma=False
    )
    return mapped(*_move(placement.retype, mesh, row_axis, *arguments))


def _move(move: Any, mesh: AnyMesh, row_axis: Any, shared: Any, own: Any) -> list[Any]:
    pairs = ((WHOLE, shared), (PartitionSpec(row_axis), own))
    return [jax.tree.map(functools.partial(move, mesh, spec), tree) for spec, tree in pairs]


def first_copy(kept: Any) -> Any:
    """Return, on no mesh, what this process's first device kept."""
    fetch = through_key_data(lambda array: np.asarray(array.addressable_data(0))[0])
    return _unwrap(lambda array: jax.device_put(fetch(array)), kept)


def _unwrap(pick: Callable[[Any], Any], tree: Any) -> Any:
    def unwrap(node: Any) -> Any:
        return jax.tree.map(pick, node.arrays) if isinstance(node, PerDevice) else node

    return jax.tree.map(unwrap, tree, is_leaf=lambda node: isinstance(node, PerDevice))


def own_share(count: int, axes: Any) -> Array:
    """Return this device's even share of the indices below a count. The last may run past it."""
    if not axes:
        return iota(count)
    share = -(-count // lax.axis_size(axes))
    return lax.axis_index(axes) * share + iota(share)


def gather(arrays: Any, axes: Any, count: int | None = None) -> Any:
    """Join the devices' arrays along the leading axis on each of them, and keep `count` entries."""
    if not axes:
        return arrays
    return jax.tree.map(lambda a: lax.all_gather(a, axes, tiled=True)[:count], arrays)


def map_rows(function: Callable[..., Any], mesh: AnyMesh, shared: Any, *tables: Any) -> Any:
    """Apply `function(shared, rows, task)` to each device's rows of some tables.

    Along `task.member_axis`, devices have the same rows and can share the work. The results are
    joined along their leading axis, and lie where the first table's rows do.
    """
    X, plain, layout = tables[0], tracing.is_plain((shared, tables)), placement.layout_of(tables[0])
    given = layout and layout.mesh.shape_tuple == mesh.shape_tuple and (*layout.spec, None)[0]
    axes = (given,) if isinstance(given, str) else given
    axes = tuple(axes or sorted(mesh.axis_names, key=lambda axis: axis != ROWS))
    others = tuple(axis for axis in mesh.axis_names if axis not in axes)
    task = Task(0, None, row_axis=axes, member_axis=others, mesh=mesh)
    n_rows = placement.padded_length(X, task.n_shards, plain)
    own = placement.lay_out(tables, n_rows, task, plain)
    result, _ = call(_on_own_rows, task, (Partial(function), shared, task), own, split_over=axes)
    if given:
        return result
    if plain:
        return placement.first_rows(result, len(X))
    return jax.tree.map(lambda array: placement.retype(mesh, WHOLE, array)[: len(X)], result)


def _on_own_rows(call: Any, tables: Any) -> tuple[Any, None]:
    function, shared, task = call
    return function(shared, tables, task), None
