"""What a request can cost, what it adds to a budget, and to which month's."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import orjson

from tenancy_gateway import routes, spend
from tenancy_gateway.rules.body import Cleaned
from tenancy_gateway.snapshot import PoolConfig, Rate
from tenancy_gateway.tokens import Tokens

# Rates are per million tokens.
_UNITS_PER_RATE = spend.SCALE // 1_000_000
# For a model whose engine does not give its context length.
_ASSUMED_CONTEXT = 2**20
# What a chat template may add to a prompt, with a default system message of its own.
_TEMPLATE_TOKENS = 2048
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
# A compressed file's size says little of its length. vLLM decodes this much at most, unless it is set otherwise.
_LONGEST_RECORDING_SECONDS = 600
# What a streamed answer reports for Whisper, and more than anyone says in a second.
_MOST_TOKENS_PER_AUDIO_SECOND = 100


def cost(tokens: Tokens, rate: Rate) -> int:
    """In the units of a spend counter. An unknown count adds nothing, and an unknown cached share is none."""
    total = tokens.input or 0
    cached = min(tokens.cached or 0, total)
    amount = (total - cached) * rate.input + cached * rate.cached_input + (tokens.output or 0) * rate.output
    return round(amount * _UNITS_PER_RATE)


def possible_cost(path: str, cleaned: Cleaned, size: int, estimate: int, pool: PoolConfig) -> int:
    """The most that a request of `size` bytes can be charged. One that is cut off is charged its `estimate`."""
    model = cleaned.body["model"]
    if (rate := pool.rates.get(model)) is None:
        return 0
    if path in routes.AUDIO:
        read = written = max(_LONGEST_RECORDING_SECONDS * _MOST_TOKENS_PER_AUDIO_SECOND, 2 * estimate)
    else:
        context = pool.context.get(model, _ASSUMED_CONTEXT)
        read, written = max(_most_input(path, cleaned, size, context), estimate), _most_output(path, cleaned, context)
    return cost(Tokens(read, read if rate.cached_input > rate.input else 0, written), rate)


def _most_input(path: str, cleaned: Cleaned, size: int, context: int) -> int:
    """A token is at least one byte of text, and no prompt is longer than the context."""
    if cleaned.can_fill_context:
        return cleaned.prompts * context
    if path == routes.RERANK:
        # The engine reads all the rest once for each document.
        size += cleaned.prompts * len(orjson.dumps(cleaned.body | {"documents": None}))
    return min(cleaned.prompts * context, size + cleaned.prompts * _TEMPLATE_TOKENS)


def _most_output(path: str, cleaned: Cleaned, context: int) -> int:
    if path in (routes.EMBEDDINGS, routes.RERANK):
        return 0
    given = [limit for name in _OUTPUT_LIMITS if (limit := cleaned.body.get(name)) is not None]
    # The engine would read "1000" as a number too.
    each = max((limit if type(limit) is int and limit > 0 else context for limit in given), default=context)
    return cleaned.prompts * cleaned.choices_per_prompt * min(each, context)


def month_of(moment: datetime, time_zone: str) -> str:
    local = moment.astimezone(ZoneInfo(time_zone))
    return f"{local.year}-{local.month:02d}"


def seconds_left_in_month(moment: datetime, time_zone: str) -> int:
    first = moment.astimezone(ZoneInfo(time_zone)).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    following = (first + timedelta(days=32)).replace(day=1)
    return int(following.timestamp()) - int(moment.timestamp())
