"""Whether a column of text or objects holds numbers, dates or levels.

Levels are of use only if they recur. The share of rows whose value occurs once estimates how often
a new row will hold a level that the fit did not see (Good and Turing).
"""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxens.core.inputs import MAX_LEVELS
from jaxens.sklearn import cells

FEW_LEVELS = 20  # So few values lose little as levels, whatever they were meant to be.
RARELY, MOSTLY = 1 / 20, 2 / 3

PADDED = re.compile(r"0\d+")
# Text without digits, or whose first word runs from a letter into digits, as in user123.
NAME = re.compile(r"\D*$|[^\W\d]\S*\d")
LETTER = re.compile(r"[^\W\d]")
TWO_NUMBERS = re.compile(r"\d\w*\W\D*\d")


def kind_of(values: Sequence[Any], counts: np.ndarray, label: str) -> str:
    """Decide what a column holds, from its distinct values and how often each occurs."""
    present = [index for index, value in enumerate(values) if not cells.is_gap_word(value)]
    values, counts = [values[index] for index in present], counts[present]
    unseen = np.sum(counts == 1) / counts.sum() if len(values) > FEW_LEVELS else 0.0
    kinds = [cells.measure(value)[0] for value in values]
    if not kinds or _are_padded_codes(values, unseen):
        return cells.CATEGORIES
    if len(set(kinds)) == 1 and kinds[0] != cells.CATEGORIES:
        return kinds[0]
    if len(values) > FEW_LEVELS:
        _question_levels(values, kinds, unseen, label)
    return cells.CATEGORIES


def _are_padded_codes(values: list[Any], unseen: float) -> bool:
    """Tell codes such as 00501 from numbers, of which the odd one has a leading zero."""
    texts = [value.strip() for value in values if isinstance(value, str)]
    padded = sum(bool(PADDED.fullmatch(text)) for text in texts)
    if padded >= RARELY * len(values):
        return unseen <= MOSTLY
    return padded > 0 and len(set(map(len, texts))) == 1 and unseen <= RARELY


def _question_levels(values: list[Any], kinds: list[str], unseen: float, label: str) -> None:
    """Refuse text that would lose a quantity as levels, and warn of other doubtful levels."""
    unread = [cells.level(v) for v, k in zip(values, kinds, strict=True) if k == cells.CATEGORIES]
    numbered = [text for text in unread if not NAME.match(text)]
    worded = [text for text in numbered if LETTER.search(text)]
    n_numbered, nearly_all = len(values) - len(unread) + len(numbered), 0.9 * len(values)
    if n_numbered <= max(FEW_LEVELS, nearly_all):
        # Names leave the other columns to make the model. Too many are refused in any case.
        if unseen > MOSTLY and len(values) <= MAX_LEVELS:
            warnings.warn(
                f"{label} is text of which {unseen:.0%} occurs only once, and so says little about "
                "new rows; drop it if it holds names or identifiers, convert it if it holds "
                "numbers or dates, or give it a categorical dtype if its values will recur",
                stacklevel=2,
            )
        return
    odd = unread[0] if unread else values[kinds.index(min(set(kinds), key=kinds.count))]
    message = (
        f"{label} looks like numbers or dates, but {odd!r} cannot be read as one of them; "
        "convert the column (in read_csv: na_values, decimal, thousands, parse_dates), or give it "
        "a categorical dtype if its values are codes"
    )
    if unseen > MOSTLY or n_numbered - len(worded) > nearly_all:
        raise ValueError(message)
    # "Store 12" and "12 kg" are alike, and either does well as a level that recurs.
    if unseen > RARELY or sum(bool(TWO_NUMBERS.search(t)) for t in worded) > len(values) / 2:
        warnings.warn(message, stacklevel=2)
