"""A month of a fleet's gateway log. The traces give sizes only, so everything else is drawn at random."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from uuid import UUID

import msgspec
import numpy as np

from benchmarks.usage.traces import Sizes
from tenancy_gateway import routes
from tenancy_gateway.record import Outcome, UsageRecord

DAYS = 30
TENANTS = [f"team-{number}" for number in range(200)]
KEYS_EACH = 2
# Each tenant uses two of these.
POOL_OF_MODEL = {"small": "shared-a", "medium": "shared-a", "large": "shared-b", "code": "shared-c"}

_MODELS = list(POOL_OF_MODEL)
# By Zipf's law: the second tenant sends half as much as the first.
_TENANT_SHARES = 1 / np.arange(1, len(TENANTS) + 1)
_HOUR_SHARES = 2 - np.cos(np.arange(24) / 24 * 2 * np.pi)
_ENDINGS = [
    (0.97, 200, Outcome.OK, ""),
    (0.02, 429, Outcome.THROTTLED, "requests_limit_exceeded"),
    (0.007, 400, Outcome.BAD_REQUEST, "invalid_value"),
    (0.003, 503, Outcome.UNAVAILABLE, "engine_busy"),
]


def key_of(tenant: str, number: int) -> str:
    return f"{tenant}-key-{number}"


def days_of_log(requests: int, start: datetime, traces: list[Sizes]) -> Iterator[bytes]:
    """Each day's lines, in the order in which the calls ended, as a gateway writes them."""
    random = np.random.default_rng(requests)
    sizes = [np.array(trace) for trace in traces]
    for day in range(DAYS):
        count = (requests + day) // DAYS
        yield msgspec.json.Encoder().encode_lines(_day(count, start + timedelta(days=day), sizes, random))


def _day(count: int, start: datetime, traces: list[np.ndarray], random: np.random.Generator) -> Iterator[UsageRecord]:
    def choose(shares: np.ndarray | list[float]) -> np.ndarray:
        return random.choice(len(shares), count, p=np.array(shares) / np.sum(shares))

    tenants, endings = choose(_TENANT_SHARES), choose([ending[0] for ending in _ENDINGS])
    keys, models = choose([4, 1]), (tenants + choose([9, 1])) % len(_MODELS)
    seconds = start.timestamp() + 3600 * (choose(_HOUR_SHARES) + random.random(count) * 0.999999)
    drawn = np.stack([random.choice(trace, count) for trace in traces])
    prompts, outputs = drawn[tenants % len(traces), np.arange(count)].T * (endings == 0)
    cached = (prompts * random.uniform(0.5, 1, count) * choose([1, 1])).astype(int) // 16 * 16
    streamed = choose([15, 85]).astype(bool)
    ttfts = (30 + 0.1 * (prompts - cached)) * random.lognormal(0, 0.4, count)
    durations = ttfts + outputs * random.uniform(10, 30, count)

    order = np.argsort(seconds + durations / 1000)
    columns = (seconds, tenants, keys, models, endings, prompts, cached, outputs, streamed)
    rows = zip(*(column[order].tolist() for column in (*columns, ttfts.round(3), durations.round(3))), strict=True)
    ids = random.bytes(16 * count)
    for number, (second, tenant, key, model, ending, prompt, hit, output, stream, ttft, duration) in enumerate(rows):
        _, status, outcome, cause = _ENDINGS[ending]
        yield UsageRecord(
            id=UUID(bytes=ids[16 * number : 16 * number + 16]),
            time=datetime.fromtimestamp(second, UTC),
            gateway="built-in",
            route=routes.CHAT,
            status=status,
            outcome=outcome,
            cause=cause,
            duration_ms=duration,
            tenant=TENANTS[tenant],
            key=key_of(TENANTS[tenant], key),
            model=_MODELS[model],
            pool=POOL_OF_MODEL[_MODELS[model]],
            stream=stream,
            input_tokens=prompt,
            cached_tokens=hit,
            output_tokens=output,
            ttft_ms=ttft if stream and not ending else None,
            salt_version=1,
        )
