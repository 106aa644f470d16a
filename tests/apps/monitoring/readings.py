from datetime import timedelta

from apps.monitoring.engine_metrics import Counters, Reading
from apps.monitoring.engines import store

MINUTE = timedelta(minutes=1)


def reading(prompt_tokens=0, **gauges):
    return Reading(Counters(prompt_tokens=prompt_tokens), **gauges)


def engine_works(endpoint, start, tokens_by_minute, **gauges):
    total = 0
    for minute, tokens in enumerate([0, *tokens_by_minute]):
        total += tokens
        store(endpoint, start + minute * MINUTE, reading(total, **gauges))
