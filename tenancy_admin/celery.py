"""The Celery app that workers and beat are started with."""

import os

from apps.jobs.broker import app

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "tenancy_admin.settings.installed")

__all__ = ["app"]
