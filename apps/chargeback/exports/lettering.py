"""Text for a PDF, in fonts that have its letters. Helvetica needs no embedding, but has only Western Europe's."""

from collections.abc import Container
from functools import cache
from io import BytesIO
from itertools import groupby
from unicodedata import normalize
from xml.sax.saxutils import escape

from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.ttfonts import TTFont

_WIDE = "FiraGO"
# PDF readers bring these fonts themselves. Each has the letters of the encoding beside it.
_EAST_ASIAN = {
    "gb2312": "STSong-Light",
    "shift_jis": "HeiseiKakuGo-W5",
    "gbk": "STSong-Light",
    "cp949": "HYGothic-Medium",
}


def markup(text: str) -> str:
    """For a Paragraph, which would read what people typed as tags."""
    shown = "".join(char if char.isprintable() or char == "\n" else " " for char in normalize("NFC", text))
    runs = ((font, escape("".join(chars))) for font, chars in groupby(shown, _font_of))
    return "".join(f'<font name="{font}">{run}</font>' if font else run for font, run in runs).replace("\n", "<br/>")


def _font_of(char: str) -> str:
    if char.encode("cp1252", "ignore"):
        return ""
    if ord(char) not in _wide_letters():
        for encoding, font in _EAST_ASIAN.items():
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
