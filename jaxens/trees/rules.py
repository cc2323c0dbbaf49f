"""The static facts that shape a growing tree."""

from typing import NamedTuple

from jaxens.core.protocol import Task

UNLIMITED = 2**30


class Rules(NamedTuple):
    """A tree's settings, resolved against one table."""

    task: Task
    max_depth: int
    min_leaf: int
    min_split: int
    min_leaf_share: float
    n_drawn: int  # columns tried at a node
    criterion: str
    random_thresholds: bool

    @property
    def regression(self) -> bool:
        """Whether targets are real values."""
        return self.task.n_classes is None

    @property
    def counts_rows(self) -> bool:
        """Whether distinct rows must be counted. For one row a side, whole weights serve."""
        return self.min_leaf > 1 or self.min_split > 2

    @property
    def n_buckets(self) -> int:
        """A histogram's length, missing values included.

        A deep tree refines a coarse threshold further down. A shallow one cannot, and has few
        nodes to pay for a fine search. In regression, coarse thresholds cost 3% in error.
        """
        return 256 if self.max_depth <= 4 else 32 if self.max_depth <= 8 or self.regression else 16

    @property
    def n_pure_values(self) -> int:
        """The leading rows of a tree's value table, one for each class, that pure leaves share."""
        return self.task.n_classes or 0

    def max_leaves(self, n_rows: int) -> int:
        """Return the most leaves that a tree on this many rows can have."""
        return max(1, min(n_rows // self.min_leaf, 2 ** min(self.max_depth, 30)))

    def max_own_values(self, n_rows: int) -> int:
        """Return the most leaves that need a value of their own. A mixed leaf has two rows."""
        return max(1, min(self.max_leaves(n_rows), n_rows if self.regression else n_rows // 2))
