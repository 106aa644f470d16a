"""The charts of the fleet's page."""

from apps.usage.charts import usage
from apps.usage.charts.chart import Chart, Colour, Mark, Series
from apps.usage.charts.ranking import RankingChart
from apps.usage.fleet import Fleet
from apps.usage.templatetags.usage import count, counted, milliseconds

RANKED = 10


def charts(fleet: Fleet) -> list[Chart]:
    rankings = [chart for chart in (_busiest(fleet), _slowest(fleet)) if chart.names]
    over_time = (usage.requests, usage.tokens, usage.hit_ratio, usage.cost)
    return [usage.ttft(fleet), *rankings, *(chart(fleet) for chart in over_time)]


def _busiest(fleet: Fleet) -> RankingChart:
    rows = [row for row in fleet.rows if row.usage.calls][:RANKED]
    return RankingChart(
        id="busiest",
        title="Busiest tenants",
        note=counted(sum(row.usage.calls for row in rows), "call"),
        value_title="Calls",
        label_title="Tenant",
        names=[row.tenant.name for row in rows],
        series=[Series("Calls", [row.usage.calls for row in rows], count)],
    )


def _slowest(fleet: Fleet) -> RankingChart:
    timed = [row for row in fleet.rows if row.usage.ttft.samples]
    rows = sorted(timed, key=lambda row: row.usage.ttft.p95 or 0, reverse=True)[:RANKED]
    return RankingChart(
        id="slowest",
        title="Slowest tenants",
        note=counted(sum(row.usage.ttft.samples for row in rows), "sample"),
        value_title="TTFT at p95 (ms)",
        label_title="Tenant",
        names=[row.tenant.name for row in rows],
        series=[
            Series("p95", [row.usage.ttft.p95 for row in rows], milliseconds, colour=Colour.PURPLE),
            Series("Objective", [row.tenant.ttft_objective_ms for row in rows], milliseconds, Mark.TABLE_ONLY),
            Series("Samples", [row.usage.ttft.samples for row in rows], count, Mark.TABLE_ONLY),
        ],
    )
