"""Sets a file's rows against the catalogue, the inventory and the policy. It stores nothing."""

from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError

from apps.accounts.models import User
from apps.approvals.importing.differences import differences
from apps.approvals.importing.names import Catalogue, Known, Register, name_key
from apps.approvals.importing.plans import Line, Outcome, Plan
from apps.approvals.importing.reading.grid import Remark, quoted
from apps.approvals.importing.reading.headers import Field
from apps.approvals.importing.reading.records import Record, RecordReader
from apps.approvals.importing.reading.table import Table
from apps.approvals.models import AccessRequest, Revision
from apps.catalog.models import ServedModel, validate_slug
from apps.common.permissions import Actor, Permission
from apps.common.validation import RESERVED
from apps.tenants.models import Tenant, TenantKind
from apps.tenants.selectors import PlacementFacts


class Planner:
    def __init__(self, requester: Actor, table: Table) -> None:
        self.requester, self.table = requester, table
        reader = RecordReader(table, settings.CURRENCY)
        self.records = reader.read()
        self.plan = Plan([], reader.errors, [*table.warnings, *reader.warnings], table.ignored_columns)

        self.fleet, self.register = PlacementFacts(), Register.load()
        self.catalogue = Catalogue(self.fleet)
        addresses = {address for each in self.records for address in each.values.get(Field.OWNER, [])}
        self.active = dict(User.objects.filter(email__in=addresses).values_list("email", "is_active"))
        visible = (
            AccessRequest.objects.visible_to(requester) if isinstance(requester, User) else AccessRequest.objects.none()
        )
        self.visible = set(visible.values_list("pk", flat=True))
        self.slugs = {slug for each in self.records if (slug := each.values.get(Field.SLUG))}
        self.first_rows: dict[object, int] = {}

    def make(self) -> Plan:
        plan = self.plan
        plan.lines = [line for record in self.records if (line := self._line(record))]
        plan.invitees = sorted({line.owner for line in plan.new} - self.active.keys())
        places = {self.table.heading(which): index for which, index in self.table.columns.items()}
        plan.errors.sort(key=lambda error: (error.row or 0, places.get(error.column or "", 0)))
        self._check_approvers()
        return plan

    def _line(self, record: Record) -> Line | None:
        """Every cell is looked at, so that one run gives all of the errors."""
        given = record.values
        known = self.register.find(given.get(Field.TENANT, ""), given.get(Field.SLUG, ""), given.get(Field.OWNER, []))
        checks: dict[Field, Callable[[Any], Any]] = {
            Field.TENANT: lambda name: self._name(name, record, known),
            Field.SLUG: lambda slug: self._slug(slug, record),
            Field.OWNER: lambda owners: owners if known else self._owners(owners),
            Field.DATA_CLASS: self.catalogue.data_class,
            Field.MODELS: lambda text: self.catalogue.named_models(text) if known else self._models(text),
        }
        values = {}
        for which, value in given.items():
            try:
                values[which] = checks[which](value) if which in checks else value
            except ValueError as error:
                self.plan.errors.append(self._remark(record.row, which, str(error)))
        if len(values) < len(self.table.columns):
            return None

        name, owners = values[Field.TENANT], values[Field.OWNER]
        line = Line(
            row=record.row,
            slug=known.slug if known else values.get(Field.SLUG) or self.register.free_slug(name, self.slugs),
            name=name,
            owner=next(iter(owners), ""),
            data_class=values[Field.DATA_CLASS],
            models=values[Field.MODELS],
            monthly_budget=values.get(Field.BUDGET),
            cost_centre=values.get(Field.COST_CENTRE, ""),
            kind=values.get(Field.KIND, TenantKind.INTERNAL),
        )
        self.slugs.add(line.slug)
        if known:
            self._compare(line, owners, known)
        else:
            self._advise(line, owners)
        return line

    def _name(self, name: str, record: Record, known: Known | None) -> str:
        if not name_key(name):
            raise ValueError("Give the tenant's name.")
        # An offboarded tenant and its successor may share a name.
        self._once(known or name_key(name), record, name)
        return name

    def _slug(self, slug: str, record: Record) -> str:
        if slug:
            try:
                validate_slug(slug)
            except ValidationError as error:
                raise ValueError(" ".join(error.messages)) from None
            if slug in RESERVED:
                raise ValueError(f"{quoted(slug)} is reserved. Choose another short name.")
            self._once((Field.SLUG, slug), record, slug)
        return slug

    def _once(self, identity: object, record: Record, text: str) -> None:
        if (first := self.first_rows.setdefault(identity, record.row)) != record.row:
            raise ValueError(f"{quoted(text)} is in row {first} too. Give each tenant one row.")

    def _owners(self, owners: list[str]) -> list[str]:
        if not owners:
            raise ValueError("Give the owner's e-mail address.")
        if not self.active.get(owners[0], True):
            raise ValueError(f"{owners[0]} is deactivated. Name another owner, or have them reactivated.")
        return owners

    def _models(self, text: str) -> list[ServedModel]:
        if not (models := self.catalogue.named_models(text)):
            raise ValueError(f"Give at least one model. {self.catalogue.offer}")
        for model in models:
            if model not in self.catalogue.on_offer:
                why = f"{model} is retired." if model.retired(self.fleet.today) else f"No pool serves {model}."
                raise ValueError(f"{why} {self.catalogue.offer}")
        return models

    def _compare(self, line: Line, owners: list[str], known: Known) -> None:
        is_tenant = isinstance(known, Tenant)
        readable = is_tenant or known.pk in self.visible
        line.known_as = (
            f"Tenant, {known.shown_state}"
            if isinstance(known, Tenant)
            else f"Request {known.pk}, {known.get_state_display().lower()}"
        )
        line.link = known.get_absolute_url() if readable else ""
        for which, has in differences(line, owners, known, self.table.columns):
            holder = "The tenant" if is_tenant else f"Request {known.pk}"
            fact = f"{holder} has {quoted(has)}" if readable else f"{holder} says otherwise"
            line.warnings.append(self._remark(line.row, which, f"{fact}, and an import does not change it."))
        line.outcome = Outcome.DIFFERS if line.warnings else Outcome.UNCHANGED

    def _advise(self, line: Line, owners: list[str]) -> None:
        if others := ", ".join(owners[1:]):
            message = f"A request has one owner, the first. Add {others} on the tenant's page once it is approved."
            line.warnings.append(self._remark(line.row, Field.OWNER, message))
        terms = Revision(data_class=line.data_class, untrusted=line.kind == TenantKind.EXTERNAL)
        for model in line.models:
            against = {pool: self.fleet.reasons(line.slug, terms, model, pool) for pool in self.fleet.serving(model)}
            if all(against.values()):
                line.warnings += [
                    self._remark(line.row, Field.MODELS, f"{model} on {pool}: {reason.with_neighbours}")
                    for pool, reasons in against.items()
                    for reason in reasons
                ]

    def _check_approvers(self) -> None:
        holders = User.objects.holding(Permission.REVIEW_REQUESTS)
        reviewers = {user.email for user in holders if user != self.requester}
        if stuck := [each for each in self.plan.new if len(reviewers - {each.owner}) < each.data_class.approvers]:
            rows = ", ".join(str(line.row) for line in stuck[:10]) + (" and more" if len(stuck) > 10 else "")
            which = "these requests" if stuck == self.plan.new else f"row{'s' * (len(stuck) > 1)} {rows}"
            self.plan.approver_shortage = (
                f"There are not enough eligible approvers for {which}: neither the importer nor the owner may "
                "approve, and some classes need two people. Ask an administrator to give the security role to "
                "another person."
            )

    def _remark(self, row: int, which: Field, message: str) -> Remark:
        return Remark(message, row, self.table.heading(which))
