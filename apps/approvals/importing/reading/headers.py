"""The names that people give the columns."""

import re
from enum import StrEnum

from apps.common.reading.delimited import heading_key


class Field(StrEnum):
    TENANT = "tenant"
    OWNER = "owner"
    DATA_CLASS = "data class"
    MODELS = "models"
    BUDGET = "monthly budget"
    COST_CENTRE = "cost centre"
    SLUG = "short name"
    KIND = "kind"


REQUIRED = (Field.TENANT, Field.OWNER, Field.DATA_CLASS, Field.MODELS)

# The surest names come first, and win over later ones: beside "Owner e-mail", "Owner" holds a person's name.
_NAMES = {
    Field.TENANT: ["tenant name", "tenant", "team name, team", "customer, customer name, project, name"],
    Field.OWNER: [
        "owner email, owner email address, owners email, owner mail",
        "owner, owners, tenant owner, team owner",
        "contact email, email, email address",
        "contact, team lead, lead",
    ],
    Field.DATA_CLASS: [
        "data class, data classification, data sensitivity, data sensitivity level",
        "sensitivity, sensitivity level, sensitivity class, classification, confidentiality",
        "class",
    ],
    Field.MODELS: [
        "models, model, model names, model name, allowed models, approved models, requested models, models allowed",
        "model access, model list, models used, llms, llm",
    ],
    Field.BUDGET: [
        "monthly budget, budget per month, budget a month, budget month, budget monthly, budget mo",
        "budget, monthly limit, monthly spend limit, monthly cap",
    ],
    Field.COST_CENTRE: [
        "cost centre, cost center, cost centre code, cost center code, cost centre id, cost center id",
        "cost ctr, cost code, charge code, billing code, cc",
    ],
    Field.SLUG: ["short name, slug, tenant slug"],
    # Also those whose cells say yes or no, which is then an error: passed over, they would leave a vendor trusted.
    Field.KIND: [
        "kind, type, tenant kind, tenant type, kind of tenant, type of tenant, team kind, team type, customer type, "
        "internal external, internal or external, trust, trust level, trusted, untrusted, internal, external, "
        "is trusted, is untrusted, is internal, is external, third party"
    ],
}
_BRACKETS = re.compile(r"[(\[]([^)\]]*)[)\]]")
_CURRENCY = re.compile(r"[$€£¥₹]|(?<![a-z])(usd|eur|gbp|chf|jpy|cad|aud|nzd|inr|sek|nok|dkk|pln|cny)(?![a-z])", re.I)
_HARMLESS = re.compile(r"\b(in|per|a|month|monthly|mo|optional)\b|[/,]", re.IGNORECASE)


_KNOWN = {
    heading_key(name): (field, rank)
    for field, ranks in _NAMES.items()
    for rank, names in enumerate(ranks)
    for name in names.split(",")
}


def recognise(heading: str) -> tuple[Field, int] | None:
    """The field, and how sure that is: 0 is surest."""
    if not 0 < len(heading) <= 100:
        return None
    bare = _BRACKETS.sub(" ", heading)
    without_currency = re.sub(r"(?i)\bin\b", "", _CURRENCY.sub(" ", bare))
    return next(
        (_KNOWN[key] for text in (heading, bare, without_currency) if (key := heading_key(text)) in _KNOWN), None
    )


def budget_units(heading: str) -> list[str]:
    """What the heading says of its amounts, besides that they are monthly: "EUR", or "thousands"."""
    notes = [_HARMLESS.sub("", note).strip() for note in _BRACKETS.findall(heading)]
    return [*filter(None, notes), *(match[0] for match in _CURRENCY.finditer(_BRACKETS.sub(" ", heading)))]
