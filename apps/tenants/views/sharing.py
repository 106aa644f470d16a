"""The pages of sharing groups and never-share pairs."""

from functools import cached_property
from typing import Any

import django_filters
import django_tables2 as tables
from django import forms
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from apps.common.forms import ReasonForm
from apps.common.lists import BadgeColumn, ListPage, Search
from apps.common.permissions import Permission
from apps.common.views import Button, Crumb, FormPage, Page, Titled
from apps.tenants.breaches import breaches_of_group
from apps.tenants.forms import ProposalForm, SeparationForm
from apps.tenants.models import GroupState, MemberRole, Separation, SeparationKind, SharingGroup, Tenant
from apps.tenants.selectors import consents
from apps.tenants.services import sharing
from apps.tenants.views.policy import GuardedFormPage


class GroupTable(tables.Table):
    name = tables.Column("Group", linkify=True)
    state = BadgeColumn()
    tenants = tables.Column(empty_values=(), orderable=False)
    proposed_by = tables.Column(order_by="proposed_by__email")
    created_at = tables.DateColumn(verbose_name="Proposed on")

    def render_tenants(self, record: SharingGroup) -> str:
        return ", ".join(map(str, consents(record, self.request.user)))


class GroupFilter(django_filters.FilterSet):
    # Not by tenants' names, which a reader may not be allowed to know.
    q = Search("name", "purpose", "sharers__tenant__slug")
    state = django_filters.ChoiceFilter(choices=GroupState.choices)


class GroupList(ListPage):
    title = "Sharing groups"
    intro = "Tenants that have agreed to use one prompt cache. Every other tenant has a cache of its own."
    template_name = "tenants/sharing_groups.html"
    table_class = GroupTable
    filterset_class = GroupFilter
    empty = "No groups yet. An owner can propose one for tenants that send the same long prompts."

    def get_queryset(self) -> QuerySet[SharingGroup]:
        return SharingGroup.objects.visible_to(self.user).with_people()

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(may_propose=sharing.may_propose(self.user), **kwargs)


class Propose(FormPage):
    title = "Propose a sharing group"
    intro = "Nothing is shared until an owner of each tenant, and security, have consented."
    template_name = "tenants/propose_sharing.html"
    form_class = ProposalForm
    submit_label = "Propose"

    def check_access(self) -> None:
        sharing.require_proposer(self.user)

    @property
    def crumbs(self) -> list[Crumb]:
        return [(GroupList.title, reverse("sharing-groups"))]

    def owned(self) -> QuerySet[Tenant]:
        return Tenant.objects.current().filter(memberships__user=self.user, memberships__role=MemberRole.OWNER)

    def perform(self, form: ProposalForm) -> HttpResponse:
        group = sharing.propose(self.user, **form.cleaned_data)
        return self.done("The group is proposed, and those who must consent have been told.", group)


class OneGroup(Titled):
    """Someone else's group is 404 before any permission is looked at."""

    @cached_property
    def group(self) -> SharingGroup:
        return get_object_or_404(SharingGroup.objects.visible_to(self.user).with_people(), pk=self.kwargs["pk"])

    @cached_property
    def tenant(self) -> Tenant:
        return get_object_or_404(Tenant, sharing__group=self.group, slug=self.kwargs["slug"])

    def check_access(self) -> None:
        self.check_group(self.group)
        super().check_access()

    def check_group(self, group: SharingGroup) -> None:
        """For a page that needs more than being able to see the group."""

    @property
    def crumbs(self) -> list[Crumb]:
        return [(GroupList.title, reverse("sharing-groups")), (self.group.name, self.group.get_absolute_url())]

    def next_page(self) -> SharingGroup:
        return self.group


class GroupDetail(OneGroup, Page):
    template_name = "tenants/sharing_group.html"

    @property
    def title(self) -> str:
        return self.group.name

    @property
    def crumbs(self) -> list[Crumb]:
        return super().crumbs[:1]

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        group = self.group
        proposed = group.state == GroupState.PROPOSED
        staff, objections = self.user.can(Permission.VIEW_ISOLATION), []
        if proposed and staff:
            objections = sharing.objections([sharer.tenant for sharer in group.sharers.all()])
        return super().get_context_data(
            group=group,
            consents=consents(group, self.user),
            objections=objections,
            breaches=breaches_of_group(group) if staff and group.state == GroupState.ACTIVE else [],
            may_approve=proposed and not group.approved_by and sharing.may_approve(self.user, group),
        )


