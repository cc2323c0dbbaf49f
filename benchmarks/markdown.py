"""Figures as Markdown tables."""

from collections.abc import Callable, Iterable, Sequence

from benchmarks.contestants import MODULES, OURS
from benchmarks.results import Contest
from benchmarks.stopwatch import Figures

Show = Callable[[Figures], str]
NOT_RUN = {"absent": "not run"}


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Lay out a table under a heading, or nothing if it has no rows."""
    lines = ["| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([f"### {title}\n", *lines]) if lines[2:] else ""


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1000 * seconds:.3g} ms"


def times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def present(contest: Contest) -> Contest:
    """Keep the contestants that have figures."""
    return {name: figures for name, figures in contest.items() if "absent" not in figures}


def cell(contest: Contest, name: str, show: Show) -> str:
    """Show a contestant's figures, or why it has none."""
    figures = contest.get(name, NOT_RUN)
    return figures.get("absent") or show(figures)


def cells(contest: Contest, *shows: Show) -> list[str]:
    """Show several of our own figures."""
    return [cell(contest, OURS, show) for show in shows]


def warm(figures: Figures) -> str:
    """Show the warm time, with the score and the size on disk where there is one."""
    notes = [f"{figures['score']:.2f}"] if "score" in figures else []
    notes += [f"{figures['file_mb']:.3g} MB"] if "file_mb" in figures else []
    return duration(figures["seconds"]) + "".join(f" ({note})" for note in notes)


def first(figures: Figures) -> str:
    return duration(figures["first"])


def peak(figures: Figures) -> str:
    return f"{figures['peak_mb']:,.0f} MB"


def speedup(contest: Contest, peers: Iterable[str] = MODULES) -> float | None:
    """Return the fastest peer's warm time over ours."""
    timed = present(contest)
    theirs = [timed[name]["seconds"] for name in peers if name in timed and name != OURS]
    return min(theirs) / timed[OURS]["seconds"] if theirs and OURS in timed else None


def comparison(title: str, label: str, contests: dict[str, Contest]) -> str:
    """Tabulate every contestant's warm time, our first call and the ratio to the fastest peer."""
    peers = [name for name in MODULES if name != OURS and any(name in c for c in contests.values())]
    rows = (
        [name, *cells(c, warm, first), *(cell(c, peer, warm) for peer in peers), times(speedup(c))]
        for name, c in contests.items()
    )
    return table(title, [label, OURS, "First call", *peers, "Ratio"], rows)
