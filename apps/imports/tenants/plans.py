"""What an import of tenants would do. It stores nothing."""

import hashlib
import re
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum, auto
from typing import IO, Any

from django.conf import settings
from django.core.exceptions import ValidationError

from apps.accounts.models import User
from apps.approvals.models import AccessRequest, RequestState, Revision
from apps.catalog.models import DataClass, ServedModel, validate_slug
from apps.common.permissions import Actor, Permission
from apps.common.validation import RESERVED, first_free, slug_for
from apps.imports.tenants.parser import Field, Table, TenantRow, TenantRowReader
from apps.imports.tenants.spreadsheets import MAX_BYTES, Remark, quoted
from apps.tenants.models import Tenant, TenantKind
from apps.tenants.selectors import PlacementFacts

# What an import would do, and has done.


@dataclass(frozen=True)
class UploadedSheet:
    name: str
    content: bytes = field(repr=False)
    # Needed only where several sheets of a workbook hold tenants.
    sheet: str = ""

    @classmethod
    def of(cls, file: IO[bytes], name: str, sheet: str = "") -> "UploadedSheet":
        """It reads no more than it takes to tell that a file is too large."""
        return cls(name, file.read(MAX_BYTES + 1), sheet)


class RowOutcome(StrEnum):
    NEW = auto()
    UNCHANGED = auto()
    DIFFERS = auto()


@dataclass
class PlannedRow:
    """A row with no error."""

    row: int
    slug: str
    name: str
    owner: str
    data_class: DataClass
    models: list[ServedModel]
    monthly_budget: Decimal | None
    cost_centre: str
    kind: TenantKind
    outcome: RowOutcome = RowOutcome.NEW
    # The tenant or request that it stands for already, in words, and its page if the importer may see that.
    known_as: str = ""
    link: str = ""
    warnings: list[Remark] = field(default_factory=list)
    # The number of the request that this import made of it.
    request: int | None = None

    @property
    def model_names(self) -> list[str]:
        return [model.name for model in self.models]


@dataclass
class ImportPlan:
    lines: list[PlannedRow] = field(default_factory=list)
    errors: list[Remark] = field(default_factory=list)
    # Those that belong to no line.
    notices: list[Remark] = field(default_factory=list)
    ignored_columns: list[str] = field(default_factory=list)
    # Owners who have no account yet.
    invitees: list[str] = field(default_factory=list)
    # Says which of the requests nobody could approve, if any.
    approver_shortage: str = ""

    @property
    def new(self) -> list[PlannedRow]:
        return [line for line in self.lines if line.outcome is RowOutcome.NEW]

    @property
    def differing(self) -> list[PlannedRow]:
        return [line for line in self.lines if line.outcome is RowOutcome.DIFFERS]

    @property
    def unchanged(self) -> list[PlannedRow]:
        return [line for line in self.lines if line.outcome is RowOutcome.UNCHANGED]

    @property
    def warnings(self) -> list[Remark]:
        shortage = [Remark(self.approver_shortage)] if self.approver_shortage else []
        return [*shortage, *self.notices, *(warning for line in self.lines for warning in line.warnings)]

    @property
    def created(self) -> int:
        return sum(line.request is not None for line in self.lines)

    @property
    def fingerprint(self) -> str:
        """Of all that would be stored, so that a confirmation can bind to a preview."""
        stored = [
            (
                each.slug,
                each.name,
                each.owner,
                each.data_class.pk,
                each.model_names,
                each.monthly_budget,
                each.cost_centre,
                each.kind,
            )
            for each in self.new
        ]
        return hashlib.sha256(repr([stored, self.invitees]).encode()).hexdigest()


# What the words in a row refer to, in a fixed number of queries.


def name_key(name: str) -> str:
    """Data Science and data-science are one tenant. C++ and C# are two, though their slugs would be one."""
    return re.sub(r"[\s_-]+", " ", name.casefold()).strip()


