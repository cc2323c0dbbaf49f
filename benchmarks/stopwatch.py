"""Timing of repeated calls, and the peak memory of this process."""

import resource
import signal
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

Figures = dict[str, Any]


class Effort(NamedTuple):
    """How long to keep timing a call."""

    repeats: int  # the most calls after the first
    budget: float  # seconds after which no further repeat starts
    timeout: int  # seconds after which one call ends the process; 0 for never
    warm_ups: int = 0  # calls that compile, and so never stand in for a warm one


ONCE = Effort(repeats=0, budget=0, timeout=0)


class Stopwatch:
    """The wall and CPU seconds of successive calls."""

    def __init__(self, effort: Effort) -> None:
        self.effort = effort
        self.wall: list[float] = []
        self.cpu: list[float] = []

    def wants_more(self) -> bool:
        counted = self.wall[self.effort.warm_ups :]
        in_budget = len(self.wall) <= self.effort.repeats and sum(counted) < self.effort.budget
        return not counted or in_budget

    def time(self, call: Callable[..., Any], *arguments: Any) -> Any:
        # The alarm has no handler, so it ends the process even inside compiled code.
        signal.alarm(self.effort.timeout)
        wall, cpu = time.perf_counter(), time.process_time()
        try:
            return call(*arguments)
        finally:
            self.wall.append(time.perf_counter() - wall)
            self.cpu.append(time.process_time() - cpu)
            signal.alarm(0)

    def figures(self) -> Figures:
        """Give warm medians. A peer too slow to repeat is judged by its only call."""
        return {
            "seconds": statistics.median(self.wall[1:] or self.wall),
            "cpu": statistics.median(self.cpu[1:] or self.cpu),
            "first": self.wall[0],
            "calls": len(self.wall),
        }


def measure(effort: Effort, call: Callable[..., Any], *arguments: Any) -> Figures:
    """Time a call, which must finish its work before it returns."""
    watch = Stopwatch(effort)
    while watch.wants_more():
        watch.time(call, *arguments)
    return watch.figures()


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
