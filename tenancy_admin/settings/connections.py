"""Turns connection URLs into Django's settings."""

from typing import Any

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

from tenancy_gateway.environment import SettingError


def database(url: str) -> dict[str, Any]:
    try:
        options = conninfo_to_dict(url)
    except ProgrammingError:
        # Without the cause, which quotes the URL and so the password.
        raise SettingError(
            "TENANCY_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST/NAME."
        ) from None
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": options.pop("dbname", ""),
        "USER": options.pop("user", ""),
        "PASSWORD": options.pop("password", ""),
        "HOST": options.pop("host", ""),
        "PORT": options.pop("port", ""),
        "OPTIONS": {"connect_timeout": 5, **options},
        "CONN_MAX_AGE": 300,
        "CONN_HEALTH_CHECKS": True,
    }
