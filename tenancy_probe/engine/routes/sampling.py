"""What the chat and completions routes have in common."""

import msgspec

from tenancy_probe.engine import answers
from tenancy_probe.engine.bodies import Body
from tenancy_probe.engine.core import Run
from tenancy_probe.engine.errors import bad_parameter
from tenancy_probe.engine.wire import Events, Json


class StreamOptions(msgspec.Struct):
    include_usage: bool | None = False
    continuous_usage_stats: bool | None = False


class SamplingBody(Body, kw_only=True):
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    min_tokens: int = 0
    ignore_eos: bool = False

    def __post_init__(self) -> None:
        if self.stream_options and not self.stream:
            raise bad_parameter("stream_options", "Stream options can only be defined when `stream=True`.")

    def prose(self, limit: int) -> list[str]:
        return answers.prose(limit if self.ignore_eos else min(self.min_tokens, limit))


def envelope(run: Run, prefix: str, kind: str) -> Json:
    return {"id": f"{prefix}-{run.id}", "object": kind, "created": run.created, "model": run.model}


def totals(run: Run, details: Json) -> Json:
    """The fields that close a reply which is not streamed."""
    usage = counts(run, run.output_tokens) | {
        "prompt_tokens_details": details | {"multimodal_tokens": None} if run.reports_cache else None,
        "completion_tokens_details": None,
    }
    return {
        "service_tier": None,
        "system_fingerprint": _fingerprint(run),
        "usage": usage,
        "kv_transfer_params": None,
        "ec_transfer_params": None,
        "metrics": None,
    }


async def with_usage(chunks: Events, run: Run, body: SamplingBody, head: Json, details: Json) -> Events:
    """Each chunk comes with the usage so far. Keep as much of that as the client asked for."""
    wanted = body.stream_options or StreamOptions()
    async for chunk in chunks:
        if not (wanted.include_usage and wanted.continuous_usage_stats):
            del chunk["usage"]
        if not wanted.include_usage and chunk["choices"][0]["finish_reason"]:
            chunk["system_fingerprint"] = _fingerprint(run)
        yield head | chunk
    if wanted.include_usage:
        usage = counts(run, run.output_tokens) | ({"prompt_tokens_details": details} if run.reports_cache else {})
        yield head | {"choices": [], "usage": usage, "system_fingerprint": _fingerprint(run)}


def finish_reason(run: Run, when_whole: str = "stop") -> str | None:
    if run.output_tokens < len(run.pieces):
        return None
    return "length" if run.truncated else when_whole


def counts(run: Run, output_tokens: int) -> Json:
    return {
        "prompt_tokens": run.prompt_tokens,
        "total_tokens": run.prompt_tokens + output_tokens,
        "completion_tokens": output_tokens,
    }


def _fingerprint(run: Run) -> str:
    return f"vllm-{run.options.version}-simulated"
