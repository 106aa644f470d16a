from functools import cached_property
from typing import Any

import django_filters
import django_tables2 as tables
from django import forms
from django.conf import settings
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404

from apps.accounts.forms import group_field
from apps.accounts.views.sign_in import provider_name
from apps.common.lists import BadgeColumn, ListPage, Search
from apps.common.permissions import Permission
from apps.common.views import Crumb, FormPage
from apps.tenants.models import MemberGroup, MemberRole, Membership, Tenant
from apps.tenants.services import members
from apps.tenants.views.base import OneTenant

NEWCOMERS = "Someone new to the portal is invited."


class RoleForm(forms.Form):
    role = forms.ChoiceField(
        choices=[
            (MemberRole.MEMBER.value, "Member: sees the tenant and its usage"),
            (MemberRole.OWNER.value, "Owner: also manages keys and members, and asks for changes"),
        ],
        initial=MemberRole.MEMBER,
        widget=forms.RadioSelect,
    )


class MemberForm(RoleForm):
    email = forms.EmailField(label="E-mail address", max_length=254, help_text=NEWCOMERS)
    field_order = ["email", "role"]


class GroupForm(RoleForm):
    group = group_field()
    field_order = ["group", "role"]


class TransferForm(forms.Form):
    email = forms.EmailField(label="The new owner's e-mail address", max_length=254, help_text=NEWCOMERS)


class MemberTable(tables.Table):
    email = tables.Column("E-mail address", accessor="user__email")
    name = tables.Column(accessor="user__name")
    role = tables.Column()
    state = BadgeColumn("State", accessor="user__state", order_by=("user__is_active", "user__last_login"))
    actions = tables.TemplateColumn(
        template_name="tenants/member_actions.html", orderable=False, exclude_from_export=True
    )

    def render_role(self, value: str, record: Membership) -> str:
        return value if record.role == record.given_role else f"{value}, through a group"


class MemberFilter(django_filters.FilterSet):
    q = Search("user__email", "user__name")
    role = django_filters.ChoiceFilter(choices=MemberRole.choices)


class MemberList(OneTenant, ListPage):
    template_name = "tenants/members.html"
    filterset_class = MemberFilter

    @property
    def title(self) -> str:
        return f"Members of {self.tenant}"

    @property
    def may_manage(self) -> bool:
        return self.is_owner or self.user.can(Permission.CONTROL_TENANTS)

    @cached_property
    def only_owner(self) -> Membership | None:
        owners = list(members.lasting_owners(self.tenant)[:2])
        return owners[0] if len(owners) == 1 else None

    def get_queryset(self) -> QuerySet[Membership]:
        return self.tenant.memberships.select_related("user").order_by("-role", "user__email")

    def get_table(self) -> tables.Table:
        return MemberTable(self.filterset.qs, exclude=() if self.may_manage else ("actions",))

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(groups=self.tenant.member_groups.all(), provider=provider_name(), **kwargs)


class Managing(OneTenant):
    def check_tenant(self, tenant: Tenant) -> None:
        members.require_manager(self.user, tenant)

    @property
    def crumbs(self) -> list[Crumb]:
        return [*super().crumbs, ("Members", self.url("tenant-members"))]

    def next_page(self) -> str:
        """Someone who has just removed themselves may no longer see the tenant."""
        visible = Tenant.objects.visible_to(self.user).filter(pk=self.tenant.pk).exists()
        return self.url("tenant-members") if visible else "tenants"


class OneMember(Managing):
    @cached_property
    def membership(self) -> Membership:
        return get_object_or_404(self.tenant.memberships.select_related("user"), user=self.kwargs["pk"])


class AddMember(Managing, FormPage):
    title = "Add a member"
    form_class = MemberForm
    submit_label = "Add member"

    def perform(self, form: MemberForm) -> HttpResponse:
        membership = members.set_member(self.user, self.tenant, **form.cleaned_data)
        return self.done(f"{membership.user} belongs to {self.tenant}.{_how_they_get_in(membership)}", self.next_page())


class ChangeRole(OneMember, FormPage):
    form_class = RoleForm

    @property
    def title(self) -> str:
        return f"Change role: {self.membership.user}"

    def get_initial(self) -> dict[str, Any]:
        return {"role": self.membership.given_role or self.membership.role}

    def perform(self, form: RoleForm) -> HttpResponse:
        saved = members.set_member(self.user, self.tenant, email=self.membership.user.email, **form.cleaned_data)
        caveat = "" if saved.role == saved.given_role else " A group still makes them an owner."
        return self.done(f"The role is saved.{caveat}", self.next_page())


class RemoveMember(OneMember, FormPage):
    submit_label = "Remove"
    dangerous = True

    @property
    def title(self) -> str:
        return f"Remove {self.membership.user} from {self.tenant}"

    @property
    def intro(self) -> str:
        if self.membership.group_role:
            return "This takes away the role that was given by hand. They keep the one that a group gives them."
        if self.membership.user == self.user:
            return "You stop being a member at once, and need an owner or security to add you again."
        return "They stop being a member at once. Keys that they know keep working until they are revoked."

    def perform(self, form: forms.Form) -> HttpResponse:
        user = self.membership.user
        members.remove_member(self.user, self.tenant, user)
        if self.membership.group_role:
            return self.done(f"{user} now belongs only through a group.", self.next_page())
        return self.done(f"{user} is removed. Revoke or rotate any key that they know.", self.next_page())


class Transfer(Managing, FormPage):
    title = "Transfer ownership"
    intro = "The present owners stay as members, and can no longer manage keys or undo this."
    form_class = TransferForm
    submit_label = "Transfer ownership"
    dangerous = True

    def perform(self, form: TransferForm) -> HttpResponse:
        heir = members.transfer_ownership(self.user, self.tenant, **form.cleaned_data)
        return self.done(f"{heir.user} now owns {self.tenant}.{_how_they_get_in(heir)}", self.next_page())


class AddGroup(Managing, FormPage):
    title = "Add a group"
    permission = Permission.CONTROL_TENANTS
    intro = "People join at their next sign-in, and leave at their first one after leaving the group."
    form_class = GroupForm
    submit_label = "Add group"

    def perform(self, form: GroupForm) -> HttpResponse:
        members.add_group(self.user, self.tenant, **form.cleaned_data)
        return self.done("The group is added.", self.next_page())


class RemoveGroup(Managing, FormPage):
    intro = "Whoever belongs only through this group stops being a member at once. Only security can add it again."
    submit_label = "Remove group"
    dangerous = True

    @cached_property
    def mapping(self) -> MemberGroup:
        return get_object_or_404(self.tenant.member_groups.all(), pk=self.kwargs["pk"])

    @property
    def title(self) -> str:
        return f"Remove the group “{self.mapping.group}” from {self.tenant}"

    def perform(self, form: forms.Form) -> HttpResponse:
        members.remove_group(self.user, self.mapping)
        return self.done("The group is removed, and with it the members that it brought.", self.next_page())


def _how_they_get_in(membership: Membership) -> str:
    if not membership.user.is_unclaimed or settings.MAIL_SERVER:
        return ""
    otherwise = "They can use single sign-on, or ask" if provider_name() else "They need to ask"
    return f" This portal sends no e-mail. {otherwise} an administrator for their invitation link."
