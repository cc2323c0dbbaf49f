"""Fits and predictions beside the fastest peer, against the goals, with accuracy."""

import statistics
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from benchmarks import markdown, softmax, tables
from benchmarks.contestants import JOBS, MODULES, OURS, SKLEARN, XGBOOST, Job, enter
from benchmarks.results import Contest, Results
from benchmarks.runner import Trial
from benchmarks.stopwatch import Effort, Figures, measure
from benchmarks.trials import fit, timed_fits

FORESTS = ("stumps", "stump_forest", "depth_8", "full_depth")
ENTRANTS = {
    "stump_forest": [OURS],  # It is compared with the peers' stumps.
    "adaboost": [OURS, SKLEARN, XGBOOST],
    "softmax": [OURS, SKLEARN],
}
# scikit-learn's AdaBoost is slow, and its seed only breaks ties.
THREE_SEEDS = {("full_depth", OURS), ("full_depth", SKLEARN), ("adaboost", OURS)}


class Goal(NamedTuple):
    """A geometric mean of ratios to reach. No table may fall under the floor."""

    job: str
    step: str
    mean: float
    floor: float = 1


GOALS = [
    Goal("stumps", "fit", 5, 2),
    Goal("stump_forest", "fit", 5, 2),
    *(Goal(job, "fit", 2) for job in ("depth_8", "full_depth", "adaboost")),
    Goal("softmax", "fit", 3),
    *(Goal(job, "prediction", 2) for job in FORESTS),
    *(Goal(job, "one row", 3) for job in FORESTS),
]


def trials(options: Namespace) -> Iterator[Trial]:
    for source in tables.standard(options):
        for label, job in JOBS.items():
            for name in ENTRANTS.get(label, MODULES):
                n_seeds = 3 if (label, name) in THREE_SEEDS else 1
                run = partial(fit_and_predict if label in FORESTS else fit, n_seeds=n_seeds)
                run = softmax.fit_at_best if label == "softmax" else run
                yield Trial(label, source, name, partial(run, name, job), fresh=name == OURS)


def fit_and_predict(
    name: str, job: Job, table: tables.Table, effort: Effort, n_seeds: int
) -> Figures:
    contestant = enter(name, job, table)
    figures, model = timed_fits(contestant, effort, n_seeds)
    brief = effort._replace(budget=effort.budget / 4)
    many = brief._replace(repeats=40 * effort.repeats)
    return figures | {
        "prediction": measure(brief, contestant.predict_proba, model, table.X),
        "one row": measure(many, contestant.predict_proba, model, table.X[:1]),
    }


def report(results: Results) -> Iterator[str]:
    yield (
        "Median warm times, with test accuracy in per cent. A ratio is the fastest peer's time "
        "over ours, and a job's figure is its geometric mean over the tables. Predictions are of "
        "the training rows. XGBoost's entry for AdaBoost is gradient boosting of stumps."
    )
    contests = {goal: _contests(results, goal) for goal in GOALS if goal.job in results}
    header = ["Job", "Tables", "Ratio", "Goal", "Worst table", "Floor", "Over scikit-learn"]
    yield markdown.table("Goals", header, filter(None, map(_standing, contests, contests.values())))
    yield from (
        _accuracy(job, results[job]) for job in ("full_depth", "adaboost") if job in results
    )
    for goal, by_table in contests.items():
        yield markdown.comparison(f"{goal.job}, {goal.step}", "Table", by_table)
    if "softmax" in results:
        yield _objectives(results["softmax"])


def _contests(results: Results, goal: Goal) -> dict[str, Contest]:
    """Pick, for each table, every contestant's figures for one step of a job."""
    stumps = results.get("stumps", {}) if goal.job == "stump_forest" else {}
    return {
        table: {
            name: figures.get(goal.step, figures)
            for name, figures in (
                stumps.get(table, {}) | {OURS: markdown.NOT_RUN} | contest
            ).items()
        }
        for table, contest in results[goal.job].items()
    }


def _standing(goal: Goal, contests: dict[str, Contest]) -> list[str]:
    ratios = {table: r for table, contest in contests.items() if (r := markdown.speedup(contest))}
    if not ratios:
        return []
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    over = [r for contest in contests.values() if (r := markdown.speedup(contest, [SKLEARN]))]
    return [
        f"{goal.job}, {goal.step}",
        f"{len(ratios)} of {len(contests)}",
        markdown.times(mean),
        f"{goal.mean}x, {markdown.verdict(mean >= goal.mean)}",
        f"{markdown.times(ratios[worst])} ({worst})",
        f"{goal.floor}x, {markdown.verdict(ratios[worst] >= goal.floor)}",
        markdown.times(statistics.geometric_mean(over) if over else None),
    ]


def _accuracy(job: str, contests: dict[str, Contest]) -> str:
    scores = {
        table: (contest[OURS]["score"], contest[SKLEARN]["score"])
        for table, contest in contests.items()
        if {OURS, SKLEARN} <= markdown.present(contest).keys()
    }
    if scores:
        scores["Mean"] = tuple(map(statistics.mean, zip(*scores.values(), strict=True)))
    rows = ([table, f"{a:.2f}", f"{b:.2f}", f"{a - b:+.2f}"] for table, (a, b) in scores.items())
    names = [name + ", three seeds" * ((job, name) in THREE_SEEDS) for name in (OURS, SKLEARN)]
    return markdown.table(f"{job}, accuracy", ["Table", *names, "Difference"], rows)


def _objectives(contests: dict[str, Contest]) -> str:
    def show(figures: Figures) -> str:
        return f"{figures['objective']:.7g} {figures['setting']}".strip()

    names = ENTRANTS["softmax"]
    rows = ([table, *(markdown.cell(c, n, show) for n in names)] for table, c in contests.items())
    return markdown.table("softmax, objective reached", ["Table", *names], rows)
