"""What single values of a text or object column mean."""

import datetime
import decimal
import math
import numbers
import re
import unicodedata
from typing import Any

import numpy as np

# The kinds of column. They are stored in model files, and read well in messages.
NUMBERS = "numbers"
DATES = "dates"
ZONED_DATES = "dates with a time zone"
DURATIONS = "durations"
CATEGORIES = "categories"

LONG = 2**49  # From here on, a step of 1 is lost in float64, or is taken for its rounding.
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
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


def is_rounded(value: Any) -> bool:
    """Tell whether a value is a float so large that it stands for several integers."""
    return isinstance(value, float | np.floating) and 2**53 <= abs(float(value)) < math.inf


def level(value: Any) -> str:
    """Name a value's level, so that 1, 1.0 and " 1" are the same one."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    elif isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", str(value).strip())


def caseless(value: Any) -> str:
    """Name a value's level without regard to case, in any script."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", level(value)).casefold())


def measure(value: Any) -> tuple[str, float]:
    """Return a value's kind and its size: seconds for a date or duration, an int if it is long."""
    if isinstance(value, str):
        value = _parse(value.strip())
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]").item()
    elif hasattr(value, "to_timestamp"):  # A pandas Period stands for its start.
        value = value.to_timestamp()
    match value:
        case float():
            return NUMBERS, float(value)
        case numbers.Integral() | decimal.Decimal() if LONG <= abs(float(value)) < math.inf:
            return NUMBERS, int(value)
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
        if "_" in text:
            return text
        return decimal.Decimal(text) if LONG <= abs(size := float(text)) < math.inf else size
    except ValueError:
        return text


def alias(value: Any) -> float:
    """Return a number that a level's other spellings share, or NaN if it has none.

    A reader may have made 501 of "00501", True of "true", or a date of "2024-01-31".
    """
    size = measure(value)[1]
    return float(np.float32(size) if abs(size) < 2**24 else size)
