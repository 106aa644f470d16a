"""Finance's pages, and a tenant's Statements tab."""

from decimal import Decimal
from functools import cached_property
from typing import Any

import django_filters
import django_tables2 as tables
from django.conf import settings
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.forms import model_to_dict
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils.decorators import method_decorator

from apps.catalog.models import Pool
from apps.chargeback import analysis, charts, services
from apps.chargeback.allocation import allocate
from apps.chargeback.analysis import outlook
from apps.chargeback.books import (
    Book,
    MonthTotals,
    billing_months,
    objection_to_closing,
    objection_to_issuing,
    settled_totals,
    why_not_billed,
)
from apps.chargeback.choices import PoolLineKind
from apps.chargeback.drafts import Sources, book_of, draft
from apps.chargeback.exports.files import MONTH_FILES, statement_file
from apps.chargeback.forms import (
    AdjustmentForm,
    CloseForm,
    CostCentreForm,
    CostForm,
    DetailsForm,
    MethodForm,
    SettingsForm,
)
from apps.chargeback.models import Adjustment, BillingDetails, BillingSettings, Month, PoolCost, PoolMethod, Statement
from apps.chargeback.money import total, written
from apps.chargeback.selectors import reconcile, require_reader, statement_for
from apps.chargeback.services import change_settings, send_again, set_details, warnings_of
from apps.common.lists import ListPage, NamesColumn, NumberColumn, Search
from apps.common.permissions import Permission
from apps.common.views import Button, Crumb, FormPage, Page, Titled
from apps.tenants.models import Tenant
from apps.tenants.services.tenants import set_cost_centre
from apps.tenants.views.base import OneTenant
from apps.usage import clock
from apps.usage.charts.assets import allow_plotly


class OneMonth(Titled):
    permission = Permission.VIEW_COSTS

    @cached_property
    def month(self) -> Month:
        return Month.objects.of(self.kwargs["month"])

    @cached_property
    def sources(self) -> Sources:
        return Sources()

    @cached_property
    def book(self) -> Book:
        return book_of(self.month, self.sources)

    @property
    def title(self) -> str:
        return str(self.month)

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Months", reverse("billing-months")), (str(self.month), self.month.get_absolute_url())]


# Columns


class AmountColumn(NumberColumn):
    """In the currency of its row, which a later change of the setting leaves alone."""

    def render(self, value: Decimal, record: Any) -> str:  # type: ignore[override]
        return written(value, record.currency)


# What finance reads.


# Each open month has to be worked out, so a long backlog shows figures for its latest only.
ESTIMATED_MONTHS = 3


@method_decorator(allow_plotly, name="get")
class Months(Page):
    title = "Months"
    intro = "In each month, the statements and what is unallocated add up to the pools' costs."
    template_name = "chargeback/months.html"
    permission = Permission.VIEW_COSTS

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        sources, months = Sources(), billing_months()
        totals, ahead = settled_totals(months), None
        for place in range(len(months))[-ESTIMATED_MONTHS:]:
            if months[place].is_open:
                book = draft(months[place], sources)
                totals[place], ahead = MonthTotals(book.month, book.pool_cost, book.unallocated), outlook(book, sources)
        trend = charts.trend(totals, ahead)
        return super().get_context_data(totals=totals[::-1], trend=trend, started=sources.settings.starts_on)


class MonthTab(OneMonth):
    @property
    def crumbs(self) -> list[Crumb]:
        return super().crumbs[:1]

    @cached_property
    def objection(self) -> str:
        return objection_to_closing(self.month)

    @cached_property
    def not_billed(self) -> str:
        return why_not_billed(self.month)


@method_decorator(allow_plotly, name="get")
class MonthOverview(MonthTab, Page):
    template_name = "chargeback/month.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        book = self.book
        pools, ahead = analysis.pool_results(book), outlook(book, self.sources)
        return super().get_context_data(
            book=book,
            pools=pools,
            suggestions=[pool for pool in pools if pool.break_even],
            adjusted=analysis.adjusted(book),
            outlook=ahead,
            warnings=warnings_of(book, self.sources),
            charts=charts.month_charts(book, pools, ahead),
        )


class StatementTable(tables.Table):
    tenant_name = tables.Column("Tenant", linkify=True)
    number = tables.Column(attrs={"td": {"class": "nowrap"}})
    cost_centres = NamesColumn("Cost centres")
    adjusted = AmountColumn("Adjustments", default="")
    total = AmountColumn()
    budget = AmountColumn()


class StatementFilter(django_filters.FilterSet):
    q = django_filters.CharFilter(label="Search", method="search")

    def search(self, tenants: QuerySet[Tenant], _: str, text: str) -> QuerySet[Tenant]:
        """`MonthStatements` looks in the statements themselves, which say what held in their month."""
        return tenants


