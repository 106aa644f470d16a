from django import template
from django.utils.safestring import SafeString

from apps.catalog.models import Pool
from apps.common.templatetags.ui import badge
from apps.isolation import pool_evidence
from apps.isolation.models import LoadTest

register = template.Library()
register.simple_tag(pool_evidence.standings, name="network_standings")
register.simple_tag(pool_evidence.declared, name="declared_topics")

# What is stated is never green, which is kept for what was measured.
_TONES = {"stated": "busy", "lapsed": "warn", "out of date": "warn", "unclear": "warn", "met": "good", "missed": "bad"}


@register.filter
def evidence_badge(state: str) -> SafeString:
    return badge(state, _TONES.get(state, ""))


@register.filter
def duration(seconds: int) -> str:
    minutes, rest = divmod(seconds, 60)
    return " ".join(f"{amount} {unit}" for amount, unit in ((minutes, "min"), (rest, "s")) if amount)


@register.simple_tag
def latest_load_test(pool: Pool) -> LoadTest | None:
    return pool.load_tests.select_related("job").first()
