from datetime import date

from django.urls import path, register_converter

from apps.chargeback import api, views


class MonthConverter:
    """YYYY-MM, as its first day."""

    regex = "[123][0-9]{3}-[0-9]{2}"

    def to_python(self, text: str) -> date:
        return date.fromisoformat(f"{text}-01")

    def to_url(self, day: date) -> str:
        return f"{day:%Y-%m}"


register_converter(MonthConverter, "billing_month")

_MONTH = "billing/months/<billing_month:month>/"
_POOL = "billing/pools/<slug:slug>/"
_TENANT = "tenants/<slug:slug>/"
_STATEMENT = _TENANT + "statements/<billing_month:month>/"

urlpatterns = [
    path("billing/months/", views.Months.as_view(), name="billing-months"),
    path(_MONTH, views.MonthOverview.as_view(), name="billing-month"),
    path(_MONTH + "statements/", views.MonthStatements.as_view(), name="month-statements"),
    path(_MONTH + "exports/<slug:kind>/", views.MonthExport.as_view(), name="month-export"),
    path(_MONTH + "close/", views.Close.as_view(), name="month-close"),
    path(_MONTH + "reopen/", views.Reopen.as_view(), name="month-reopen"),
    path(_MONTH + "issue/", views.Issue.as_view(), name="month-issue"),
    path(_MONTH + "showback/", views.SetMode.as_view(showback=True), name="month-showback"),
    path(_MONTH + "chargeback/", views.SetMode.as_view(), name="month-chargeback"),
    path("billing/pools/", views.Pools.as_view(), name="billing-pools"),
    path(_POOL, views.PoolPage.as_view(), name="billing-pool"),
    path(_POOL + "method/", views.SetMethod.as_view(), name="pool-method"),
    path(_POOL + "costs/new/", views.SaveCost.as_view(), name="pool-cost-add"),
    path(_POOL + "costs/<int:pk>/", views.SaveCost.as_view(), name="pool-cost-edit"),
    path(_POOL + "costs/<int:pk>/remove/", views.RemoveCost.as_view(), name="pool-cost-remove"),
    path("billing/adjustments/", views.Adjustments.as_view(), name="adjustments"),
    path("billing/adjustments/new/", views.Adjust.as_view(), name="adjustment-add"),
    path("billing/adjustments/<int:pk>/withdraw/", views.WithdrawAdjustment.as_view(), name="adjustment-withdraw"),
    path("billing/settings/", views.Settings.as_view(), name="billing-settings"),
    path("billing/settings/edit/", views.ChangeSettings.as_view(), name="billing-settings-edit"),
    path(_TENANT + "statements/", views.Statements.as_view(), name="tenant-statements"),
    path(_TENANT + "billing/", views.ChangeDetails.as_view(), name="tenant-billing"),
    path(_TENANT + "cost-centre/", views.ChangeCostCentre.as_view(), name="tenant-cost-centre"),
    path(_STATEMENT, views.StatementPage.as_view(), name="statement"),
    path(_STATEMENT + "pdf/", views.StatementPdf.as_view(), name="statement-pdf"),
    path(_STATEMENT + "send/", views.SendAgain.as_view(), name="statement-send"),
]

api_patterns = [
    path("billing/months/", api.Months.as_view()),
    path(_MONTH, api.OneMonth.as_view()),
    path(_MONTH + "analysis/", api.Analysis.as_view()),
    path(_MONTH + "exports/<slug:kind>/", api.Export.as_view()),
    path(_MONTH + "close/", api.Close.as_view()),
    path(_MONTH + "reopen/", api.Reopen.as_view()),
    path(_MONTH + "issue/", api.Issue.as_view()),
    path(_POOL + "methods/", api.Methods.as_view()),
    path(_POOL + "costs/", api.PoolCosts.as_view()),
    path(_POOL + "costs/<int:pk>/", api.OnePoolCost.as_view()),
    path("billing/adjustments/", api.Adjustments.as_view()),
    path("billing/adjustments/<int:pk>/", api.OneAdjustment.as_view()),
    path("billing/settings/", api.Settings.as_view()),
    path(_TENANT + "statements/", api.Statements.as_view()),
    path(_TENANT + "billing/", api.Details.as_view()),
    path(_TENANT + "cost-centre/", api.CostCentre.as_view()),
    path(_STATEMENT, api.OneStatement.as_view()),
    path(_STATEMENT + "pdf/", api.StatementPdf.as_view()),
    path(_STATEMENT + "send/", api.SendAgain.as_view()),
]
