"""Running the steps of an ensemble: in one program under a trace, and in blocks in a plain call."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxens.core.protocol import Data, Footprint, Model, Stepwise, Task
from jaxens.core.status import first_fault, raise_for, without_derivative
from jaxens.run import blocks, meshes, stacks, threads, tuning

STEPS_PER_CALL = 25  # of those that must run in turn
ENTRIES_PER_CALL = 2**27  # such steps times rows times columns: a fraction of a second for stumps
QUIET_SECONDS = 2.0  # before a progress bar appears unasked


def in_one_program(ensemble: Stepwise, data: Data, resume: Any = None) -> Any:
    """Add all the steps to the caller's trace."""
    task, stop = data.task, ensemble.n_members
    earlier, resumed = _split(ensemble, resume)
    # Before JAX 0.12.2, the gradient's sums over CPU devices can collide and abort the process.
    at_risk = task.row_axis and tuning.on_cpu() and jax.__version_info__ < (0, 12, 2)
    if at_risk and not ensemble.independent:
        advice = "the gradient of boosting over the rows of a CPU mesh needs JAX 0.12.2 or later"
        data = data._replace(weights=without_derivative(advice, data.weights, ensemble))
    ensemble = ensemble.replace(n_members=None)
    status, state = _start((ensemble, resumed), data)
    stack, indices = earlier, np.arange(stacks.length(earlier), stop, dtype=np.int32)
    if len(indices):
        stack, after = _advance((ensemble, indices, stop), (data, state))
        if ensemble.independent:
            stack = meshes.gather(stack, task.member_axis, len(indices))
        else:
            state = after
        if earlier is not None:
            stacks.require_alike(earlier, stack, n_leading=1)
            stack = stacks.join([earlier, stack], stop)
    model = ensemble.finish(state, stack)
    return model if resume is None else model.replace(status=jnp.maximum(resume.status, status))


def in_blocks(
    ensemble: Stepwise, data: Any, n_rows: int, task: Task, resume: Model | None, show: bool | None
) -> Model:
    """Run a few steps at a time, on every core or device, and compact each block as it ends."""
    earlier, resumed = _split(ensemble, resume)
    first, stop = stacks.length(earlier), ensemble.n_members
    ensemble = ensemble.replace(n_members=None)  # So that every size shares its programs.
    status, state = meshes.call(_start, task, (ensemble, resumed), data)
    raise_for(status)
    axis = task.member_axis if ensemble.independent else None
    n_threads = thread_count(ensemble, task)
    size = task.n_devices(axis) * block_size(ensemble, stop - first or 1, n_rows, task, n_threads)

    def run_block(start: int) -> Model:
        nonlocal state
        shared = (ensemble, np.arange(start, start + size, dtype=np.int32), np.int32(stop))
        stack, after = meshes.call(_advance, task, shared, (data, state), split_over=axis)
        state = state if ensemble.independent else after
        if earlier is not None:
            stacks.require_alike(earlier, stack, n_leading=1)
        return stacks.compacted(stack)

    done = [] if earlier is None else [stacks.compacted(earlier)]
    starts = range(first, stop, size)
    with _progress_bar(show, stop - first) as bar, threads.thread_limit(n_threads):
        for start, block in zip(starts, threads.map_threads(run_block, starts), strict=True):
            done.append(block)
            bar.update(min(size, stop - start))
    return ensemble.finish(meshes.first_copy(state), stacks.join(done, stop))


def _progress_bar(wanted: bool | None, n_members: int) -> Any:
    """Open a tqdm bar that shows always, never, or (None) in a long fit that someone watches."""
    from tqdm import tqdm

    if wanted is not None:
        return tqdm(total=n_members, unit="member", disable=not wanted)
    # A notebook's stderr is no terminal, which is all that tqdm's disable=None looks for.
    disable = False if "ipykernel" in sys.modules else None
    return tqdm(total=n_members, unit="member", disable=disable, delay=QUIET_SECONDS, leave=False)


def _split(ensemble: Stepwise, resume: Model | None) -> tuple[Model | None, Model | None]:
    """Return the steps that are done, and what `start` is told of them."""
    if resume is None:
        return None, None
    earlier, rest = resume.split_steps()
    if (count := stacks.length(earlier)) > ensemble.n_members:
        raise ValueError(
            f"the model has {count} members, and the learner asks for {ensemble.n_members}; with "
            "resume, give it the number to have in all"
        )
    return earlier, (rest if ensemble.independent else resume).replace(signature=None)


@jax.jit
def _start(shared: tuple[Stepwise, Model | None], data: Data) -> tuple[Any, Any]:
    ensemble, resumed = shared
    status = None if resumed is None else first_fault(ensemble.conflicts(data, resumed))
    return status, ensemble.start(data, resumed)


@jax.jit
def _advance(shared: tuple[Stepwise, Array, Array], own: tuple[Data, Any]) -> tuple[Model, Any]:
    """Return the results of this device's steps and, if they change it, the state."""
    (ensemble, indices, stop), (data, state) = shared, own
    if ensemble.independent:
        size = block_size(ensemble, len(indices), len(data.y), data.task)
        indices = indices[0] + meshes.own_share(len(indices), data.task.member_axis)
        data = data._replace(task=data.task.replace(member_axis=None))  # That axis is now taken.
        fit_block = jax.vmap(lambda index: ensemble.step(state, index, data)[1])
        return blocks.map_blocks(fit_block, indices, size), None

    def step(before: Any, index: Array) -> tuple[Any, Model]:
        after, result = ensemble.step(before, index, data)
        # The last block runs past the end, to have the size of the others.
        return jax.tree.map(lambda a, b: jnp.where(index < stop, a, b), after, before), result

    state, stack = lax.scan(step, state, indices)
    return stack, state


def thread_count(ensemble: Stepwise, task: Task) -> int:
    """Count the blocks that run at once. On a mesh, all processes must keep the same order."""
    return threads.thread_count() if ensemble.independent and task.mesh is None else 1


def block_size(ensemble: Stepwise, count: int, n_rows: int, task: Task, n_threads: int = 1) -> int:
    """Choose how many of `count` steps a device, or each of its threads, takes in one block."""
    if ensemble.independent:
        member = ensemble.member_footprint(n_rows, task)
        share = -(-count // task.n_devices(task.member_axis))
        return blocks.block_size(share, member.working + member.model, n_threads)
    most = min(STEPS_PER_CALL, ENTRIES_PER_CALL // (n_rows * task.n_features))
    return blocks.part_size(count, most)


def footprint(ensemble: Stepwise, n_rows: int, task: Task, n_threads: int = 1) -> Footprint:
    """Count the members that are being fitted as working memory, and the others as the model."""
    member, count = ensemble.member_footprint(n_rows, task), ensemble.n_members
    at_once = 1
    if ensemble.independent:
        at_once = min(count, n_threads * block_size(ensemble, count, n_rows, task, n_threads))
    return member._replace(
        working=at_once * (member.working + member.model) + n_threads * member.shared,
        model=(count - at_once) * member.model,
        shared=0,
        cures=(*member.cures, "use fewer members"),
    )
