from typing import Any

from django.conf import settings
from django.http import HttpRequest

from apps.catalog.models import Pool
from apps.demo.organisation import REAL_POOL_NAME, SIGN_IN_AS


class Demo:
    people = SIGN_IN_AS

    def has_real_engine(self) -> bool:
        return Pool.objects.filter(name=REAL_POOL_NAME).exists()


def demo(request: HttpRequest) -> dict[str, Any]:
    return {"demo": Demo()} if settings.DEMO else {}
