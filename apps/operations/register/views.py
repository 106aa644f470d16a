from functools import cached_property
from typing import Any

from django.http import Http404, HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.formats import date_format

from apps.common import spreadsheets
from apps.common.permissions import Permission
from apps.common.views import Crumb, FormPage, Page, Titled
from apps.operations.register import services
from apps.operations.register.facts import facts_of
from apps.operations.register.forms import AssignForm, DoneForm, NamePeopleForm
from apps.operations.register.models import Duty

SHOWN_COMPLETIONS = 20


class Register(Page):
    title = "Recurring tasks"
    intro = "The work that keeps tenants apart after go-live. Each task has one accountable person and a due date."
    template_name = "operations/register/register.html"

    def check_access(self) -> None:
        services.require_reader(self.user)

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        duties = Duty.objects.register()
        if (kind := request.GET.get("export")) in spreadsheets.FORMATS:
            return spreadsheets.download("recurring-tasks", kind, [Duty.COLUMNS, *(duty.as_row() for duty in duties)])
        unowned = [duty for duty in duties if duty.vacancy]
        return self.render_to_response(self.get_context_data(duties=duties, unowned=unowned))


class InRegister(Titled):
    @property
    def crumbs(self) -> list[Crumb]:
        return [(Register.title, reverse("duties"))]

    @cached_property
    def duty(self) -> Duty:
        try:
            return Duty.objects.of_kind(self.kwargs["kind"])
        except Duty.DoesNotExist:
            raise Http404 from None


class NamePeople(InRegister, FormPage):
    title = "Name who is accountable"
    intro = "For each task that has no owner. A new task first falls due one interval from today."
    template_name = "operations/register/name_people.html"
    permission = Permission.ASSIGN_DUTIES
    form_class = NamePeopleForm

    def get_form_kwargs(self) -> dict[str, Any]:
        unowned = [duty for duty in Duty.objects.register() if duty.vacancy]
        return super().get_form_kwargs() | {"duties": unowned, "user": self.user}

    def perform(self, form: NamePeopleForm) -> HttpResponse:
        services.assign_all(self.user, form.cleaned_data)
        return self.done("Saved. Each person is reminded before their task is due.", "duties")


class DutyPage(InRegister, FormPage):
    """What to do, how things stand, and the form that records it as done."""

    template_name = "operations/register/duty.html"
    form_class = DoneForm

    def check_access(self) -> None:
        services.require_reader(self.user)
        if self.request.method == "POST":
            services.require_doer(self.user, self.duty)

    @property
    def title(self) -> str:
        return str(self.duty)

    @property
    def intro(self) -> str:
        return self.duty.guide.why

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        context = super().get_context_data(duty=self.duty, can_do=self.duty.can_be_done_by(self.user), **kwargs)
        if self.user.can(Permission.VIEW_INFRASTRUCTURE):
            context["facts"] = facts_of(self.duty.kind)
            context["held"] = set(filter(self.user.can, Permission))
            context["completions"] = self.duty.completions.select_related("done_by")[:SHOWN_COMPLETIONS]
        return context

    def perform(self, form: DoneForm) -> HttpResponse:
        services.record_done(self.user, self.duty.kind, **form.cleaned_data)
        return self.done(f"Recorded. It is next due on {date_format(self.duty.due_if_done_today)}.", self.duty)


class Assign(InRegister, FormPage):
    permission = Permission.ASSIGN_DUTIES
    form_class = AssignForm

    @property
    def title(self) -> str:
        return f"{self.duty}: who and when"

    @property
    def crumbs(self) -> list[Crumb]:
        return [*super().crumbs, (str(self.duty), self.duty.get_absolute_url())]

    def get_form_kwargs(self) -> dict[str, Any]:
        return super().get_form_kwargs() | {"duty": self.duty}

    def perform(self, form: AssignForm) -> HttpResponse:
        duty = services.assign(self.user, self.duty.kind, **form.cleaned_data)
        return self.done(f"{duty.accountable} is accountable.", duty)