class Catalogue:
    def __init__(self, fleet: PlacementFacts) -> None:
        self.classes = list(DataClass.objects.all())
        self.models = list(ServedModel.objects.select_related("cleared_for"))
        self.on_offer = [each for each in self.models if fleet.serving(each) and not each.retired(fleet.today)]

    def data_class(self, text: str) -> DataClass:
        key = name_key(text)
        found = [each for each in self.classes if name_key(each.name) == key]
        if found := found or [each for each in self.classes if name_key(each.slug) == key]:
            return found[0]
        # Never the nearest one: a guess could put the data in a weaker class than was meant.
        problem = f"{quoted(text)} is not a data class." if text else "Give a data class."
        raise ValueError(f"{problem} Choose from: {_listed(self.classes)}.")

    def named_models(self, text: str) -> list[ServedModel]:
        """A model's name may have a slash or a space in it, so those separate only where that names models."""
        found, unknown = [], []
        for part in filter(None, (each.strip() for each in re.split(r"[,;|\n]", text))):
            splits = ([part], re.split(r" (?:[/&+]|and) ", part), part.split(), part.split("/"))
            tries = ([self._model(name) for name in names] for names in splits)
            if models := next((each for each in tries if all(each)), None):
                found += [model for model in models if model]
            else:
                unknown.append(part)
        if unknown:
            raise ValueError(f"No pool serves {', '.join(map(quoted, unknown[:5]))}. {self.offer}")
        return list(dict.fromkeys(found))

    @property
    def offer(self) -> str:
        if not self.on_offer:
            return "No model is on offer until an operator registers a pool."
        return f"The models on offer are: {_listed(self.on_offer)}."

    def _model(self, name: str) -> ServedModel | None:
        alike = [each for each in self.models if each.name.casefold() == name.casefold()]
        exact = [each for each in alike if each.name == name]
        if len(alike) > 1 and not exact:
            raise ValueError(f"{quoted(name)} could be any of {_listed(alike)}. Use the exact letter case.")
        return next(iter(exact or alike), None)


def _listed(things: Iterable[object]) -> str:
    return ", ".join(map(str, things))


Known = Tenant | AccessRequest


@dataclass(frozen=True)
class Inventory:
    """Every tenant, and every request for one that was ever submitted, under each name that it has had."""

    by_name: dict[str, Known]
    by_slug: dict[str, Known]

    @classmethod
    def load(cls) -> "Inventory":
        tenants = Tenant.objects.with_shown_state().select_related("data_class")
        by_pk = tenants.prefetch_related("memberships__user", "grants__model").in_bulk()
        requests = (
            AccessRequest.objects.exclude(state=RequestState.DRAFT)
            .filter(tenant=None)
            .select_related("owner", "revision__data_class")
            .prefetch_related("revision__served_models")
            .in_bulk()
        )
        # Weakest claim first, so that the stronger replace it: former names, then what is over, then what stands.
        revisions = Revision.objects.exclude(submitted_at=None).order_by("pk")
        by_name: dict[str, Known] = {
            name_key(name): known
            for name, request, tenant in revisions.values_list("name", "request", "request__tenant")
            if (known := by_pk.get(tenant) or requests.get(request))
        }
        by_slug: dict[str, Known] = {}
        everything: list[Known] = [*requests.values(), *by_pk.values()]
        for each in sorted(everything, key=lambda each: (_stands(each), isinstance(each, Tenant), each.pk)):
            by_name[name_key(each.name if isinstance(each, Tenant) else each.current.name)] = each
            by_slug[each.slug] = each
        return cls(by_name, by_slug)

    def find(self, name: str, slug: str, owners: list[str]) -> Known | None:
        key = name_key(name)
        if known := self.by_slug.get(slug):
            return known
        if (known := self.by_name.get(key)) and not _given_up_by_another(known, owners):
            return known
        # A name may be written as the slug. But C is not C++, so that counts only if the owner agrees.
        known = self.by_slug.get(key.replace(" ", "-"))
        return known if known and _owned_by(known, owners) else None

    def free_slug(self, name: str, also_taken: set[str]) -> str:
        return first_free(slug_for(name, "tenant"), self.by_slug.keys() | also_taken)


def _stands(known: Known) -> bool:
    return not known.offboarded if isinstance(known, Tenant) else known.under_review


def _owned_by(known: Known, owners: list[str]) -> bool:
    return any(user.email in owners for user in (known.owners if isinstance(known, Tenant) else [known.owner]))


