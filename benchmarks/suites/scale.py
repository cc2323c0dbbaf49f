"""Two devices against one, peak memory on millions of rows, and counts past float32's reach."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

import jaxens as je
from benchmarks import markdown, tables
from benchmarks.contestants import OURS, SKLEARN, Job
from benchmarks.results import Contest, Results
from benchmarks.runner import Trial
from benchmarks.stopwatch import Effort, Figures, measure
from benchmarks.trials import fit_once

MESHES = {
    "one_device": (1, "members"),
    "two_by_members": (2, "members"),
    "two_by_rows": (2, "rows"),
}
LARGE = {
    "1000_stumps": (Job("forest", 1000, 1), 1_000_000, [OURS]),
    "100_full_trees": (Job("forest", 100), 1_000_000, [OURS, SKLEARN]),
    "10_trees_of_depth_8": (Job("forest", 10, 8), 10_000_000, [OURS]),
}
COUNTS = {"count_stump": 1, "count_tree": 2}  # Stumps and deeper trees have their own histograms.
MANY, FEW, OTHER = 2**24 + 2**20, 1000, 2**20


def trials(options: Namespace) -> Iterator[Trial]:
    for label, mesh in MESHES.items():
        run = partial(on_devices, *mesh)
        yield Trial(label, tables.generated(options, 50_000), OURS, run, fresh=True)
    for label, depth in COUNTS.items():
        yield Trial(label, tables.NO_TABLE, OURS, partial(count, depth), fresh=True)
    for label, (job, n_rows, names) in LARGE.items():
        for name in names:
            run = partial(fit_once, name, job)
            yield Trial(label, tables.generated(options, n_rows), name, run, fresh=True)


def on_devices(n_devices: int, axis: str, table: tables.Table, effort: Effort) -> Figures:
    jax.config.update("jax_num_cpu_devices", n_devices)
    mesh = jax.make_mesh((n_devices,), (axis,), devices=jax.devices("cpu"))
    fit = jax.jit(partial(je.fit, je.random_forest(100), n_classes=table.n_classes, mesh=mesh))
    return measure(effort, lambda: jax.block_until_ready(fit(jax.random.key(0), table.X, table.y)))


def count(depth: int, table: None, effort: Effort) -> Figures:
    """Compare a leaf's share with the exact one. A float32 sum of its rows would be 6% off."""
    X = np.repeat(np.float32([[0], [1]]), [MANY + FEW, OTHER], axis=0)
    y = np.repeat(np.int32([0, 1]), [MANY, FEW + OTHER])
    model = je.fit(je.tree(max_depth=depth), jax.random.key(0), X, y, progress=False)
    share = np.asarray(je.predict_proba(model, X[0]))[1]
    exact = np.float32(FEW / (MANY + FEW))
    return {"share": float(share), "ulps": float(abs(share - exact) / np.spacing(exact))}


def report(results: Results) -> Iterator[str]:
    rows = (
        [label, table, *markdown.cells(c, markdown.warm), _gain(results["one_device"][table], c)]
        for label in MESHES
        for table, c in list(results[label].items())
    )
    title = "A jitted `random_forest(100)` on CPU devices (goal: 1.7x on two)"
    yield markdown.table(title, ["Mesh", "Table", "Time", "Gain"], rows)
    rows = (
        [label, table, name, *(markdown.cell(c, name, s) for s in (markdown.peak, markdown.warm))]
        for label in LARGE
        for table, c in results[label].items()
        for name in c
    )
    title = "Peak memory of the process (goals: stumps under 1,500 MB, trees under scikit-learn)"
    header = ["Job", "Table", "Library", "Peak", "First fit (accuracy)"]
    yield markdown.table(title, header, rows)
    shows = (lambda f: f"{f['share']:.8g}", lambda f: f"{f['ulps']:g}")
    rows = ([job, *markdown.cells(c, *shows)] for job in COUNTS for c in results[job].values())
    title = f"A leaf with {MANY:,} rows of one class and {FEW:,} of another"
    header = ["Job", f"Share (exactly {FEW / (MANY + FEW):.8g})", "Error in float32 steps"]
    yield markdown.table(title, header, rows)


def _gain(one_device: Contest, contest: Contest) -> str:
    baseline = {"one device": one_device.get(OURS, markdown.NOT_RUN)}
    return markdown.times(markdown.speedup(contest | baseline, baseline))