class GiveConsent(OneGroup, Button):
    def perform(self) -> str:
        sharing.consent(self.user, self.group, self.tenant)
        return f"You have consented for {self.tenant}."


class Approve(OneGroup, Button):
    permission = Permission.REVIEW_REQUESTS

    def perform(self) -> str:
        sharing.approve(self.user, self.group)
        return "You have approved the group."


class Leave(OneGroup, FormPage):
    dangerous = True
    submit_label = "Confirm"

    def check_group(self, group: SharingGroup) -> None:
        self.tenant.require_owner(self.user, or_holder_of=Permission.CONTROL_TENANTS)

    @property
    def title(self) -> str:
        if self.group.state == GroupState.PROPOSED:
            return f"Decline {self.group} for {self.tenant}"
        return f"Take {self.tenant} out of {self.group}"

    @property
    def intro(self) -> str:
        if self.group.state == GroupState.PROPOSED:
            return "This ends the proposal for everyone, since the others consent only to the group as proposed."
        return (
            "It goes back to its own salt and cannot rejoin. The group's salt is replaced, so the cache starts cold "
            "for those who stay. With one tenant left, the group ends."
        )

    def perform(self, form: forms.Form) -> HttpResponse:
        sharing.leave(self.user, self.group, self.tenant)
        return self.done(f"{self.tenant} is out of the group.", self.group)


class End(OneGroup, FormPage):
    intro = "Each tenant keeps or goes back to its own salt, and the group's is destroyed. A group cannot restart."
    permission = Permission.SET_POLICY
    dangerous = True
    submit_label = "End group"

    @property
    def title(self) -> str:
        return f"End {self.group}"

    def perform(self, form: forms.Form) -> HttpResponse:
        sharing.end(self.user, self.group)
        return self.done("The group has ended.", self.group)


# Separations


class SeparationTable(tables.Table):
    first = tables.Column("Tenant", linkify=True, order_by="first__name")
    second = tables.Column("Kept apart from", linkify=True, order_by="second__name")
    kind = tables.Column("Rule")
    reason = tables.Column()
    actions = tables.TemplateColumn(
        template_name="tenants/separation_actions.html", orderable=False, exclude_from_export=True
    )


class SeparationFilter(django_filters.FilterSet):
    q = Search("first__name", "first__slug", "second__name", "second__slug", "reason")
    kind = django_filters.ChoiceFilter(label="Rule", choices=SeparationKind.choices)


class SeparationList(ListPage):
    title = "Never-share pairs"
    intro = "Tenants that security keeps apart. No approval or sharing group can put them together."
    template_name = "tenants/separations.html"
    permission = Permission.VIEW_ISOLATION
    table_class = SeparationTable
    filterset_class = SeparationFilter
    empty = "No pairs yet. Security adds one for tenants such as two sides of a deal."

    def get_queryset(self) -> QuerySet[Separation]:
        return Separation.objects.select_related("first", "second").order_by("-pk")


class SeparationPage(FormPage):
    permission = Permission.SET_POLICY

    @property
    def crumbs(self) -> list[Crumb]:
        return [(SeparationList.title, reverse("separations"))]


class AddSeparation(SeparationPage, GuardedFormPage):
    title = "Keep two tenants apart"
    intro = "If they share a pool or a cache now, you see that before anything is saved."
    form_class = SeparationForm
    submit_label = "Keep apart"

    def perform(self, form: SeparationForm) -> HttpResponse:
        separation = sharing.separate(self.user, **self.values(form))
        # They are not apart yet, and the list of pairs would suggest that they are.
        if self.acknowledgement:
            return self.done(f"The rule for {separation} is saved. Move one of them to meet it.", "breaches")
        return self.done(f"{separation} are kept apart.", "separations")


class LiftSeparation(SeparationPage):
    form_class = ReasonForm
    submit_label = "Lift"
    dangerous = True

    @cached_property
    def separation(self) -> Separation:
        return get_object_or_404(Separation, pk=self.kwargs["pk"])

    def check_access(self) -> None:
        super().check_access()
        sharing.require_lifter(self.user, self.separation)

    @property
    def title(self) -> str:
        return f"Lift the separation of {self.separation}"

    @property
    def intro(self) -> str:
        return f"{self.separation.get_kind_display()}: {self.separation.reason}"

    def perform(self, form: ReasonForm) -> HttpResponse:
        sharing.lift_separation(self.user, self.separation, **form.cleaned_data)
        return self.done("The separation is lifted.", "separations")