def _given_up_by_another(known: Known, owners: list[str]) -> bool:
    """Someone's own request that is over has no claim to its name. An imported one has, or it would be made again."""
    if isinstance(known, Tenant) or known.under_review:
        return False
    return known.requester_id == known.owner_id and not _owned_by(known, owners)


# How a row differs from the tenant or request that it names.


def differences(
    line: PlannedRow, owners: list[str], known: Known, given: Container[Field]
) -> Iterator[tuple[Field, str]]:
    """Each field that differs, with what the portal has. A column that the file lacks says nothing."""
    source = known if isinstance(known, Tenant) else known.current
    if isinstance(known, Tenant):
        has_owners = {user.email for user in known.owners}
        has_models = {grant.model.name for grant in known.grants.all() if not grant.ended_at}
    else:
        has_owners = {known.owner.email}
        has_models = {model.name for model in known.current.served_models.all()}
        # A request has room for one.
        owners = owners[:1]
    comparisons = {
        Field.TENANT: (name_key(line.name) == name_key(source.name), source.name),
        Field.OWNER: (has_owners.issuperset(owners), ", ".join(sorted(has_owners))),
        Field.DATA_CLASS: (line.data_class == source.data_class, source.data_class),
        Field.MODELS: (set(line.model_names) == has_models, ", ".join(sorted(has_models))),
        Field.BUDGET: (line.monthly_budget == source.monthly_budget, source.monthly_budget),
        Field.KIND: (line.kind == source.kind, source.get_kind_display()),
        Field.COST_CENTRE: (line.cost_centre == source.cost_centre, source.cost_centre),
    }
    return ((which, str(has or "none")) for which, (same, has) in comparisons.items() if which in given and not same)


# Sets a file's rows against the catalogue, the inventory and the policy. It stores nothing.


class Planner:
    def __init__(self, requester: Actor, table: Table) -> None:
        self.requester, self.table = requester, table
        reader = TenantRowReader(table, settings.CURRENCY)
        self.records = reader.read()
        self.plan = ImportPlan([], reader.errors, [*table.warnings, *reader.warnings], table.ignored_columns)

        self.fleet, self.register = PlacementFacts(), Inventory.load()
        self.catalogue = Catalogue(self.fleet)
        addresses = {address for each in self.records for address in each.values.get(Field.OWNER, [])}
        self.active = dict(User.objects.filter(email__in=addresses).values_list("email", "is_active"))
        visible = (
            AccessRequest.objects.visible_to(requester) if isinstance(requester, User) else AccessRequest.objects.none()
        )
        self.visible = set(visible.values_list("pk", flat=True))
        self.slugs = {slug for each in self.records if (slug := each.values.get(Field.SLUG))}
        self.first_rows: dict[object, int] = {}

    def make(self) -> ImportPlan:
        plan = self.plan
        plan.lines = [line for record in self.records if (line := self._line(record))]
        plan.invitees = sorted({line.owner for line in plan.new} - self.active.keys())
        places = {self.table.heading(which): index for which, index in self.table.columns.items()}
        plan.errors.sort(key=lambda error: (error.row or 0, places.get(error.column or "", 0)))
        self._check_approvers()
        return plan

    def _line(self, record: TenantRow) -> PlannedRow | None:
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
        line = PlannedRow(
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

    def _name(self, name: str, record: TenantRow, known: Known | None) -> str:
        if not name_key(name):
            raise ValueError("Give the tenant's name.")
        # An offboarded tenant and its successor may share a name.
        self._once(known or name_key(name), record, name)
        return name

    def _slug(self, slug: str, record: TenantRow) -> str:
        if slug:
            try:
                validate_slug(slug)
            except ValidationError as error:
                raise ValueError(" ".join(error.messages)) from None
            if slug in RESERVED:
                raise ValueError(f"{quoted(slug)} is reserved. Choose another short name.")
            self._once((Field.SLUG, slug), record, slug)
        return slug

    def _once(self, identity: object, record: TenantRow, text: str) -> None:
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

    def _compare(self, line: PlannedRow, owners: list[str], known: Known) -> None:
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
        line.outcome = RowOutcome.DIFFERS if line.warnings else RowOutcome.UNCHANGED

    def _advise(self, line: PlannedRow, owners: list[str]) -> None:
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
