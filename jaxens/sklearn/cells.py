"""What single values of a text or object column mean."""

import datetime
import decimal
import math
import numbers
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

# The kinds of column. They are stored in model files, and read well in messages.
NUMBERS = "numbers"
DATES = "dates"
ZONED_DATES = "dates with a time zone"
DURATIONS = "durations"
CATEGORIES = "categories"

FEW_LEVELS = 20  # So few values lose little as categories, whatever they were meant to be.
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
PADDED_CODE = re.compile(r"0\d+")
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*+"
NUMBER_LIKE = re.compile(
    rf"(?:{MONTH})?[-\u2212+(<>$€£¥ ]*\d(?:[-+\d.,':/\sTZE]|{MONTH})*(?:[%)€]|[AP]M|UTC)?",
    re.IGNORECASE,
)
BOOLEANS = {"true": 1.0, "false": 0.0}
# pandas reads these as gaps and polars does not. Among other text, "NA" may be Namibia.
GAP_WORDS = {"na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null"}


def is_missing(value: Any) -> bool:
    """Tell whether a value is None, NaN, NaT, pandas' NA or blank text."""
    if isinstance(value, str):
        return not value.strip()
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA has no truth value.
        return True


def is_gap_word(value: Any) -> bool:
    """Tell whether a value is text that stands for a gap in a column of numbers or dates."""
    return isinstance(value, str) and value.strip().lower() in GAP_WORDS


def level(value: Any) -> str:
    """Name a value's level, so that 1, 1.0 and " 1" are the same one."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    elif isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", str(value).strip())


def measure(value: Any) -> tuple[str, float]:
    """Return a value's kind and its size, which is in seconds for dates and durations."""
    if isinstance(value, str):
        value = _parse(value.strip())
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]").item()
    elif hasattr(value, "to_timestamp"):  # A pandas Period stands for its start.
        value = value.to_timestamp()
    match value:
        case numbers.Real() | decimal.Decimal() | np.bool_():
            return NUMBERS, float(value)
        case numbers.Complex():
            raise ValueError(f"complex data such as {value} is not supported")
        case datetime.datetime() if value.tzinfo:
            return ZONED_DATES, value.timestamp()
        case datetime.datetime():
            return DATES, value.replace(tzinfo=datetime.UTC).timestamp()
        case datetime.date():
            return measure(datetime.datetime.combine(value, datetime.time()))
        case datetime.time():
            day = datetime.date(1970, 1, 1)
            return DURATIONS, measure(datetime.datetime.combine(day, value))[1]
        case datetime.timedelta():
            return DURATIONS, value.total_seconds()
    return CATEGORIES, math.nan


def _parse(text: str) -> Any:
    """Read the spellings that have one meaning everywhere: booleans, numbers and ISO dates."""
    if text.lower() in BOOLEANS:
        return BOOLEANS[text.lower()]
    try:
        if ISO_DATE.match(text):
            return datetime.datetime.fromisoformat(text)
        return text if "_" in text else float(text)
    except ValueError:
        return text


def alias(value: Any) -> float:
    """Return a number that a level's other spellings share, or NaN if it has none.

    A reader may have made 501 of "00501", True of "true", or a date of "2024-01-31".
    """
    size = measure(value)[1]
    return float(np.float32(size)) if abs(size) < 2**24 else size


def kind_of(values: Sequence[Any], label: str) -> str:
    """Decide what a column holds, from its distinct values that are not missing.

    Raises:
        ValueError: If many numbers or dates would otherwise be taken for unrelated levels.
    """
    values = [value for value in values if not is_gap_word(value)]
    kinds = [measure(value)[0] for value in values]
    if not kinds or any(isinstance(v, str) and PADDED_CODE.fullmatch(v.strip()) for v in values):
        return CATEGORIES
    if len(set(kinds)) == 1 and kinds[0] != CATEGORIES:
        return kinds[0]
    ordered = sum(
        kind != CATEGORIES or bool(NUMBER_LIKE.fullmatch(level(value)))
        for value, kind in zip(values, kinds, strict=True)
    )
    if ordered > max(FEW_LEVELS, 0.9 * len(values)):
        odd = CATEGORIES if CATEGORIES in kinds else min(set(kinds), key=kinds.count)
        raise ValueError(
            f"{label} looks like numbers or dates, but {values[kinds.index(odd)]!r} cannot be read "
            "as one of them; convert the column (in read_csv: na_values, decimal, thousands, "
            "parse_dates), or give it a categorical dtype if its values are codes"
        )
    return CATEGORIES
