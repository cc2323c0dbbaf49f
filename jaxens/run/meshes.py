"""Which mesh a call runs on, and what its axes mean."""

from typing import Any

from jax.sharding import AxisType

from jaxens.core.arrays import is_traced
from jaxens.core.protocol import Learner, Task
from jaxens.core.records import static
from jaxens.run.placement import AnyMesh, is_split, layout_of

MEMBERS, ROWS = "members", "rows"


class MeshTask(Task):
    """A task that knows its mesh, so that its sizes can be read outside `shard_map` too."""

    mesh: AnyMesh = static(kw_only=True)

    @property
    def n_shards(self) -> int:
        """The number of devices that share the rows."""
        return self.mesh.shape.get(ROWS, 1)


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
    return MeshTask(**vars(task.replace(row_axis=rows, member_axis=members)), mesh=mesh)


def mesh_in(task: Task) -> AnyMesh | None:
    """Return the mesh that a task is spread over, if any."""
    return task.mesh if isinstance(task, MeshTask) else None


def axis_size(task: Task, axis: str | None) -> int:
    """Count the devices along an axis of a task's mesh."""
    mesh = mesh_in(task)
    return 1 if mesh is None or axis is None else mesh.shape[axis]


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


def mesh_of(*arrays: Any) -> AnyMesh | None:
    """Return the mesh that one of some arrays is split over or, on Auto axes, may be."""
    for array in arrays:
        if (layout := layout_of(array)) is None or layout.mesh.manual_axes:
            continue
        hidden = is_traced(array) and AxisType.Auto in layout.mesh.axis_types
        if is_split(array) or (hidden and _has_our_axes(layout.mesh)):
            return layout.mesh
    return None


def mesh_for_rows(X: Any, mesh: Any = None) -> AnyMesh | None:
    """Return the mesh to answer the rows of X on: the one given, or else its own."""
    if mesh is not None:
        _check_axes(mesh)
    if X.ndim == 1 or not isinstance(X.size, int) or not X.size:
        return None  # There is one row, an exported batch of any size, or nothing to share.
    return mesh_of(X) if mesh is None else mesh
