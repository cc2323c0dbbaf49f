"""Running one function on every device of a mesh."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, PartitionSpec

from jaxens.core.arrays import iota
from jaxens.core.records import Record, static
from jaxens.run import tracing
from jaxens.run.meshes import ROWS
from jaxens.run.placement import AnyMesh, layout_of, padded_length, place, retype, split_rows

WHOLE = PartitionSpec()  # Every device has all of it.

Axes = tuple[str, ...]


def run(
    function: Callable[..., Any],
    mesh: AnyMesh,
    in_specs: tuple[PartitionSpec, ...],
    out_specs: Any,
    *arguments: Any,
) -> Any:
    """Call a function on every device, as one compiled program.

    Args:
        function: A function of one device's arguments. It is the key of the compilation cache.
        mesh: The devices.
        in_specs: For each argument, `WHOLE` or the axes that its leading axis is split over.
        out_specs: The same for the results.
        *arguments: Pytrees, which are moved to where `in_specs` wants them.
    """
    compiled = functools.partial(_mapped, function, mesh, in_specs, out_specs)
    if tracing.is_staging(arguments):
        return compiled(*arguments)
    with tracing.plain_call():
        return compiled(*_each(functools.partial(place, mesh), in_specs, arguments))


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _mapped(function: Any, mesh: AnyMesh, in_specs: Any, out_specs: Any, *arguments: Any) -> Any:
    mapped = jax.shard_map(
        function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
    )
    return mapped(*_each(functools.partial(retype, mesh), in_specs, arguments))


def _each(move: Callable[[PartitionSpec, Any], Any], specs: Any, arguments: Any) -> list[Any]:
    pairs = zip(specs, arguments, strict=True)
    return [jax.tree.map(functools.partial(move, spec), argument) for spec, argument in pairs]


def stow(arrays: Any) -> Any:
    """Add a leading axis to split, so that a device keeps arrays of any layout between programs."""
    return jax.tree.map(lambda array: jnp.expand_dims(array, 0), arrays)


def unstow(arrays: Any) -> Any:
    """Undo `stow`."""
    return jax.tree.map(lambda array: array[0], arrays)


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


def map_rows(function: Callable[..., Array], mesh: AnyMesh, shared: Any, *tables: Any) -> Array:
    """Apply `function(layout, shared, *rows)` to each device's rows of some tables.

    The result has an entry for each row, and lies where the rows of the first table do.
    """
    X, plain = tables[0], not tracing.is_staging((shared, tables))
    given = _row_axes(X, mesh)
    axes = given or tuple(sorted(mesh.axis_names, key=lambda axis: axis != ROWS))
    n_rows = padded_length(X, math.prod(mesh.shape[axis] for axis in axes), plain)
    # Under a trace, Auto axes hide whether X is split, so its result is left split if it can be.
    gathered = not given and (plain or n_rows > len(X) or AxisType.Explicit in mesh.axis_types)
    layout = RowLayout(axes, tuple(a for a in mesh.axis_names if a not in axes), gathered)
    by_row = PartitionSpec(axes)
    result = run(
        _map_own_rows,
        mesh,
        (WHOLE, by_row),
        WHOLE if gathered else by_row,
        (jax.tree_util.Partial(function), layout, shared),
        split_rows(tables, n_rows, mesh, by_row, plain),
    )
    if not gathered:
        return result
    return jax.device_put(np.asarray(result)[: len(X)]) if plain else result[: len(X)]


def _map_own_rows(call: Any, tables: Any) -> Array:
    function, layout, shared = call
    return gather(function(layout, shared, *tables), layout.axes if layout.gathered else None)


def _row_axes(array: Any, mesh: AnyMesh) -> Axes:
    """Return the axes of a mesh that an array's rows are known to be split over."""
    layout = layout_of(array)
    if layout is None or layout.mesh.shape_tuple != mesh.shape_tuple:
        return ()
    axes = (*layout.spec, None)[0] or ()
    return (axes,) if isinstance(axes, str) else tuple(axes)
