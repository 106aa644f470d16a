"""The pages where administrators manage people, and security and auditors look."""

from functools import cached_property
from typing import Any

import django_filters
import django_tables2 as tables
from django.conf import settings
from django.db.models import Q, QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from apps.accounts.forms import InviteForm, RolesForm
from apps.accounts.models import LinkPurpose, PersonState, User
from apps.accounts.roles import Role
from apps.accounts.services import invitations, people
from apps.accounts.services.roles import set_roles
from apps.accounts.views.base import show_once
from apps.common.forms import ReasonForm
from apps.common.lists import BadgeColumn, ListPage, Search, YesNoColumn
from apps.common.permissions import Permission
from apps.common.views import Crumb, FormPage, Page, Titled

IN_STATE = {
    PersonState.INVITED: Q(is_active=True, last_login=None),
    PersonState.ACTIVE: Q(is_active=True, last_login__isnull=False),
    PersonState.DEACTIVATED: Q(is_active=False),
}


class PersonTable(tables.Table):
    email = tables.Column("E-mail address", linkify=True)
    name = tables.Column()
    roles = tables.Column(empty_values=([],))
    state = BadgeColumn(order_by=("is_active", "last_login"))
    sign_in_method = tables.Column("Signs in with", orderable=False)
    has_second_factor = YesNoColumn("Second factor", orderable=False)
    last_login = tables.DateTimeColumn(verbose_name="Last signed in")

    def render_roles(self, value: list[str]) -> str:
        return ", ".join(Role(role).label for role in value)


class PersonFilter(django_filters.FilterSet):
    q = Search("email", "name")
    role = django_filters.ChoiceFilter(label="Role", choices=Role.choices, method="with_role")
    state = django_filters.ChoiceFilter(label="State", choices=PersonState.choices, method="in_state")

    def with_role(self, queryset: QuerySet[User], name: str, value: str) -> QuerySet[User]:
        return queryset.filter(roles__contains=[value])

    def in_state(self, queryset: QuerySet[User], name: str, value: str) -> QuerySet[User]:
        return queryset.filter(IN_STATE[PersonState(value)])


class PersonList(ListPage):
    template_name = "accounts/people.html"
    title = "People"
    permission = Permission.VIEW_PEOPLE
    table_class = PersonTable
    filterset_class = PersonFilter

    def get_queryset(self) -> QuerySet[User]:
        return User.objects.for_listing()


def show_link(view: Titled, invitation: invitations.Invitation) -> HttpResponse:
    return show_once(
        view,
        "accounts/invitation.html",
        invitation=invitation,
        lifetime=LinkPurpose.INVITATION.lifetime_in_words,
        emailed=bool(settings.MAIL_SERVER),
    )


class Invite(FormPage):
    title = "Invite a person"
    intro = "Security is told of every invitation."
    permission = Permission.MANAGE_PEOPLE
    form_class = InviteForm
    submit_label = "Invite"

    @property
    def crumbs(self) -> list[Crumb]:
        return [("People", reverse("people"))]

    def perform(self, form: InviteForm) -> HttpResponse:
        return show_link(self, invitations.invite(self.user, **form.cleaned_data))


class OnePerson(Titled):
    @cached_property
    def person(self) -> User:
        return get_object_or_404(User.objects.for_listing(), pk=self.kwargs["pk"])


class PersonDetail(OnePerson, Page):
    template_name = "accounts/person.html"
    permission = Permission.VIEW_PEOPLE

    @property
    def title(self) -> str:
        return str(self.person)

    @property
    def crumbs(self) -> list[Crumb]:
        return [("People", reverse("people"))]

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(
            person=self.person,
            tokens=self.person.api_tokens.filter(revoked_at=None),
            memberships=self.person.memberships.select_related("tenant"),
            last_email=self.person.emails.last(),
        )


class PersonForm(OnePerson, FormPage):
    permission = Permission.MANAGE_PEOPLE

    @property
    def title(self) -> str:
        return f"{self.submit_label}: {self.person}"

    @property
    def crumbs(self) -> list[Crumb]:
        return [("People", reverse("people")), (str(self.person), self.person.get_absolute_url())]


class ChangeRoles(PersonForm):
    intro = "Roles from identity-provider groups stay as they are. Security is told of every change."
    form_class = RolesForm
    submit_label = "Change roles"

    def get_initial(self) -> dict[str, Any]:
        return {"roles": self.person.given_roles}

    def perform(self, form: RolesForm) -> HttpResponse:
        set_roles(self.user, self.person, form.cleaned_data["roles"])
        # Someone who has just given up their own roles may no longer see the person's page.
        return self.done("The roles are saved.", "account" if self.person == self.user else self.person)


class Deactivate(PersonForm):
    template_name = "accounts/deactivate.html"
    intro = "Their sessions and API tokens end at once, for good. Keys that they made for tenants keep working."
    form_class = ReasonForm
    submit_label = "Deactivate"
    dangerous = True

    def perform(self, form: ReasonForm) -> HttpResponse:
        people.deactivate(self.user, self.person, form.cleaned_data["reason"])
        return self.done(f"{self.person} is deactivated.", self.person)


class Reactivate(PersonForm):
    intro = "They get their roles and tenants back, and sign in afresh. Their old API tokens stay revoked."
    form_class = ReasonForm
    submit_label = "Reactivate"

    def perform(self, form: ReasonForm) -> HttpResponse:
        people.reactivate(self.user, self.person, form.cleaned_data["reason"])
        return self.done(f"{self.person} is reactivated.", self.person)


class ResetSignIn(PersonForm):
    """Someone who has never signed in has nothing to lose by it, and the page says less."""

    form_class = ReasonForm

    @property
    def dangerous(self) -> bool:  # type: ignore[override]
        return not self.person.is_unclaimed

    @property
    def submit_label(self) -> str:  # type: ignore[override]
        return "Reset sign-in" if self.dangerous else "Get a new invitation link"

    @property
    def intro(self) -> str:
        if not self.dangerous:
            return "Any earlier link of theirs stops working. Security is told."
        return (
            "You get a new invitation link to pass on. Any password, second factor, identity, "
            "session, API token or earlier link of theirs stops working. They and security are told."
        )

    def perform(self, form: ReasonForm) -> HttpResponse:
        return show_link(self, invitations.reset_sign_in(self.user, self.person, form.cleaned_data["reason"]))
