"""Running on a mesh of devices: which mesh, how arrays get there, and how results come back.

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
from jax.experimental import multihost_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from jaxens import execution, inputs
from jaxens.arrays import iota
from jaxens.learner import Learner, Task
from jaxens.records import Record, static

MEMBERS, ROWS = "members", "rows"
WHOLE = PartitionSpec()  # Every device has all of it.

AnyMesh = Mesh | AbstractMesh
Axes = tuple[str, ...]


class MeshTask(Task):
    """A task that knows its mesh, so that its sizes can be read outside `shard_map` too."""

    mesh: AnyMesh = static(kw_only=True)

    @property
    def n_shards(self) -> int:
        """The number of devices that share the rows."""
        return self.mesh.shape.get(ROWS, 1)

    @property
    def by_row(self) -> PartitionSpec:
        """The layout of an array whose leading axis is the rows."""
        return PartitionSpec(self.row_axis)

    @property
    def by_member(self) -> PartitionSpec:
        """The layout of an array whose leading axis is the members."""
        return PartitionSpec(self.member_axis)


def spread(task: Task, learner: Learner, mesh: AnyMesh) -> MeshTask:
    """Return the task of the same fit on a mesh."""
    _check_axes(mesh)
    members, rows = (axis if mesh.shape.get(axis, 1) > 1 else None for axis in (MEMBERS, ROWS))
    if rows and not learner.shards_rows:
        raise ValueError(
            f"this learner cannot have its rows spread over the axis {ROWS!r}; bag it on a mesh "
            f"with only the axis {MEMBERS!r}, or sum over rows with task.total in its fit and "
            "set its shards_rows"
        )
    return MeshTask(**vars(task) | {"row_axis": rows, "member_axis": members}, mesh=mesh)


def n_groups(task: Task) -> int:
    """Return the number of devices that share the members."""
    return task.mesh.shape[MEMBERS] if isinstance(task, MeshTask) and task.member_axis else 1


def _check_axes(mesh: Any) -> None:
    if not isinstance(mesh, AnyMesh):
        raise TypeError(f"mesh must be one such as jax.make_mesh((2,), ('rows',)), not {mesh!r}")
    if not _has_our_axes(mesh):
        raise ValueError(
            f"the mesh has the axes {mesh.axis_names}, but it must have an axis {MEMBERS!r}, an "
            f"axis {ROWS!r}, or both, and no other"
        )


def _has_our_axes(mesh: AnyMesh) -> bool:
    return not mesh.empty and set(mesh.axis_names) <= {MEMBERS, ROWS}


def _layout(array: Any) -> NamedSharding | None:
    """Return how an array lies on a mesh. A tracer's type tells only of Explicit axes."""
    if not isinstance(array, Array):
        return None
    sharding = jax.typeof(array).sharding if execution.is_traced(array) else array.sharding
    return sharding if isinstance(sharding, NamedSharding) else None


def is_split(array: Any) -> bool:
    """Tell whether devices are known to hold different parts of an array."""
    layout = _layout(array)
    return layout is not None and not layout.is_fully_replicated


def mesh_of(*arrays: Any) -> AnyMesh | None:
    """Return the mesh that one of some arrays is split over or, on Auto axes, may be."""
    for array in arrays:
        if (layout := _layout(array)) is None or layout.mesh.manual_axes:
            continue
        hidden = execution.is_traced(array) and AxisType.Auto in layout.mesh.axis_types
        if is_split(array) or (hidden and _has_our_axes(layout.mesh)):
            return layout.mesh
    return None


def mesh_for_rows(X: Any, mesh: Any = None) -> AnyMesh | None:
    """Return the mesh to answer the rows of X on: the one given, or else its own."""
    if mesh is not None:
        _check_axes(mesh)
    if X.ndim == 1 or not isinstance(X.shape[0], int) or not X.shape[0]:
        return None  # There is one row, an exported batch of any size, or nothing to share.
    return mesh_of(X) if mesh is None else mesh


