"""Text for a PDF, in fonts that have its letters. Helvetica needs no embedding, but has only Western Europe's."""

import re
from collections.abc import Container
from functools import cache
from io import BytesIO
from itertools import groupby
from unicodedata import normalize
from xml.sax.saxutils import escape

from reportlab.lib.utils import simpleSplit
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.ttfonts import TTFont

from apps.chargeback.exports import right_to_left

_WIDE = "FiraGO"
# PDF readers bring these fonts themselves. Each has the letters of the encoding beside it.
_JAPANESE = ("shift_jis", "HeiseiKakuGo-W5")
_EAST_ASIAN = [("gb2312", "STSong-Light"), _JAPANESE, ("gbk", "STSong-Light"), ("cp949", "HYGothic-Medium")]
_KANA = re.compile("[\u3041-\u30ff]")


def markup(text: str, size: float, width: float) -> str:
    """For a Paragraph, which would read what people typed as tags. It must have at least this width."""
    shown = "".join(char if char.isprintable() or char == "\n" else " " for char in normalize("NFC", text))
    return "<br/>".join(_in_fonts(line) for paragraph in shown.split("\n") for line in _lines(paragraph, size, width))


def needs_readers_font(text: str) -> bool:
    return any(_font_of(char, _EAST_ASIAN) not in ("", _WIDE) for char in text)


def _lines(paragraph: str, size: float, width: float) -> list[str]:
    """Text from right to left is broken before it is turned round, or its last words would come on top."""
    if not right_to_left.occurs_in(paragraph):
        return [paragraph]
    lines = simpleSplit(right_to_left.joined(paragraph, _wide_letters()), _WIDE, size, width)
    return [right_to_left.as_drawn(line, from_right=right_to_left.begins(paragraph)) for line in lines]


def _in_fonts(line: str) -> str:
    # Chinese and Japanese share letters and draw them differently, so a line keeps to one font where it can.
    foreign = [char for char in line if not char.encode("cp1252", "ignore")]
    fonts = [_JAPANESE, *_EAST_ASIAN] if _KANA.search(line) else _EAST_ASIAN
    fonts = sorted(fonts, key=lambda font: sum(not char.encode(font[0], "ignore") for char in foreign))
    runs = ((font, escape("".join(chars))) for font, chars in groupby(line, lambda char: _font_of(char, fonts)))
    return "".join(f'<font name="{font}">{run}</font>' if font else run for font, run in runs)


def _font_of(char: str, east_asian: list[tuple[str, str]]) -> str:
    if char.encode("cp1252", "ignore"):
        return ""
    if ord(char) not in _wide_letters():
        for encoding, font in east_asian:
            if char.encode(encoding, "ignore"):
                return _east_asian(font)
    return _WIDE


@cache
def _wide_letters() -> Container[int]:
    # Imported here because it unpacks megabytes, and most statements need none of it.
    import pymupdf_fonts

    font = TTFont(_WIDE, BytesIO(pymupdf_fonts.myfont("figo")))
    pdfmetrics.registerFont(font)
    return font.face.charToGlyph


@cache
def _east_asian(name: str) -> str:
    pdfmetrics.registerFont(UnicodeCIDFont(name))
    return name
