from datetime import timedelta

from apps.jobs.registry import schedule
from apps.monitoring.engines import scraping
from apps.monitoring.models.engines import SCRAPE_EVERY
from apps.monitoring.watching import budgets, endpoints, latency, logs, probing

schedule("scrape engines", SCRAPE_EVERY, scraping.scrape)
schedule("forget old engine readings", timedelta(hours=1), scraping.forget_old)
schedule("watch budgets", timedelta(seconds=30), budgets.watch)
schedule("watch endpoints", timedelta(seconds=10), endpoints.watch)
schedule("watch latency", timedelta(minutes=5), latency.watch)
schedule("watch log feeds", timedelta(minutes=1), logs.watch_feeds)
schedule("watch for traffic round the gateway", timedelta(minutes=5), logs.watch_for_bypass)
schedule("watch for probing", timedelta(minutes=1), probing.watch)
schedule("learn tenants' habits", timedelta(minutes=10), probing.learn_habits)
