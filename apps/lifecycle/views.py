from typing import Any

from django.conf import settings
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import pluralize
from django.urls import reverse

from apps.catalog.views import OnePool
from apps.common.permissions import Permission
from apps.common.views import FormPage
from apps.gateways.services import apply_now
from apps.isolation.models import CheckRun
from apps.lifecycle import rotation
from apps.lifecycle.forms import OffboardForm, RotateForm, StateForm, TopUpForm, WindowForm
from apps.lifecycle.services import offboard
from apps.salts.selectors import salt_in_use
from apps.salts.services import set_window
from apps.tenants.models import Tenant
from apps.tenants.services import tenants
from apps.tenants.views.base import OneTenant
from tenancy_probe.verdict import Verdict


class RotateSalt(OneTenant, FormPage):
    title = "Rotate the salt"
    intro = rotation.COLD_CACHE
    permission = Permission.ROTATE_SALTS
    form_class = RotateForm
    submit_label = "Rotate salt"

    def perform(self, form: RotateForm) -> HttpResponse:
        rotation.rotate_tenant(self.user, self.tenant, **form.cleaned_data)
        return self.done("The rotation has begun.", self.url("tenant-isolation"))


class RotatePool(OnePool, FormPage):
    title = "Rotate every salt on this pool"
    intro = "All of its tenants go cold within moments, on every pool that they use. Keep this for an incident."
    permission = Permission.ROTATE_SALTS
    form_class = RotateForm
    submit_label = "Rotate all"
    dangerous = True

    def perform(self, form: RotateForm) -> HttpResponse:
        count = len(rotation.rotate_pool(self.user, self.pool, **form.cleaned_data))
        jobs = reverse("jobs", query={"kind": "rotate_salt"})
        return self.done(f"{count} rotation{pluralize(count, ' has,s have')} begun.", jobs)


class ChooseWindow(OneTenant, FormPage):
    title = "Choose the rotation window"
    form_class = WindowForm

    def check_tenant(self, tenant: Tenant) -> None:
        tenant.require_owner(self.user, or_holder_of=Permission.ROTATE_SALTS)

    @property
    def intro(self) -> str:
        return f"Choose your quietest hours, in the time zone {settings.TIME_ZONE}. {rotation.COLD_CACHE}"

    def get_initial(self) -> dict[str, Any]:
        salt = salt_in_use(self.tenant)
        return {"window_day": salt.scope.window_day, "window_hour": salt.scope.window_hour} if salt else {}

    def perform(self, form: WindowForm) -> HttpResponse:
        set_window(self.user, self.tenant, **form.cleaned_data)
        return self.done("The window is saved.", self.url("tenant-isolation"))


class Stop(OneTenant, FormPage):
    dangerous = True

    def check_tenant(self, tenant: Tenant) -> None:
        tenant.require_owner(self.user, or_holder_of=Permission.CONTROL_TENANTS)


class Suspend(Stop):
    title = "Suspend this tenant"
    intro = "The emergency stop: all of its keys are refused at once. Nothing is deleted, and security can resume it."
    form_class = StateForm
    submit_label = "Suspend"

    def perform(self, form: StateForm) -> HttpResponse:
        tenants.suspend(self.user, self.tenant, form.cleaned_data["reason"])
        if apply_now(self.tenant):
            return self.done(f"{self.tenant} is suspended. Every gateway replica has confirmed it.", self.tenant)
        messages.warning(self.request, f"{self.tenant} is suspended, but the gateway has not confirmed it yet.")
        return redirect(self.tenant)


class Resume(OneTenant, FormPage):
    title = "Resume this tenant"
    template_name = "lifecycle/resume.html"
    permission = Permission.CONTROL_TENANTS
    form_class = StateForm
    submit_label = "Resume"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        checks = CheckRun.objects.filter(grant__tenant=self.tenant).conclusive().standing()
        return super().get_context_data(
            suspension=self.tenant.suspensions.filter(ended_at=None).first(),
            failed=checks.filter(verdict=Verdict.FAIL).first(),
            keys=self.tenant.keys.active().count(),
            **kwargs,
        )

    def perform(self, form: StateForm) -> HttpResponse:
        tenants.resume(self.user, self.tenant, form.cleaned_data["reason"])
        return self.done(f"{self.tenant} is resumed.", self.tenant)


class Offboard(Stop):
    title = "Offboard this tenant"
    form_class = OffboardForm
    submit_label = "Offboard"

    @property
    def intro(self) -> str:
        return f"The keys and the salt of {self.tenant} will be gone for good. Its history and costs are kept."

    def get_form_kwargs(self) -> dict[str, Any]:
        return super().get_form_kwargs() | {"slug": self.tenant.slug}

    def perform(self, form: OffboardForm) -> HttpResponse:
        offboard(self.user, self.tenant, **form.cleaned_data)
        return self.done(f"{self.tenant} is being offboarded.", self.tenant)


class TopUpBudget(OneTenant, FormPage):
    title = "Top up the budget"
    intro = "For an emergency, and for this month only. A lasting change goes through a request."
    permission = Permission.TOP_UP_BUDGETS
    form_class = TopUpForm
    submit_label = "Top up"

    def perform(self, form: TopUpForm) -> HttpResponse:
        tenants.top_up(self.user, self.tenant, **form.cleaned_data)
        return self.done("The budget is topped up.", self.tenant)
