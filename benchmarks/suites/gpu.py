"""A million rows by 100 columns: jaxens on JAX's default device, scikit-learn on every core."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from benchmarks import markdown, softmax, tables
from benchmarks.contestants import JOBS, OURS, SKLEARN, Job
from benchmarks.results import Results
from benchmarks.runner import Trial
from benchmarks.stopwatch import Effort, Figures
from benchmarks.suites.speed import fit_and_predict

BOTH = (OURS, SKLEARN)
# scikit-learn takes many minutes for 100 full trees or rounds, so both also fit fewer.
CONTESTS = {
    "stumps": (JOBS["stumps"], BOTH),
    "depth_8": (JOBS["depth_8"], BOTH),
    "full_depth": (JOBS["full_depth"], [OURS]),
    "full_depth_16_trees": (Job("forest", 16), BOTH),
    "adaboost": (JOBS["adaboost"], [OURS]),
    "adaboost_3_rounds": (Job("adaboost", 3, 1), BOTH),
    "softmax": (JOBS["softmax"], BOTH),
}


def trials(options: Namespace) -> Iterator[Trial]:
    source = tables.generated(options, 1_000_000, n_features=100)
    for label, (job, names) in CONTESTS.items():
        for name in names:
            run = partial(ours if name == OURS else theirs, job)
            yield Trial(label, source, name, run, fresh=name == OURS)


def ours(job: Job, table: tables.Table, effort: Effort) -> Figures:
    import jax  # Not at the top, as scikit-learn's worker imports this file too.

    figures = fit_and_predict(OURS, job, table, effort, n_seeds=1)
    device = jax.devices()[0]
    peak = (device.memory_stats() or {}).get("peak_bytes_in_use", 0)
    return figures | {"device": f"{device.device_kind}, {peak / 1e9:.1f} GB"}


def theirs(job: Job, table: tables.Table, effort: Effort) -> Figures:
    figures = fit_and_predict(SKLEARN, job, table, effort, n_seeds=1)
    if job.kind == "softmax":
        figures |= softmax.fit_at_best(SKLEARN, job, table, effort)
    return figures


def report(results: Results) -> Iterator[str]:
    yield (
        "Median warm times from NumPy arrays in to result out, with test accuracy in per cent. "
        "Predictions are of the training rows."
    )
    contests = {f"{job} on {name}": c for job in CONTESTS for name, c in results[job].items()}
    rows = ([job, *markdown.cells(c, lambda f: f["device"])] for job, c in contests.items())
    yield markdown.table("Where jaxens ran", ["Job", "Device and its peak memory"], rows)
    for step in ("fit", "prediction", "one row"):
        of_step = {job: {n: f.get(step, f) for n, f in c.items()} for job, c in contests.items()}
        yield markdown.comparison(step.capitalize(), "Job", of_step)
