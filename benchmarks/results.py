"""The results file: a line of JSON for each trial, and one for the machine of each run."""

import json
import os
import platform
import re
from collections import defaultdict
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from benchmarks.contestants import N_CORES
from benchmarks.stopwatch import Figures

PACKAGES = ("jax", "scikit-learn", "scikit-learn-intelex", "xgboost", "xgboost-cpu", "ydf")

Contest = dict[str, Figures]  # by contestant
Results = dict[str, dict[str, Contest]]  # by job, then by table


class Key(NamedTuple):
    suite: str
    job: str
    table: str
    contestant: str


def append(path: Path, key: Key, figures: Figures) -> None:
    _write(path, key._asdict() | {"figures": figures})


def append_machine(path: Path) -> None:
    cpuinfo = Path("/proc/cpuinfo").read_text() if os.path.exists("/proc/cpuinfo") else ""
    processor = [*re.findall(r"model name\s*: (.*)", cpuinfo), platform.machine()][0]
    versions = [
        f"{name} {found.version}"
        for name in PACKAGES
        for found in metadata.distributions(name=name)
    ]
    software = ", ".join([f"Python {platform.python_version()}", *versions])
    _write(path, {"machine": f"{processor}, cores: {N_CORES}; {software}"})


def machines(path: Path) -> str:
    """Describe each distinct set-up that wrote to the file."""
    seen = dict.fromkeys(line["machine"] for line in _lines(path) if "machine" in line)
    return "\n".join(f"Measured on {machine}." for machine in seen) or f"{path} holds no results."


def read(path: Path, suite: str) -> Results:
    found: Results = defaultdict(lambda: defaultdict(dict))
    for key, figures in _latest(path).items():
        if key.suite == suite:
            found[key.job][key.table][key.contestant] = figures
    return found


def finished(path: Path) -> set[Key]:
    """List the trials that neither failed nor were skipped."""
    return {key for key, figures in _latest(path).items() if "reason" not in figures}


def failures(results: Results) -> Iterator[str]:
    """Say why each skipped or failed contestant has no figures."""
    places = defaultdict(list)
    for job, contests in results.items():
        for table, contest in contests.items():
            for name, figures in contest.items():
                if "reason" in figures:
                    places[name, figures["absent"], figures["reason"]].append(f"{job} on {table}")
    for (name, outcome, reason), where in places.items():
        more = f" and {len(where) - 1} more" if len(where) > 1 else ""
        yield f"{name} {outcome} at {where[0]}{more}: `{reason}`"


def log_line(key: Key, figures: Figures) -> str:
    shown = {k: f"{v:.4g}" if isinstance(v, float) else v for k, v in figures.items()}
    pairs = (f"{name}={value}" for name, value in shown.items() if not isinstance(value, dict))
    return " | ".join([*key, " ".join(pairs)])


def _write(path: Path, line: dict) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        print(json.dumps(line), file=file)


def _lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def _latest(path: Path) -> dict[Key, Figures]:
    trials = (line for line in _lines(path) if "figures" in line)
    return {Key(*(line[name] for name in Key._fields)): line["figures"] for line in trials}
