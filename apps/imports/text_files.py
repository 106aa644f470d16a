"""What every text file needs before it can be read: its encoding, its separator and its headings."""

import codecs
import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator

# Text files do not say how they are encoded, and statistical detectors fail on a few accented names.


# UTF-32 first, since its little-endian mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_WESTERN = "àáâãäåæçèéêëìíîïñòóôõöøùúûüßœ"
# What Excel's plain CSV formats write, likeliest first, with the letters that each is used for.
_LEGACY = {
    "cp1252": ("Western European (Windows)", _WESTERN),
    "mac_roman": ("Western European (Macintosh)", _WESTERN),
    "cp850": ("Western European (MS-DOS)", _WESTERN),
    "cp1250": ("Central European (Windows)", "áâäăąćčçďđéęěíîĺľłńňóôöőŕřśşšţťúůüűýźżžß"),
    "cp1251": ("Cyrillic (Windows)", "".join(map(chr, [*range(0x430, 0x450), 0x451, 0x454, 0x456, 0x457]))),
}
_SIGNS = "\xa0€£¥\u2013\u2014\u2018\u2019“”„«»…•·°§©®™"
_ODD = re.compile(
    r"""
    [£¥•·§©®™][^\W\d] | [^\W\d][€«»…°][^\W\d]  # a sign where a letter should be
    | [a-z][À-ÞŒ] | [\u0430-\u044f][\u0410-\u042f]  # a capital after a small letter
    | [À-ž]{4}  # a run of accents
    | [A-Za-z][\u0400-\u045f] | [\u0400-\u045f][A-Za-z]  # two alphabets
    """,
    re.VERBOSE,
)
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1b]")


class NotText(Exception):
    pass


class Damaged(NotText):
    """It begins as Unicode does, and is not."""


class Unclear(Exception):
    """It is text, but no encoding that we know gives words."""


def decode(content: bytes) -> tuple[str, str]:
    """The text, and the name of its encoding if that was a guess."""
    codec, guess = detect(content)
    return without_noise(content.decode(codec)), guess


def detect(content: bytes, *, whole: bool = True) -> tuple[str, str]:
    """The codec of a file or of its beginning, and the encoding's name if that was a guess."""
    marked = next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)
    codec = marked or _unmarked_unicode(content)
    try:
        text = codecs.getincrementaldecoder(codec)().decode(content, final=whole)
    except UnicodeError:
        if marked or b"\0" in content:
            raise Damaged from None
        codec = _likeliest_legacy(content)
        return codec, _LEGACY[codec][0]
    _check_is_text(without_noise(text))
    return codec, ""


def without_noise(text: str) -> str:
    # Old programs end a file with Ctrl-Z, or pad it.
    return _COLOUR_CODE.sub("", text.rstrip("\x1a\0"))


def _check_is_text(text: str) -> None:
    """A stray control character may be pasted into a cell. Binary data is full of them."""
    start = text[:10_000]
    if len(_CONTROL.findall(start)) > len(start) / 50:
        raise NotText


def _unmarked_unicode(content: bytes) -> str:
    even, odd = content[0:200:2], content[1:200:2]
    if odd.count(0) > len(odd) / 2:
        return "utf-16-le"
    return "utf-16-be" if even.count(0) > len(even) / 2 else "utf-8"


def _likeliest_legacy(content: bytes) -> str:
    texts = {name: content.decode(name, "replace") for name in _LEGACY}
    oddness = {name: _oddness(texts[name], letters) for name, (_, letters) in _LEGACY.items()}
    best = min(oddness, key=oddness.__getitem__)
    _check_is_text(texts[best])
    if oddness[best] > 0.25 or "\ufffd" in texts[best]:
        raise Unclear
    return best


def _oddness(text: str, letters: str) -> float:
    """The share of its words beyond ASCII that nobody would have typed."""
    words = sorted({word for word in re.findall(r"[A-Za-z\x80-\U0010ffff]+", text) if not word.isascii()})[:2000]
    return sum(_is_odd(word, letters) for word in words) / len(words)


def _is_odd(word: str, letters: str) -> bool:
    if any(not char.isascii() and char.lower() not in letters and char not in _SIGNS for char in word):
        return True
    return bool(_ODD.search(word))


# CSV, TSV and their kin.


SEPARATORS = ",;\t|"
LONGEST_CELL = 4_000_000

_HINT = re.compile(r'"?sep=(.)"?[,;\t ]*(?:\r\n|\r|\n)', re.IGNORECASE)

# The limit is the whole process's, and its default is less than one long prompt.
csv.field_size_limit(LONGEST_CELL)


def named_separator(text: str) -> tuple[str, str] | None:
    """The separator that a first line such as `sep=;` names, and the text after that line."""
    hint = _HINT.match(text)
    return (hint[1], text[hint.end() :]) if hint and hint[1] not in '" \r' else None


def reader(lines: Iterable[str], separator: str, *, strict: bool) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def heading_key(text: str) -> str:
    """The same for headings that differ only in case, accents, spaces or punctuation."""
    return "".join(char for char in unicodedata.normalize("NFKD", text).casefold() if char.isalnum())
