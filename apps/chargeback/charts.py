"""Finance's charts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from django.conf import settings

from apps.chargeback.analysis import Outlook, PoolResult, charged_by
from apps.chargeback.books import Book, MonthTotals
from apps.chargeback.money import written
from apps.usage.charts.base import Chart, Colour, Json, Mark, RankingChart, Series, plain
from apps.usage.templatetags.usage import counted

BARS = 12
_TITLES = {"cost_centre": "Cost centre", "model": "Model", "pool": "Pool"}


@dataclass(frozen=True, kw_only=True)
class ComparisonChart(RankingChart):
    """A bar of each series for each name, side by side."""

    @property
    def figure(self) -> Json:
        figure = super().figure
        for trace in figure["data"]:
            del trace["width"]
        height = 80 + (12 * len(self.drawn) + 10) * max(len(self.names), 2)
        figure["layout"] |= {"barmode": "group", "bargap": 0.3, "height": height}
        return figure


@dataclass(frozen=True, kw_only=True)
class MonthsChart(Chart):
    """Stacked bars, one for each month."""

    months: Sequence[str]

    @property
    def labels(self) -> Sequence[str]:
        return self.months

    @property
    def figure(self) -> Json:
        shared = {"type": "bar", "x": [plain(month) for month in self.months], "hovertemplate": "%{hovertext}"}
        traces = [series.trace(y=series.points, width=0.5, **shared) for series in self.drawn]
        months = {"title": {"text": self.label_title}, "type": "category", "showgrid": False}
        layout = {"barmode": "relative", "hovermode": "x unified", "height": 260}
        return {"data": traces, "layout": layout | {"xaxis": months, "yaxis": self.value_axis()}}


def _series(name: str, values: Sequence[Decimal | None], currency: str, **options: Any) -> Series:
    return Series(name, values, partial(written, currency=currency), **options)


def _common(book: Book, label_title: str, note: str) -> dict[str, Any]:
    return {"value_title": f"Amount ({book.month.currency})", "label_title": label_title, "note": note}


def _ranking(book: Book, name: str, label: str, amounts: Sequence[tuple[str, Decimal]]) -> RankingChart:
    """The smallest share one bar, so that the bars still add up to the statements."""
    shown = list(amounts)
    if len(shown) > BARS:
        rest = shown[BARS - 1 :]
        shown[BARS - 1 :] = [(f"{len(rest):,} others", sum((amount for _, amount in rest), Decimal(0)))]
    return RankingChart(
        id=name,
        title=f"By {label.lower()}",
        names=[each for each, _ in shown],
        series=[_series("Charged", [amount for _, amount in shown], book.month.currency)],
        **_common(book, label, counted(len(book.statements), "statement")),
    )


def month_charts(book: Book, pools: Sequence[PoolResult], ahead: Outlook | None) -> list[Chart]:
    charts: list[Chart] = []
    if book.statements:
        dearest = sorted(book.statements, key=lambda each: -each.total)
        charts.append(_ranking(book, "tenant", "Tenant", [(each.tenant_name, each.total) for each in dearest]))
        charts += [_ranking(book, name, label, [*charged_by(book, name).items()]) for name, label in _TITLES.items()]
    if any(each.budget for each in book.statements):
        charts.append(_budgets(book, ahead.by_tenant if ahead else {}))
    if pools:
        charts.append(_recovery(book, pools))
    return charts


def _budgets(book: Book, expected: Mapping[str, Decimal]) -> Chart:
    budgeted = [each for each in book.statements if each.budget]
    nearest = sorted(budgeted, key=lambda each: -expected.get(each.tenant.slug, each.total) / (each.budget or 1))[:BARS]
    currency = book.month.currency
    series = [
        _series("Budget", [each.budget for each in nearest], currency, colour=Colour.GREY),
        _series("Actual", [each.total for each in nearest], currency),
    ]
    if expected:
        values = [expected.get(each.tenant.slug) for each in nearest]
        series.append(_series("Forecast", values, currency, colour=Colour.AMBER))
    note = counted(len(budgeted), "budget") + (f", of which the {BARS} most used" if len(budgeted) > BARS else "")
    names = [each.tenant_name for each in nearest]
    return ComparisonChart(
        id="budgets", title="Budget against actual", names=names, series=series, **_common(book, "Tenant", note)
    )


def _recovery(book: Book, pools: Sequence[PoolResult]) -> Chart:
    currency = book.month.currency
    return ComparisonChart(
        id="recovery",
        title="Cost recovered",
        names=[pool.name for pool in pools],
        series=[
            _series("Cost", [pool.cost for pool in pools], currency, colour=Colour.GREY),
            _series("Charged", [pool.charged for pool in pools], currency, colour=Colour.TEAL),
        ],
        **_common(book, "Pool", counted(len(pools), "pool")),
    )


def trend(totals: Sequence[MonthTotals], ahead: Outlook | None) -> Chart:
    """The running month is drawn as its forecast, since a part of a month would look like a fall."""
    currency = settings.CURRENCY
    shown = [each for each in totals if each.month.currency == currency][-BARS:]
    labels = [f"{each.month.first_day:%b %Y}" for each in shown]
    if ahead:
        shown[-1] = MonthTotals(shown[-1].month, ahead.pool_cost, ahead.unallocated)
        labels[-1] += ", forecast"
    return MonthsChart(
        id="trend",
        title="Trend",
        note=counted(len(shown), "month"),
        value_title=f"Amount ({currency})",
        label_title="Month",
        months=labels,
        series=[
            _series("Statements", [each.charged for each in shown], currency),
            _series("Unallocated", [each.unallocated for each in shown], currency, colour=Colour.GREY),
            _series("Pool costs", [each.pool_cost for each in shown], currency, mark=Mark.TABLE_ONLY),
        ],
    )
