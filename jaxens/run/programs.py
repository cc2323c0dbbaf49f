"""Running one function on every device of a mesh.

The functions that run there are the ones that run on one device. They see their own rows, and
meet the other devices only through `Task` and `gather`.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, PartitionSpec
from jax.tree_util import Partial

from jaxens.core.arrays import iota, through_key_data
from jaxens.core.protocol import Task
from jaxens.core.records import Record, static
from jaxens.run import placement, tracing
from jaxens.run.meshes import ROWS, mesh_in
from jaxens.run.placement import AnyMesh

WHOLE = PartitionSpec()  # Every device has all of it.

Axes = tuple[str, ...]


class PerDevice(Record):
    """Arrays of any layout that devices keep between programs, along a new leading axis."""

    arrays: Any


def call(function: Any, task: Task, shared: Any, own: Any, split_over: str | None = None) -> Any:
    """Call `function(shared, own)` on each device of a task. It gives a result, and what to keep.

    Args:
        function: A function of one device's arguments. It is the key of the compilation cache.
        task: Says which devices there are.
        shared: A pytree that every device gets whole.
        own: A pytree of tables whose rows are split, and of what earlier calls kept.
        split_over: The axis along which devices have different parts of the result, if any.
    """
    if (mesh := mesh_in(task)) is None:
        return function(shared, own)
    by_row = PartitionSpec(task.row_axis)
    results = (PartitionSpec(split_over) if split_over else WHOLE, by_row)
    return _run(_keeping, mesh, by_row, results, (Partial(function), shared), own)


def _keeping(call: Any, own: Any) -> tuple[Any, PerDevice]:
    function, shared = call
    result, kept = function(shared, _unwrap(lambda array: array[0], own))
    return result, PerDevice(jax.tree.map(lambda array: jnp.expand_dims(array, 0), kept))


def first_copy(kept: Any) -> Any:
    """Return, on no mesh, what this process's first device kept."""
    fetch = through_key_data(lambda array: np.asarray(array.addressable_data(0))[0])
    return _unwrap(lambda array: jax.device_put(fetch(array)), kept)


def _unwrap(pick: Callable[[Any], Any], tree: Any) -> Any:
    def is_kept(node: Any) -> bool:
        return isinstance(node, PerDevice)

    return jax.tree.map(
        lambda n: jax.tree.map(pick, n.arrays) if is_kept(n) else n, tree, is_leaf=is_kept
    )


def _run(function: Any, mesh: AnyMesh, by_row: PartitionSpec, results: Any, *arguments: Any) -> Any:
    """Run `function(shared, own)` as one program, after moving those to where it wants them."""
    if not tracing.is_plain(arguments):
        return _mapped(function, mesh, by_row, results, *arguments)
    with tracing.plain_call():
        return _mapped(
            function, mesh, by_row, results, *_move(placement.place, mesh, by_row, *arguments)
        )


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _mapped(
    function: Any, mesh: AnyMesh, by_row: PartitionSpec, results: Any, *arguments: Any
) -> Any:
    mapped = jax.shard_map(
        function, mesh=mesh, in_specs=(WHOLE, by_row), out_specs=results, check_vma=False
    )
    return mapped(*_move(placement.retype, mesh, by_row, *arguments))


def _move(move: Any, mesh: AnyMesh, by_row: PartitionSpec, shared: Any, own: Any) -> list[Any]:
    pairs = ((WHOLE, shared), (by_row, own))
    return [jax.tree.map(functools.partial(move, mesh, spec), tree) for spec, tree in pairs]


def own_share(count: int, axes: str | Axes | None) -> Array:
    """Return this device's even share of the indices below a count. The last may run past it."""
    if not axes:
        return iota(count)
    share = -(-count // lax.axis_size(axes))
    return lax.axis_index(axes) * share + iota(share)


def gather(arrays: Any, axes: str | Axes | None, count: int | None = None) -> Any:
    """Join the devices' arrays along the leading axis on each of them, and keep `count` entries."""
    if not axes:
        return arrays
    return jax.tree.map(lambda a: lax.all_gather(a, axes, tiled=True)[:count], arrays)


class RowLayout(Record):
    """How `map_rows` has spread the rows.

    Attributes:
        axes: The mesh axes that they are split over.
        spare: The other axes, along which devices have the same rows and can share the work.
        gathered: Whether every device gets the whole result.
    """

    axes: Axes = static()
    spare: Axes = static()
    gathered: bool = static()


def map_rows(function: Callable[..., Any], mesh: AnyMesh, shared: Any, *tables: Any) -> Any:
    """Apply `function(layout, shared, *rows)` to each device's rows of some tables.

    Each array of the result has an entry for each row, and lies where the first table's rows do.
    """
    X, plain = tables[0], tracing.is_plain((shared, tables))
    given = _row_axes(X, mesh)
    axes = given or tuple(sorted(mesh.axis_names, key=lambda axis: axis != ROWS))
    n_rows = placement.padded_length(X, math.prod(mesh.shape[axis] for axis in axes), plain)
    # Under a trace, Auto axes hide whether X is split, so its result is left split if it can be.
    gathered = not given and (plain or n_rows > len(X) or AxisType.Explicit in mesh.axis_types)
    layout = RowLayout(axes, tuple(a for a in mesh.axis_names if a not in axes), gathered)
    by_row, shared = PartitionSpec(axes), (Partial(function), layout, shared)
    own = placement.lay_out(tables, n_rows, mesh, axes, plain)
    result = _run(_map_own_rows, mesh, by_row, WHOLE if gathered else by_row, shared, own)
    if not gathered:
        return result
    result = placement.to_host(result) if plain else result
    return jax.device_put(jax.tree.map(lambda array: array[: len(X)], result))


def _map_own_rows(call: Any, tables: Any) -> Any:
    function, layout, shared = call
    return gather(function(layout, shared, *tables), layout.axes if layout.gathered else None)


def _row_axes(array: Any, mesh: AnyMesh) -> Axes:
    """Return the axes of a mesh that an array's rows are known to be split over."""
    layout = placement.layout_of(array)
    if layout is None or layout.mesh.shape_tuple != mesh.shape_tuple:
        return ()
    axes = (*layout.spec, None)[0] or ()
    return (axes,) if isinstance(axes, str) else tuple(axes)
