"""Names, counts and durations, as logs and spreadsheets spell them."""

import math
import re
import unicodedata
from typing import Any

from apps.usage.importing.reading.rows import BadValue

_NOTHING = {"", "-", "null", "none", "nan", "n/a", "\\n"}
_GROUPED = re.compile(r"[1-9]\d{0,2}([,. '\u2019\xa0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,](\d+))?")
_FIGURES = re.compile(r"[\d\s.,:/+TZ-]{1,40}", re.ASCII)
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_TRUTH = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(["false", "f", "no", "n", "0"], False)


def is_nothing(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) < 20 and value.strip().lower() in _NOTHING
    return value is None or value != value


def shown(field: str, value: Any) -> str:
    """The field, with its value only if that is mere figures: a wrong column may be a prompt."""
    plain = isinstance(value, str | float) or (isinstance(value, int) and abs(value) < 10**30)
    return f"`{field}` ({value})" if plain and _FIGURES.fullmatch(str(value)) else f"`{field}`"


def name(field: str, value: Any, longest: int = 100) -> str:
    if is_nothing(value):
        return ""
    text = str(value).strip() if isinstance(value, str | int) else "\n"
    if len(text) > longest or _NOT_TEXT.search(text):
        raise BadValue(f"`{field}` is not a name: one line of readable text, of at most {longest} characters.")
    return unicodedata.normalize("NFC", text)


def truth(field: str, value: Any) -> bool | None:
    if is_nothing(value):
        return None
    if isinstance(value, str | int) and (said := _TRUTH.get(str(value).strip().lower())) is not None:
        return said
    raise BadValue(f"`{field}` is neither true nor false.")


def count(field: str, value: Any) -> int | None:
    if type(value) is int and 0 <= value < 2**31:
        return value
    # Nobody counts in thousandths, so three digits after a mark are a group, unless they may be padding.
    if isinstance(value, str) and (grouped := _GROUPED.fullmatch(value.strip())) and not grouped[2]:
        if re.fullmatch(r"\d+\.000", grouped[0]):
            raise BadValue(f"{shown(field, value)} is ambiguous. Write counts with no separator and no decimals.")
        value = grouped[0].replace(grouped[1], "")
    figure = number(field, value)
    if figure is not None and not (figure.is_integer() and figure < 2**31):
        raise BadValue(f"{shown(field, value)} is not a whole number below {2**31:,}.")
    return None if figure is None else int(figure)


def number(field: str, value: Any, decimal_mark: str = "") -> float | None:
    if is_nothing(value):
        return None
    try:
        figure = float(_plain(field, value.strip(), decimal_mark) if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        figure = math.nan
    if isinstance(value, bool) or not 0 <= figure < math.inf:
        raise BadValue(f"{shown(field, value)} is not a number from 0 up.")
    return figure


def _plain(field: str, text: str, decimal_mark: str) -> str:
    if not (grouped := _GROUPED.fullmatch(text)):
        return text.replace(",", ".")
    mark = grouped[1]
    if mark in ",." and text.count(mark) == 1 and not grouped[2]:
        if mark == "," and not decimal_mark:
            raise BadValue(f"{shown(field, text)} is ambiguous. Set `decimal_mark` to point or comma.")
        if mark == ("," if decimal_mark == "comma" else "."):
            return text.replace(",", ".")
    return text.replace(mark, "").replace(",", ".")
