from datetime import timedelta

from apps.jobs.registry import schedule
from apps.operations.register.reminders import remind
from apps.operations.releases.services import notice_releases

schedule("remind of recurring tasks", timedelta(hours=1), remind)
schedule("notice engine releases", timedelta(minutes=1), notice_releases)
