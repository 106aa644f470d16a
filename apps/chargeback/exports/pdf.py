"""A statement as a PDF, the same for every reader. It is slow to import, so import it where it is used."""

from io import BytesIO
from typing import Any
from zoneinfo import ZoneInfo

from reportlab.lib.colors import HexColor
from reportlab.lib.enums import TA_RIGHT
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.units import mm
from reportlab.platypus import Flowable, Paragraph, SimpleDocTemplate, Spacer, Table

from apps.chargeback.exports.lettering import markup, needs_readers_font
from apps.chargeback.models import Line, Statement
from apps.chargeback.money import written
from apps.chargeback.templatetags.chargeback import day_span, quantity
from apps.common.templatetags.ui import price

_MARGIN = 18 * mm
_MUTED, _RULE = HexColor("#586173"), HexColor("#dfe3ea")
_TEXT = ParagraphStyle("text", fontName="Helvetica", fontSize=8.5, leading=11.5)
_SMALL = ParagraphStyle("small", _TEXT, fontSize=7.5, leading=10, textColor=_MUTED)
_BOLD = ParagraphStyle("bold", _TEXT, fontName="Helvetica-Bold", fontSize=10, leading=14)
_TITLE = ParagraphStyle("title", _BOLD, fontSize=18, leading=26)
_FIGURE = ParagraphStyle("figure", _TEXT, alignment=TA_RIGHT)
_SMALL_FIGURE = ParagraphStyle("small figure", _SMALL, alignment=TA_RIGHT)
_TOTAL = ParagraphStyle("total", _BOLD, alignment=TA_RIGHT)
_COLUMNS = [width * mm for width in (60, 22, 22, 26, 20, 24)]
_PARTY = sum(_COLUMNS) / 3
_FLUSH: list[Any] = [("VALIGN", (0, 0), (-1, -1), "TOP"), ("LEFTPADDING", (0, 0), (0, -1), 0)]


def render(statement: Statement) -> bytes:
    file, month = BytesIO(), statement.month
    # A frame pads its content by 6 points.
    margins: dict[str, Any] = dict.fromkeys(("leftMargin", "rightMargin", "topMargin", "bottomMargin"), _MARGIN - 6)
    document = SimpleDocTemplate(file, pagesize=A4, title=str(statement), author=month.issuer, invariant=1, **margins)

    def foot(canvas: Any, _: Any) -> None:
        canvas.setFont("Helvetica", 7.5)
        canvas.setFillColor(_MUTED)
        canvas.drawRightString(A4[0] - _MARGIN, 10 * mm, f"{statement}, page {canvas.getPageNumber()}")

    rates = (
        f"Amounts are in {month.currency}, and each line is rounded once. Rates are for a million tokens, or for a "
        f"day of a dedicated pool. Days are those of {month.time_zone}. The portal has each line's use by day."
    )
    story = [*_head(statement), _lines(statement), Spacer(0, 6 * mm), _text(rates, _SMALL)]
    document.build(story, onFirstPage=foot, onLaterPages=foot)
    return file.getvalue()


def _text(text: str, style: ParagraphStyle = _TEXT, column: float = _PARTY) -> Paragraph:
    # A cell is padded by 6 points on each side.
    return Paragraph(markup(text, style.fontSize, column - 12), style)


def _head(statement: Statement) -> list[Flowable]:
    month = statement.month
    # A reader that lacks the name's font leaves it blank.
    short_name = statement.tenant.slug if needs_readers_font(statement.tenant_name) else ""
    to = [statement.tenant_name, short_name, ", ".join(statement.cost_centres), statement.reference]
    about = [f"{day_span(month.billed_from or month.first_day, month.last_day)} {month.last_day.year}"]
    if month.issued_at:
        about.append(f"Issued on {month.issued_at.astimezone(ZoneInfo(month.time_zone)):%-d %B %Y}")
    else:
        about.append("Not issued. These figures may still change.")
    if month.showback:
        about.append("Showback: for information, with nothing to pay.")
    blocks = {"From": [month.issuer, month.issuer_details], "To": to, "Period": about}
    cells = [[_text(title, _SMALL), _text("\n".join(filter(None, parts)))] for title, parts in blocks.items()]
    parties = Table([cells], [_PARTY] * 3, style=_FLUSH, splitInRow=1)
    return [_text(str(statement), _TITLE), Spacer(0, 4 * mm), parties, Spacer(0, 8 * mm)]


def _lines(statement: Statement) -> Table:
    words = [_text(word, _SMALL) for word in ("Item", "Cost centre", "Days")]
    rows: list[list[Any]] = [[*words, *(_text(word, _SMALL_FIGURE) for word in ("Quantity", "Rate", "Amount"))]]
    rows += map(_row, statement.charges)
    if adjustments := statement.adjustments:
        rows += [[_text("Adjustments", _BOLD)], *map(_row, adjustments)]
    rows.append([_text("Total", _BOLD), "", "", _text(written(statement.total, statement.month.currency), _TOTAL)])
    style = [
        *_FLUSH,
        ("RIGHTPADDING", (-1, 0), (-1, -1), 0),
        ("RIGHTPADDING", (3, -1), (-1, -1), 0),
        ("LINEBELOW", (0, 0), (-1, -2), 0.5, _RULE),
        ("LINEABOVE", (0, -1), (-1, -1), 1, _MUTED),
        ("SPAN", (3, -1), (-1, -1)),
    ]
    return Table([row + [""] * (len(_COLUMNS) - len(row)) for row in rows], _COLUMNS, style=style, repeatRows=1)


def _row(line: Line) -> list[Any]:
    where = " on ".join(filter(None, (line.model, line.pool_name)))
    notes = (where and f"{where}.", " ".join(line.explanation.split()), line.corrects and f"Corrects {line.corrects}.")
    measure = [_text(quantity(line.quantity), _FIGURE), _text(line.unit, _SMALL_FIGURE)] if line.quantity else ""
    return [
        [_text(str(line)), _text(" ".join(filter(None, notes)), _SMALL)],
        _text(line.cost_centre, column=_COLUMNS[1]),
        _text(day_span(line.first_day, line.last_day)),
        measure,
        _text("" if line.price is None else price(line.price), _FIGURE),
        _text(f"{line.amount:,f}", _FIGURE),
    ]