class MonthStatements(MonthTab, ListPage):
    template_name = "chargeback/month_statements.html"
    filterset_class = StatementFilter
    empty = "No tenant has anything to pay in this month."

    def get_queryset(self) -> QuerySet[Tenant]:
        return Tenant.objects.all()

    def get_table(self) -> StatementTable:
        text = self.request.GET.get("q", "").strip().lower()

        def matches(each: Statement) -> bool:
            words = (each.tenant_name, each.tenant.name, each.tenant.slug, each.number, *each.cost_centres)
            return any(text in word.lower() for word in words)

        return StatementTable(list(filter(matches, self.book.statements)))


class MonthExport(OneMonth):
    def get(self, request: HttpRequest, kind: str, **kwargs: Any) -> HttpResponse:
        if kind not in MONTH_FILES:
            raise Http404
        try:
            return MONTH_FILES[kind](self.book).response()
        except ValidationError as error:
            messages.error(request, " ".join(error.messages))
            return redirect(self.month)


# The steps of a month's end.


class MonthChange(OneMonth):
    permission = Permission.MANAGE_BILLING

    def next_page(self) -> Month:
        return self.month


class MonthEndStep(MonthChange, FormPage):
    template_name = "chargeback/step.html"

    @cached_property
    def warnings(self) -> list[str]:
        return warnings_of(self.book, self.sources)


class Close(MonthEndStep):
    intro = "Closing stores these figures for you to check. You can reopen the month until you issue it."
    form_class = CloseForm
    submit_label = "Close month"

    @property
    def title(self) -> str:
        return f"Close {self.month}"

    @cached_property
    def objection(self) -> str:
        return objection_to_closing(self.month)

    def perform(self, form: CloseForm) -> HttpResponse:
        month = services.close(self.user, self.month.first_day, **form.cleaned_data)
        return self.done(f"{month} is closed. Check the statements, then issue them.", month)

    def form_invalid(self, form: CloseForm) -> HttpResponse:
        # The refusal goes on to list the warnings, for the API. This page has them already.
        del form.errors.get("accept_warnings", [])[1:]
        return super().form_invalid(form)


class Issue(MonthEndStep):
    intro = "Each statement gets its number and goes to its tenant. From then on only an adjustment can correct it."
    submit_label = "Issue statements"

    @property
    def title(self) -> str:
        return f"Issue the statements for {self.month}"

    @cached_property
    def objection(self) -> str:
        return objection_to_issuing(self.month)

    def perform(self, form: Any) -> HttpResponse:
        return self.done("The statements are issued.", services.issue(self.user, self.month.first_day))


class Reopen(MonthChange, Button):
    def perform(self) -> str:
        return f"{services.reopen(self.user, self.month.first_day)} is open again."


class SetMode(MonthChange, Button):
    showback = False

    def perform(self) -> str:
        month = services.set_showback(self.user, self.month.first_day, self.showback)
        return f"{month} is {month.mode}."


# Adjustments


class AdjustmentTable(tables.Table):
    made_at = tables.DateColumn(verbose_name="Made", format="j M Y")
    tenant = tables.Column(order_by="tenant__name", linkify=("tenant-statements", [tables.A("tenant__slug")]))
    amount = AmountColumn()
    reason = tables.Column(orderable=False, attrs={"td": {"class": "sentence"}})
    corrects = tables.Column(accessor="corrects__number", verbose_name="Corrects", attrs={"td": {"class": "nowrap"}})
    made_by = tables.Column("By")
    landed_on = tables.Column("Lands on", linkify=True, orderable=False, default="The next open month")
    actions = tables.TemplateColumn(
        template_name="chargeback/adjustment_actions.html", verbose_name="", orderable=False, exclude_from_export=True
    )

    def value_tenant(self, value: Any) -> str:
        return str(value)

    def render_landed_on(self, value: Any) -> str:
        return str(value.month)


def _flag(choice: str) -> bool:
    return choice == "1"


class AdjustmentFilter(django_filters.FilterSet):
    q = Search("tenant__name", "reason", "corrects__number")
    waiting = django_filters.TypedChoiceFilter(
        "line", "isnull", label="State", choices=[("", "All"), (1, "Waiting"), (0, "Landed")], coerce=_flag
    )


class Adjustments(ListPage):
    title = "Credits and corrections"
    intro = "Each lands on a statement of the next open month. Late logs and backdated changes get there by themselves."
    template_name = "chargeback/adjustments.html"
    permission = Permission.VIEW_COSTS
    table_class = AdjustmentTable
    filterset_class = AdjustmentFilter
    empty = "None has been made."

    def get_queryset(self) -> QuerySet[Adjustment]:
        return Adjustment.objects.select_related(
            "tenant", "corrects", "line__statement__month", "line__statement__tenant"
        )


