"""Run trials one at a time, each contestant in a process of its own."""

import multiprocessing
import os
import pickle
import sys
import tempfile
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from fnmatch import fnmatch
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from benchmarks import results
from benchmarks.contestants import OURS, Unsupported
from benchmarks.results import Key
from benchmarks.stopwatch import Effort, Figures
from benchmarks.tables import Source

Workers = dict[str, ProcessPoolExecutor]


class Trial(NamedTuple):
    """One contestant at one job on one table."""

    job: str
    source: Source
    contestant: str
    run: Callable[[Any, Effort], Figures]  # takes the table; it is pickled for the worker
    fresh: bool = False  # whether it needs a new process, for a first call or a peak of memory


def choose(suites: dict[str, ModuleType], options: Namespace) -> dict[Key, Trial]:
    """List the suites' trials that pass the filters."""
    done = results.finished(options.results) if options.resume else set()
    return {
        key: trial
        for name, suite in suites.items()
        for trial in suite.trials(options)
        if (key := Key(name, trial.job, trial.source.name, trial.contestant)) not in done
        and any(fnmatch(key.job, pattern) for pattern in options.jobs)
        and key.table in (options.tables or [key.table])
        and key.contestant in options.contestants
    }


def run(trials: dict[Key, Trial], options: Namespace) -> None:
    """Run the trials, and append each one's figures to the results file."""
    os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", "false")  # It would hide first calls.
    results.append_machine(options.results)
    # A contestant keeps its process between trials, which saves seconds of imports each time.
    workers: Workers = defaultdict(_new_worker)
    with tempfile.TemporaryDirectory() as scratch:
        for number, (key, trial) in enumerate(trials.items(), 1):
            start = time.perf_counter()
            figures = _attempt(trial, workers, Path(scratch), options.effort)
            figures["elapsed"] = time.perf_counter() - start
            results.append(options.results, key, figures)
            print(f"{number}/{len(trials)} {results.log_line(key, figures)}", file=sys.stderr)
    for worker in workers.values():
        worker.shutdown()


def _attempt(trial: Trial, workers: Workers, scratch: Path, effort: Effort) -> Figures:
    if trial.contestant == OURS:
        effort = effort._replace(timeout=0, warm_ups=1)
    try:
        path = _table_file(trial.source, scratch)
        start = time.perf_counter()
        if trial.fresh:
            with _new_worker() as worker:
                return worker.submit(_work, trial.run, path, effort).result()
        return workers[trial.contestant].submit(_work, trial.run, path, effort).result()
    except Unsupported:
        return {"absent": "lacks it"}
    except (ModuleNotFoundError, FileNotFoundError) as error:
        return {"absent": "skipped", "reason": str(error)}
    except BrokenProcessPool:
        workers.pop(trial.contestant, None)
        if 0 < effort.timeout <= time.perf_counter() - start:
            return {"absent": f"over {effort.timeout} s"}
        return {"absent": "failed", "reason": "its process died"}
    except Exception as error:  # One contestant's fault must not cost the others their turn.
        return {"absent": "failed", "reason": repr(error)}


def _table_file(source: Source, scratch: Path) -> Path:
    """Make a table once. Read from a file, it adds only its own size to a worker's memory."""
    path = scratch / source.name
    if not path.exists():
        table = source.make()
        with path.open("wb") as file:
            pickle.dump(table, file, protocol=5)
    return path


def _new_worker() -> ProcessPoolExecutor:
    # A spawned process would inherit this one's peak of memory; a fork server's child does not.
    return ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"))


def _work(run: Callable[[Any, Effort], Figures], path: Path, effort: Effort) -> Figures:
    with path.open("rb") as file:
        table = pickle.load(file)
    try:
        return run(table, effort)
    finally:
        if multiprocessing.active_children():  # joblib's idle workers would hold up our exit.
            from joblib.externals.loky import get_reusable_executor

            get_reusable_executor(reuse=True).terminate()
