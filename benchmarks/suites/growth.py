"""What ten times the rows, members or classes costs in time and in peak memory."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from benchmarks import markdown, tables
from benchmarks.contestants import JOBS, OURS
from benchmarks.results import Results
from benchmarks.runner import Trial
from benchmarks.stopwatch import Figures
from benchmarks.trials import fit

LEARNERS = ("stumps", "full_depth", "adaboost", "softmax")
# Rows, members and classes.
SIZES = {
    "base": (50_000, 20, 2),
    "rows": (500_000, 20, 2),
    "members": (50_000, 200, 2),
    "classes": (50_000, 20, 20),
}


def trials(options: Namespace) -> Iterator[Trial]:
    for label in LEARNERS:
        for change, (n_rows, n_members, n_classes) in SIZES.items():
            source = tables.generated(options, n_rows, n_classes=n_classes)
            run = partial(fit, OURS, JOBS[label]._replace(n_members=n_members))
            if (label, change) != ("softmax", "members"):
                yield Trial(f"{label}_{change}", source, OURS, run, fresh=True)


def report(results: Results) -> Iterator[str]:
    yield (
        "The base is {:,} rows, {} members and {} classes. Each cell has the warm time and the "
        "whole process's peak memory in its first fit, compilation included."
    ).format(*SIZES["base"])
    rows = []
    for label in LEARNERS:
        contests = [[{}, *results[f"{label}_{change}"].values()][-1] for change in SIZES]
        show = partial(_cost, contests[0].get(OURS, {}))
        rows.append([label, *(markdown.cell(c, OURS, show) if c else "-" for c in contests)])
    header = ["Job", "Base", *(f"10x {change}" for change in list(SIZES)[1:])]
    yield markdown.table("Ten times as much", header, rows)


def _cost(base: Figures, figures: Figures) -> str:
    time, memory = markdown.duration(figures["seconds"]), markdown.peak(figures)
    if figures is base or "seconds" not in base:
        return f"{time}, {memory}"
    slower, larger = (figures[name] / base[name] for name in ("seconds", "peak_mb"))
    return f"{time} ({slower:.1f}x), {memory} ({larger:.1f}x)"
