from datetime import timedelta

from apps.jobs.registry import schedule
from apps.monitoring.engines import scraping
from apps.monitoring.models.engines import SCRAPE_EVERY

schedule("scrape engines", SCRAPE_EVERY, scraping.scrape)
schedule("forget old engine readings", timedelta(hours=1), scraping.forget_old)
