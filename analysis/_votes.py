"""Reduce a (T, n) matrix of votes with any labels to counts for each row and class."""

import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from analysis import _arguments as arguments
from analysis import _regression
from analysis._arguments import Floats

MAX_CLASSES = 1_000

_INDEX_CURE = (
    "The members of a scikit-learn ensemble predict class indices, not labels: pass "
    "classes=ensemble.classes_, or use analysis.votes_from_sklearn(ensemble, X)"
)


@dataclass(frozen=True)
class Tally:
    """The votes that count, for the rows that have any.

    Attributes:
        counts: (rows, K) votes for each class.
        truth: (rows,) the column of each row's label.
        weights: (rows,) positive, with sum 1.
    """

    counts: np.ndarray
    truth: np.ndarray
    weights: Floats

    @property
    def voters(self) -> np.ndarray:
        return self.counts.sum(axis=1, dtype=np.int64)

    @property
    def right(self) -> np.ndarray:
        return self.counts[np.arange(len(self.truth)), self.truth].astype(np.int64)

    def row_errors(self) -> Floats:
        """Each row's chance of a wrong plurality vote, with ties drawn at random."""
        most = self.counts.max(axis=1)
        return 1 - (self.right == most) / (self.counts == most[:, None]).sum(axis=1)


class Votes:
    """Checked votes, read one member at a time so that the matrix is never copied.

    Rows of weight 0, and votes on rows that were in the bag, are never looked at.
    """

    def __init__(
        self,
        votes: ArrayLike,
        y: ArrayLike,
        inbag: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> None:
        _regression.refuse_marked(votes)
        self.matrix, labels = as_array("votes", votes), as_array("y", y)
        labels = labels[:, 0] if labels.ndim == 2 and labels.shape[1] == 1 else labels
        self.inbag = None if inbag is None else arguments.inbag_counts(inbag)
        self._check_shapes(labels)
        row_weights = arguments.weights_for(weights, len(labels), "row")
        self.rows = slice(None) if row_weights.all() else np.flatnonzero(row_weights)
        self.weights = row_weights[self.rows] / row_weights.max()
        self.y = _labels("y", labels[self.rows])
        self.classes = None if classes is None else _labels("classes", as_array("classes", classes))

    def _check_shapes(self, y: np.ndarray) -> None:
        shape = self.matrix.shape
        if y.ndim != 1 or not y.size:
            raise ValueError(f"y must hold one label for each row, got shape {y.shape}")
        if len(shape) != 2 or shape[1] != len(y) or not shape[0]:
            hint = ": transpose it" if len(shape) == 2 and shape[0] == len(y) else ""
            raise ValueError(
                f"votes must hold labels with shape (members, {len(y)}), to match y, "
                f"got {shape}{hint}"
            )
        if self.inbag is not None and self.inbag.shape != shape:
            raise ValueError(f"inbag must have the shape of votes, {shape}, got {self.inbag.shape}")

    def members(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each member: the rows where its vote counts, those where it errs, and its errors."""
        for t, cast in enumerate(self.matrix):
            cast, y = cast[self.rows], self.y
            counted = np.ones(len(y), bool)
            if self.inbag is not None:
                counted = self.inbag[t, self.rows] == 0
                if not counted.any():
                    yield counted, np.arange(0), y[:0]
                    continue
                rows = np.flatnonzero(counted)
                cast, y = cast[rows], y[rows]
            cast = self._as_labels(cast)
            wrong = np.flatnonzero(cast != y)
            yield counted, wrong if self.inbag is None else rows[wrong], cast[wrong]

    def _as_labels(self, cast: np.ndarray) -> np.ndarray:
        cast = _labels("votes", cast)
        if self.classes is not None:
            if _is_text(cast):
                raise ValueError("with classes=, votes must be indices into it, but they are text")
            last = len(self.classes) - 1
            indices = arguments.count("a vote's index into classes", cast, least=0, most=last)
            cast = self.classes[indices.astype(np.intp)]
        if _is_text(cast) != _is_text(self.y):
            raise ValueError(
                f"votes such as {cast[0].item()!r} cannot match labels such as "
                f"{self.y[0].item()!r} in y. {_INDEX_CURE}"
            )
        return cast

    def tally(self, *, check_labels: bool = True) -> Tally:
        """Count the votes, and refuse them if they are not in the same terms as y."""
        known, truth = np.unique(self.y, return_inverse=True)
        labels, dtype = known, np.min_scalar_type(len(self.matrix))
        _check_class_count(labels)
        counts, voters = np.zeros((len(labels), len(truth)), dtype), np.zeros(len(truth), dtype)
        floats = False
        for counted, rows, cast in self.members():
            voters += counted
            floats |= cast.size > 0 and cast.dtype.kind == "f"
            columns = np.searchsorted(labels, cast)
            if (labels.take(columns, mode="clip") != cast).any():
                previous, labels = labels, np.union1d(labels, cast)
                _check_class_count(labels)
                grown = np.zeros((len(labels), len(truth)), dtype)
                grown[np.searchsorted(labels, previous)] = counts
                counts, columns = grown, np.searchsorted(labels, cast)
            counts.reshape(-1)[columns * len(truth) + rows] += 1
        truth = np.searchsorted(labels, known)[truth]
        counts[truth, np.arange(len(truth))] = voters - counts.sum(axis=0, dtype=dtype)
        voted = voters > 0
        if not voted.any():
            raise ValueError("no row is out of any bag: inbag must be 0 where a row was left out")
        if check_labels and self.classes is None:
            _regression.refuse_fractional(labels, known)
            accuracy = counts[truth, np.arange(len(truth))].sum() / voters.sum()
            _check_same_terms(labels[counts.any(axis=1)], known, accuracy)
            if floats:
                _regression.refuse_near_misses(counts, truth)
        weights = self.weights[voted]
        return Tally(counts.T[voted], truth[voted], weights / weights.sum())


def as_array(name: str, values: ArrayLike) -> np.ndarray:
    """An array of labels, in which a list's missing entries have not turned into text."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} must be a regular array, but its rows differ in length") from None
    listed_text = array.dtype.kind == "U" and not isinstance(values, np.ndarray)
    return np.asarray(values, object) if listed_text and (array == "nan").any() else array


def _is_text(labels: np.ndarray) -> bool:
    return labels.dtype.kind == "U"


def _labels(name: str, values: np.ndarray) -> np.ndarray:
    """Labels as numbers or as text, with none missing."""
    if values.dtype.kind in "OT":
        items = values.tolist()
        kinds = set(map(type, items))
        families: list[Any] = [str, bytes, (numbers.Real, np.bool_)]
        if not any(all(issubclass(kind, family) for kind in kinds) for family in families):
            found = ", ".join(sorted(kind.__name__ for kind in kinds))
            raise ValueError(
                f"{name} must be all text or all numbers, with none missing, but holds {found}: "
                "give rows without a label weight 0"
            )
        values = np.array(items)
    if values.dtype.kind == "f" and np.isnan(values).any():
        raise ValueError(f"{name} holds NaN: give rows without a label weight 0")
    return np.strings.decode(values) if values.dtype.kind == "S" else values


def _check_class_count(labels: np.ndarray) -> None:
    if len(labels) > MAX_CLASSES:
        raise ValueError(
            f"votes and y hold more than the limit of {MAX_CLASSES:,} classes. "
            f"{_regression.LABELS_ONLY}"
        )


def _check_same_terms(voted: np.ndarray, known: np.ndarray, accuracy: float) -> None:
    """A class that y lacks can get votes, but some patterns mean that the codings differ."""
    stray, unvoted = np.setdiff1d(voted, known), np.setdiff1d(known, voted)
    if not stray.size:
        return
    clash = f"votes hold {stray[:5].tolist()}, which y (labels {known[:5].tolist()}) never does."
    if known.dtype.kind in "biuf":
        like_indices = np.isin(voted, np.arange(max(len(known), len(voted)))).all()
        worse_than_guessing = accuracy * len(voted) < 1
        if like_indices and (unvoted.size or worse_than_guessing) and len(known) > 1:
            raise ValueError(
                f"{clash} {_INDEX_CURE}. If the labels really are 0..K-1, pass classes=range(K)"
            )
        if -1 in stray and known[0] == 0:
            raise ValueError(
                f"{clash} A vote of -1 marks a failed prediction or a -1/+1 coding: give such "
                "rows weight 0, or code votes and y alike"
            )
    if len(stray) == len(voted) and len(known) > 1:
        raise ValueError(f"{clash} Votes and y must use the same labels")
