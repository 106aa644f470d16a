from datetime import datetime

from django.db.models import Count, Max, Min, QuerySet, Sum

from apps.usage.importing.models import WaitingRecord


def waiting_count(start: datetime, end: datetime) -> int:
    """Calls from `start` up to `end` that are in no figure yet, because their tenant is unknown."""
    return WaitingRecord.objects.filter(time__gte=start, time__lt=end).count()


def waiting_teams() -> QuerySet:
    teams = WaitingRecord.objects.values("team").annotate(
        known_as=Max("label"), records=Count("*"), total_tokens=Sum("tokens"), first_at=Min("time"), last_at=Max("time")
    )
    return teams.order_by("-records", "team")