class Adjust(FormPage):
    title = "Make a credit or a correction"
    intro = "It lands on the tenant's statement for the next open month. The platform bears the difference."
    permission = Permission.MANAGE_BILLING
    form_class = AdjustmentForm

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Credits and corrections", reverse("adjustments"))]

    def get_initial(self) -> dict[str, Any]:
        return {"direction": "credit"} | {name: self.request.GET.get(name) for name in ("tenant", "corrects")}

    def perform(self, form: AdjustmentForm) -> HttpResponse:
        values = dict(form.cleaned_data)
        if values.pop("direction") == "credit":
            values["amount"] = -values["amount"]
        return self.done(f"{services.adjust(self.user, **values)} is saved.", "adjustments")


class WithdrawAdjustment(Button):
    permission = Permission.MANAGE_BILLING

    def perform(self) -> str:
        services.withdraw_adjustment(self.user, get_object_or_404(Adjustment, pk=self.kwargs["pk"]))
        return "It is withdrawn."

    def next_page(self) -> str:
        return "adjustments"


# Pools' costs and methods


class Pools(Page):
    title = "Pool costs"
    intro = "What each pool costs in the whole of this month, and how it is charged today."
    template_name = "chargeback/pools.html"
    permission = Permission.VIEW_COSTS

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        sources, month = Sources(), Month.objects.of(clock.today())
        period = sources.period(month, whole=True)
        costs = allocate(period, sources.facts(period), []).costs

        def cost(pool: Pool, kind: PoolLineKind) -> Any:
            return total((each.amount for each in costs if (each.pool, each.kind) == (pool.slug, kind)), month.unit)

        rows = [
            {
                "pool": pool,
                "method": sources.method(pool, clock.today()),
                "recurring": cost(pool, PoolLineKind.RECURRING),
                "one_time": cost(pool, PoolLineKind.ONE_TIME),
            }
            for pool in sources.pools.values()
        ]
        return super().get_context_data(rows=rows, currency=month.currency)


class OnePool(Titled):
    permission = Permission.MANAGE_BILLING

    @cached_property
    def pool(self) -> Pool:
        return get_object_or_404(Pool, slug=self.kwargs["slug"])

    @cached_property
    def cost(self) -> PoolCost:
        if "pk" not in self.kwargs:
            return PoolCost(pool=self.pool)
        return get_object_or_404(self.pool.costs, pk=self.kwargs["pk"])

    @property
    def page(self) -> str:
        return reverse("billing-pool", args=[self.pool.slug])

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Pool costs", reverse("billing-pools")), (self.pool.name, self.page)]


class PoolPage(OnePool, Page):
    template_name = "chargeback/pool.html"
    intro = "A change that reaches into a closed month becomes an adjustment in the next open one."
    permission = Permission.VIEW_COSTS

    @property
    def title(self) -> str:
        return f"Costs of {self.pool}"

    @property
    def crumbs(self) -> list[Crumb]:
        return super().crumbs[:1]

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        costs = self.pool.costs.all()
        return super().get_context_data(
            recurring=[cost for cost in costs if not cost.one_time],
            one_time=[cost for cost in costs if cost.one_time],
            methods=Sources().methods(self.pool),
            currency=settings.CURRENCY,
        )


class SaveCost(OnePool, FormPage):
    template_name = "chargeback/cost.html"
    form_class = CostForm

    @property
    def title(self) -> str:
        return "Change a cost" if "pk" in self.kwargs else "Add a cost"

    def get_initial(self) -> dict[str, Any]:
        if not self.cost.pk:
            return {"starts_on": clock.today().replace(day=1)}
        return model_to_dict(self.cost, PoolCost.EDITABLE) | {"amount": f"{self.cost.amount.normalize():f}"}

    def perform(self, form: CostForm) -> HttpResponse:
        services.save_cost(self.user, self.cost, **form.cleaned_data)
        return self.done("The cost is saved.", self.page)


class RemoveCost(OnePool, FormPage):
    intro = "Closed months that had it are corrected in the next open one. To stop it from a day on, end it instead."
    submit_label = "Remove cost"
    dangerous = True

    @property
    def title(self) -> str:
        return f"Remove {self.cost.name}"

    def perform(self, form: Any) -> HttpResponse:
        services.remove_cost(self.user, self.cost)
        return self.done("The cost is removed.", self.page)


class SetMethod(OnePool, FormPage):
    title = "Choose how it is charged"
    template_name = "chargeback/method.html"
    form_class = MethodForm

    def get_initial(self) -> dict[str, Any]:
        latest = Sources().methods(self.pool)[0]
        return model_to_dict(latest, PoolMethod.EDITABLE) | {"starts_on": clock.today().replace(day=1)}

    def perform(self, form: MethodForm) -> HttpResponse:
        given = {name: value for name, value in form.cleaned_data.items() if value is not None}
        services.set_method(self.user, self.pool, **given)
        return self.done("The method is set.", self.page)


