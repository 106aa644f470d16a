"""Proposes a field map from a log's field names. A person confirms it, since names prove no units."""

from collections.abc import Sequence

from apps.common.reading.delimited import heading_key

# The surest come first.
_NAMES = {
    "time": "start_time started_at request_time timestamp time ts created_at datetime date",
    "tenant": "tenant tenant_id team team_id team_name consumer customer project organization org_id",
    "model": "model model_name request_model model_id",
    "input_tokens": "input_tokens prompt_tokens context_tokens input_length tokens_in request_tokens",
    "output_tokens": "output_tokens completion_tokens generated_tokens output_length tokens_out response_tokens",
    "cached_tokens": "cached_tokens cached_input_tokens",
    "id": "request_id x_request_id id",
    "key": "api_key_hash key_hash api_key key_id key",
    "status": "status_code http_status response_code status",
    "route": "route path endpoint",
    "stream": "stream streamed streaming",
    "ttft": "ttft time_to_first_token first_token",
    "duration": "duration latency elapsed",
}
_UNITS = {"ms": "ms", "s": "s", "sec": "s", "seconds": "s", "us": "us", "ns": "ns"}


def suggest(paths: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for path in sorted(paths, key=lambda path: path.count(".")):
        found.setdefault(heading_key(path), path)
        # Deep down, `id` and `status` are more often something else's.
        if (leaf := heading_key(path.rpartition(".")[2])) not in ("id", "key", "status", "time"):
            found.setdefault(leaf, path)
    settings = {}
    for setting, names in _NAMES.items():
        endings = {"": ""} | (_UNITS if setting in ("time", "ttft", "duration") else {})
        keys = [(heading_key(name + ending), unit) for name in names.split() for ending, unit in endings.items()]
        if match := next(((found[key], unit) for key, unit in keys if key in found), None):
            settings[setting] = match[0]
            if match[1]:
                settings[f"{setting}_unit"] = match[1]
    return settings
