"""What an import would do, and has done."""

import hashlib
from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum, auto
from typing import IO

from apps.approvals.importing.reading.grid import MAX_BYTES, Remark
from apps.catalog.models import DataClass, ServedModel
from apps.tenants.models import TenantKind


@dataclass(frozen=True)
class Upload:
    name: str
    content: bytes = field(repr=False)
    # Needed only where several sheets of a workbook hold tenants.
    sheet: str = ""

    @classmethod
    def of(cls, file: IO[bytes], name: str, sheet: str = "") -> "Upload":
        """It reads no more than it takes to tell that a file is too large."""
        return cls(name, file.read(MAX_BYTES + 1), sheet)


class Outcome(StrEnum):
    NEW = auto()
    UNCHANGED = auto()
    DIFFERS = auto()


@dataclass
class Line:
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
    outcome: Outcome = Outcome.NEW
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
class Plan:
    lines: list[Line] = field(default_factory=list)
    errors: list[Remark] = field(default_factory=list)
    # Those that belong to no line.
    notices: list[Remark] = field(default_factory=list)
    ignored_columns: list[str] = field(default_factory=list)
    # Owners who have no account yet.
    invitees: list[str] = field(default_factory=list)
    # Says which of the requests nobody could approve, if any.
    approver_shortage: str = ""

    @property
    def new(self) -> list[Line]:
        return [line for line in self.lines if line.outcome is Outcome.NEW]

    @property
    def differing(self) -> list[Line]:
        return [line for line in self.lines if line.outcome is Outcome.DIFFERS]

    @property
    def unchanged(self) -> list[Line]:
        return [line for line in self.lines if line.outcome is Outcome.UNCHANGED]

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
