"""Running on a mesh of devices.

The functions that run there are the ones that run on one device. They see their own rows, and
meet the other devices only through `Task` and `gather`.
"""

from jaxens.run.meshes import ROWS, MeshTask, mesh_for_rows, mesh_of, n_groups, spread
from jaxens.run.placement import (
    check_same_on_every_process,
    is_split,
    live_extremes,
    local,
    padded_length,
    split_rows,
    to_host,
)
from jaxens.run.programs import (
    WHOLE,
    RowLayout,
    gather,
    map_rows,
    own_share,
    run,
    stow,
    unstow,
)

__all__ = [
    "ROWS",
    "WHOLE",
    "MeshTask",
    "RowLayout",
    "check_same_on_every_process",
    "gather",
    "is_split",
    "live_extremes",
    "local",
    "map_rows",
    "mesh_for_rows",
    "mesh_of",
    "n_groups",
    "own_share",
    "padded_length",
    "run",
    "split_rows",
    "spread",
    "stow",
    "to_host",
    "unstow",
]
