"""How much work one operation takes on, for each platform."""

from typing import NamedTuple

import jax


def on_cpu() -> bool:
    """Tell whether to size work for a CPU's caches and not for an accelerator's width."""
    return jax.default_backend() == "cpu"


class Tuning(NamedTuple):
    """How much work one operation takes on. No tree depends on it."""

    block_bytes: int  # on a CPU, little enough for the allocator to reuse without page faults
    block_members: int
    draws: int  # of a bootstrap
    histogram_entries: int
    cells: int
    tile_chunks: int
    few_rows: int  # on more rows than this, members are applied one at a time
    walkers: int  # members applied together, times rows
    walkers_per_tile: int  # rows that descend a tree together
    tally_entries: int  # stumps times the rows that they answer together


CPU = Tuning(
    block_bytes=24 * 2**20,
    block_members=64,
    draws=2**12,
    histogram_entries=2**16,
    cells=160,
    tile_chunks=64,
    few_rows=256,
    walkers=2**16,
    walkers_per_tile=64,
    tally_entries=2**16,
)


ACCELERATOR = Tuning(
    block_bytes=2**32,
    block_members=256,
    draws=2**24,
    histogram_entries=2**24,
    cells=2**15,
    tile_chunks=2**17,
    few_rows=2**24,
    walkers=2**24,
    walkers_per_tile=2**24,
    tally_entries=2**26,
)


def sizes() -> Tuning:
    """Return the sizes that suit the platform."""
    return CPU if on_cpu() else ACCELERATOR
