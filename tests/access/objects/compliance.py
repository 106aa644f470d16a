from django.utils import timezone

from apps.compliance.models import EvidencePack, Release

SEEN_BY = {}


def make(people):
    now = timezone.now()
    return {
        "release": Release.objects.create(fingerprint="f", version="0.33.0", routes=["GET /health"]).pk,
        "pack": EvidencePack.objects.create(first_day=now.date(), last_day=now.date(), built_at=now, size=0).pk,
    }
