"""Where work runs: size classes, blocks and threads."""

import contextlib
import functools
import math
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxens.records import Record

ALIGNMENT = 64

Item = TypeVar("Item")
Result = TypeVar("Result")

_most_threads: ContextVar[int | None] = ContextVar("most_threads", default=None)
_first_process: list[int] = []


def is_traced(values: Any) -> bool:
    """Tell whether any array in a pytree is a tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def is_key(array: Any) -> bool:
    """Tell whether an array holds typed random keys, which NumPy cannot."""
    return isinstance(array, Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def through_key_data(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function that moves or joins NumPy arrays take random keys too."""

    def moved(*arrays: Any) -> Any:
        if not is_key(arrays[0]):
            return function(*arrays)
        words = function(*map(jax.random.key_data, arrays))
        return jax.random.wrap_key_data(words, impl=jax.random.key_impl(arrays[0]))

    return moved


def refuse_after_fork() -> None:
    """Raise in a child that was forked after JAX started its threads, as it would wait for them."""
    if not _first_process:
        _first_process.append(os.getpid())
    if _first_process[0] != os.getpid():
        raise RuntimeError(
            "this process was forked from one that had used JAX, which would hang here; start it "
            "with multiprocessing.get_context('spawn'), use threads, or load the model after "
            "the fork"
        )


@jax.jit
def _probe() -> Array:
    return jnp.int32(0)


def is_staging(values: Any) -> bool:
    """Tell whether work on some values would be traced. A `jit` records even concrete ones."""
    return is_traced(values) or isinstance(_probe(), jax.core.Tracer)


@contextlib.contextmanager
def plain_call() -> Iterator[None]:
    """Work on concrete arrays, outside the caller's mesh and any `grad` or `vmap` around them."""
    with jax.core.eval_context(), jax.set_mesh(None):
        yield


def on_cpu() -> bool:
    """Tell whether to size work for a CPU's caches and not for an accelerator's width."""
    return jax.default_backend() == "cpu"


def thread_count() -> int:
    """Return how many compiled calls to run at once. XLA runs a scatter on one core only."""
    if not on_cpu():
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _most_threads.get() or cores or 1)


@contextlib.contextmanager
def thread_limit(most: int | None) -> Iterator[None]:
    """Cap `thread_count` for the calls that this thread makes. None lifts the cap."""
    token = _most_threads.set(most)
    try:
        yield
    finally:
        _most_threads.reset(token)


def guard_threads(record: Any) -> contextlib.AbstractContextManager[None]:
    """Keep one of XLA's threads free while a user's own learner or model runs.

    Before JAX 0.12.2, a batched LAPACK call can hold one of them until the others have done its
    work, so that one such call for each core hangs.
    """

    def is_foreign(node: Any) -> bool:
        return isinstance(node, Record) and not type(node).__module__.startswith("jaxens.")

    if jax.__version_info__ >= (0, 12, 2):
        return contextlib.nullcontext()
    n_spared = any(map(is_foreign, jax.tree.leaves(record, is_leaf=is_foreign)))
    return thread_limit(max(1, thread_count() - n_spared))


def one_at_a_time(function: Callable[..., Result]) -> Callable[..., Result]:
    """Make `vmap` of a function a loop on a CPU, and leave it a batch on an accelerator."""
    return jax.custom_batching.sequential_vmap(function) if on_cpu() else function


def size_class(size: int, steps: int = 8) -> int:
    """Round up to one of `steps` sizes between consecutive powers of two."""
    grain = max(1, (1 << (size - 1).bit_length()) // (2 * steps))
    return -(-size // grain) * grain


def pad_rows(array: Any, n_rows: int) -> Any:
    """Append rows of zeros, on the host unless the array is traced, so that nothing compiles."""
    if len(array) == n_rows:
        return array
    if is_traced(array):
        return jnp.pad(array, [(0, n_rows - len(array))] + [(0, 0)] * (array.ndim - 1))
    shape = (n_rows, *array.shape[1:])
    n_bytes = math.prod(shape) * array.dtype.itemsize
    # JAX adopts an aligned buffer where it would copy any other.
    raw = np.empty(n_bytes + ALIGNMENT, np.uint8)
    padded = raw[-raw.ctypes.data % ALIGNMENT :][:n_bytes].view(array.dtype).reshape(shape)
    padded[: len(array)], padded[len(array) :] = array, 0
    return padded


def pad_to_size_class(array: Any) -> Any:
    """Append rows of zeros up to the next size class."""
    return pad_rows(array, size_class(max(len(array), 32)))


@functools.cache
def _jax_settings() -> list[Any]:
    """List the settings that a `with` changes for one thread only, such as `jax.debug_nans`."""
    return [value for value in vars(jax).values() if isinstance(value, type(jax.debug_nans))]


def map_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` in order, computed on all cores. An interrupt drops waiting items."""
    callers, context = [(setting, setting.value) for setting in _jax_settings()], copy_context()

    def work(item: Item) -> Result:
        with contextlib.ExitStack() as stack:
            for setting, value in callers:
                if setting.value != value:
                    stack.enter_context(setting(value))
            return jax.block_until_ready(context.copy().run(function, item))

    with contextlib.ExitStack() as stack:
        pool = ThreadPoolExecutor(thread_count())
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        yield from pool.map(work, items)


def map_blocks(function: Callable[[Any], Any], items: Any, block: int) -> Any:
    """Apply a function to blocks of the leading axis, in a compiled loop, and join the results."""
    count = len(jax.tree.leaves(items)[0])
    if count <= block:
        return function(items)
    n_blocks = -(-count // block)
    block = -(-count // n_blocks)

    def in_blocks(array: Array) -> Array:
        repeats = jnp.broadcast_to(array[-1:], (n_blocks * block - count, *array.shape[1:]))
        return jnp.concatenate([array, repeats]).reshape(n_blocks, block, *array.shape[1:])

    results = lax.map(function, jax.tree.map(in_blocks, items))
    return jax.tree.map(lambda a: a.reshape(n_blocks * block, *a.shape[2:])[:count], results)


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


def tuning() -> Tuning:
    """Return the sizes that suit the platform."""
    return CPU if on_cpu() else ACCELERATOR


def block_size(n_members: int, member_bytes: int, n_workers: int = 1) -> int:
    """Choose how many members to fit together, given the working memory of one."""
    most = min(tuning().block_bytes // member_bytes, tuning().block_members)
    return -(-n_members // even_parts(n_members, most, n_workers))


def members_at_once(n_members: int, n_rows: Any) -> int:
    """Choose how many members to apply together to a number of rows, which may be symbolic."""
    if not isinstance(n_rows, int):
        return 1
    most = 1 if n_rows > tuning().few_rows else tuning().walkers // max(n_rows, 1)
    return -(-n_members // even_parts(n_members, most, 1))


def even_parts(count: int, most: int, n_workers: int | None = None) -> int:
    """Count the parts, of at most `most`, to cut some work into so that workers end together."""
    n_workers = n_workers or thread_count()
    return min(count, n_workers * -(-count // (n_workers * max(1, most))))


def map_parts(
    compiled: Callable[[Any], Result], indices: Sequence[int], inputs: Any
) -> list[Result]:
    """Call a compiled function on each index: on all cores, or in a loop if `inputs` are traced."""
    array = np.array(indices, np.int32)
    if not is_staging(inputs):
        return list(map_threads(compiled, array))
    stacked = lax.map(compiled, array)
    return [jax.tree.map(operator.itemgetter(part), stacked) for part in range(len(array))]
