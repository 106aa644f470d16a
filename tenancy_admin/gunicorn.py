"""gunicorn's own lines go into the portal's log, in its format."""

from tenancy_admin.settings.offline import LOGGING

# nginx keeps the access log, without the paths that are one-time links.
logconfig_dict = LOGGING | {
    "loggers": LOGGING["loggers"] | {"gunicorn.error": {"level": "INFO"}, "gunicorn.access": {"propagate": False}}
}