def padded_length(array: Any, n_shards: int, plain: bool) -> int:
    """Return a length that divides evenly: in a plain call, a size class unless it is split."""
    n_rows = len(array)
    if plain and not is_split(array):
        n_rows = max(n_rows, min(execution.size_class(max(n_rows, 32)), inputs.MAX_ROWS - n_shards))
    return -(-n_rows // n_shards) * n_shards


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
    if execution.is_staging(arguments):
        return compiled(*arguments)
    with jax.set_mesh(None):
        return compiled(*_each(functools.partial(_place, mesh), in_specs, arguments))


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _mapped(function: Any, mesh: AnyMesh, in_specs: Any, out_specs: Any, *arguments: Any) -> Any:
    mapped = jax.shard_map(
        function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
    )
    return mapped(*_each(functools.partial(_retype, mesh), in_specs, arguments))


def _each(move: Callable[[PartitionSpec, Any], Any], specs: Any, arguments: Any) -> list[Any]:
    pairs = zip(specs, arguments, strict=True)
    return [jax.tree.map(functools.partial(move, spec), argument) for spec, argument in pairs]


def _retype(mesh: AnyMesh, spec: PartitionSpec, array: Array) -> Array:
    """Move a traced array. Only a mesh of Explicit axes needs to be told."""
    if set(mesh.axis_types) != {AxisType.Explicit}:
        return array
    return jax.sharding.reshard(array, NamedSharding(mesh, spec))


def _place(mesh: AnyMesh, spec: PartitionSpec, array: Any) -> Any:
    """Move a concrete array. Between processes, each copies from its own host alone."""
    sharding = NamedSharding(mesh, spec)
    on_mesh = isinstance(array, Array) and array.sharding.device_set == sharding.device_set
    if on_mesh or sharding.is_fully_addressable:
        return jax.device_put(array, sharding)
    if isinstance(array, Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        words = jax.device_put(np.asarray(jax.random.key_data(array)), sharding)
        return jax.random.wrap_key_data(words, impl=jax.random.key_impl(array))
    on_host = np.asarray(array)
    return jax.make_array_from_callback(on_host.shape, sharding, on_host.__getitem__)


def split_rows(tables: Any, n_rows: int, mesh: AnyMesh, spec: PartitionSpec, plain: bool) -> Any:
    """Pad arrays with rows of zeros and, in a plain call, give each device its own."""
    if plain:
        return tuple(_deal(table, n_rows, NamedSharding(mesh, spec)) for table in tables)
    return tuple(table if len(table) == n_rows else _pad(table, n_rows, mesh) for table in tables)


def _deal(array: Any, n_rows: int, sharding: NamedSharding) -> Array:
    if is_split(array) and len(array) == n_rows:
        return array
    on_host, shape = to_host(array), (n_rows, *array.shape[1:])

    def own_rows(index: Any) -> np.ndarray:
        return execution.pad_rows(on_host[index], len(range(n_rows)[index[0]]))

    return jax.make_array_from_callback(shape, sharding, own_rows)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _pad(array: Array, n_rows: int, mesh: AnyMesh) -> Array:
    array = _retype(mesh, WHOLE, array) if is_split(array) else array
    return jnp.pad(array, [(0, n_rows - len(array))] + [(0, 0)] * (array.ndim - 1))


def to_host(arrays: Any) -> Any:
    """Copy whole arrays into NumPy. If processes hold different parts, all of them must call."""

    def fetch(array: Any) -> np.ndarray:
        if is_split(array) and not array.is_fully_addressable:
            return multihost_utils.process_allgather(array, tiled=True)
        return np.asarray(array)

    return jax.tree.map(fetch, arrays)


def local(arrays: Any) -> Any:
    """Stand this process's first copy in for each concrete array that every device has."""

    def is_copied(array: Any) -> bool:
        return isinstance(array, Array) and _layout(array) is not None and not is_split(array)

    if not any(map(is_copied, jax.tree.leaves(arrays))):
        return arrays
    return jax.tree.map(lambda a: a.addressable_data(0) if is_copied(a) else a, arrays)


def live_extremes(array: Any, live: Any) -> tuple[Any, Any]:
    """Return a table and its live rows, or, if either is split, only each column's finite ends."""
    if not (is_split(array) or is_split(live)) or execution.is_staging(array):
        return array, live
    arrays = (array, True if isinstance(live, slice) else live)
    ends = np.asarray(_extremes(*(a if is_split(a) else np.asarray(a) for a in arrays)))
    return ends, np.full(2, np.isfinite(ends).any())


@jax.jit
def _extremes(array: Array, live: Array) -> Array:
    array = inputs.floats(array)
    counts = jnp.isfinite(array) & jnp.expand_dims(live, range(live.ndim, array.ndim))
    return jnp.stack(
        [jnp.where(counts, array, jnp.inf).min(0), jnp.where(counts, array, -jnp.inf).max(0)]
    )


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
    X, plain = tables[0], not execution.is_staging((shared, tables))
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
    layout = _layout(array)
    if layout is None or layout.mesh.shape_tuple != mesh.shape_tuple:
        return ()
    axes = (*layout.spec, None)[0] or ()
    return (axes,) if isinstance(axes, str) else tuple(axes)