# Settings


class Settings(Page):
    title = "Billing settings"
    template_name = "chargeback/settings.html"
    permission = Permission.VIEW_COSTS

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(
            chosen=BillingSettings.load(), currency=settings.CURRENCY, time_zone=settings.TIME_ZONE
        )


class ChangeSettings(FormPage):
    title = "Change the billing settings"
    intro = "Months that are closed keep what they had."
    permission = Permission.MANAGE_BILLING
    form_class = SettingsForm

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Billing settings", reverse("billing-settings"))]

    def get_initial(self) -> dict[str, Any]:
        return model_to_dict(BillingSettings.load(), BillingSettings.EDITABLE)

    def perform(self, form: SettingsForm) -> HttpResponse:
        change_settings(self.user, **form.cleaned_data)
        return self.done("The billing settings are saved.", "billing-settings")


# A tenant's Statements tab.


class TenantBilling(OneTenant):
    def check_tenant(self, tenant: Tenant) -> None:
        require_reader(self.user, tenant)

    @property
    def crumbs(self) -> list[Crumb]:
        return [*super().crumbs, ("Statements", self.url("tenant-statements"))]


class Statements(TenantBilling, Page):
    template_name = "chargeback/tenant.html"

    @property
    def title(self) -> str:
        return f"Statements of {self.tenant}"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        issued = self.tenant.statements.exclude(number="").select_related("month").order_by("-month__first_day")
        return super().get_context_data(
            issued=issued,
            unissued=[month for month in billing_months()[::-1] if not month.issued],
            details=BillingDetails.of(self.tenant),
            former=self.tenant.former_cost_centres.reverse(),
        )


class OneStatement(TenantBilling):
    @cached_property
    def month(self) -> Month:
        return Month.objects.of(self.kwargs["month"])

    @cached_property
    def statement(self) -> Statement | None:
        return statement_for(self.user, self.tenant, self.month)


class StatementPage(OneStatement, Page):
    template_name = "chargeback/statement.html"

    @property
    def title(self) -> str:
        return f"{'Statement' if self.month.issued else 'Estimate'} for {self.month}"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        statement = self.statement
        if statement is None:
            return super().get_context_data(month=self.month)
        later = self.tenant.statements.exclude(number="").filter(lines__for_month=self.month.first_day)
        return super().get_context_data(
            month=statement.month,
            statement=statement,
            steps=reconcile(statement),
            corrected_by=later.exclude(month__first_day=self.month.first_day).select_related("month").distinct(),
            usage_period=self.usage_period,
        )

    @property
    def has_mail(self) -> bool:
        return bool(settings.MAIL_SERVER)

    @property
    def usage_period(self) -> str:
        """The Usage tab's name for this month, if it has one."""
        this_month = clock.today().replace(day=1)
        if self.month.first_day == this_month:
            return "this-month"
        return "last-month" if self.month.last_day + clock.DAY == this_month else ""


class StatementPdf(OneStatement):
    def get(self, request: HttpRequest, **kwargs: Any) -> HttpResponse:
        if self.statement is None:
            raise Http404
        return statement_file(self.statement).response()


class SendAgain(OneStatement, Button):
    permission = Permission.MANAGE_BILLING

    def perform(self) -> str:
        send_again(self.user, get_object_or_404(self.tenant.statements, month__first_day=self.month.first_day))
        return "The statement is being sent again."

    def next_page(self) -> str:
        return self.url("statement", self.month.first_day)


class ChangeDetails(TenantBilling, FormPage):
    title = "Change the billing details"
    form_class = DetailsForm

    def check_tenant(self, tenant: Tenant) -> None:
        tenant.require_owner(self.user, or_holder_of=Permission.MANAGE_BILLING)

    def get_form_kwargs(self) -> dict[str, Any]:
        return super().get_form_kwargs() | {"for_finance": self.user.can(Permission.MANAGE_BILLING)}

    def get_initial(self) -> dict[str, Any]:
        return model_to_dict(BillingDetails.of(self.tenant))

    def perform(self, form: DetailsForm) -> HttpResponse:
        set_details(self.user, self.tenant, **form.cleaned_data)
        return self.done("The billing details are saved.", self.url("tenant-statements"))


class ChangeCostCentre(TenantBilling, FormPage):
    title = "Change the cost centre"
    permission = Permission.MANAGE_BILLING
    form_class = CostCentreForm

    def get_initial(self) -> dict[str, Any]:
        return {"cost_centre": self.tenant.cost_centre}

    def perform(self, form: CostCentreForm) -> HttpResponse:
        values = form.cleaned_data
        set_cost_centre(self.user, self.tenant, values["cost_centre"], starts_on=values["starts_on"])
        return self.done("The cost centre is saved.", self.url("tenant-statements"))
