"""The schedules of apps.accounts, which may not import this app."""

from datetime import timedelta

from apps.accounts.services.links import forget_what_is_over, send_pending
from apps.jobs.registry import schedule

schedule("send e-mail", timedelta(seconds=5), send_pending)
schedule("forget old sessions and notifications", timedelta(hours=6), forget_what_is_over)
