from apps.operations.models import Release

SEEN_BY = {}


def make(people):
    return {"release": Release.objects.create(fingerprint="f", version="0.33.0", routes=["GET /health"]).pk}
