"""The routes that tenants may call. nginx and the gateway both match them by exact method and path."""

from functools import lru_cache

from packaging.version import InvalidVersion, Version

from tenancy_gateway.snapshot import PoolConfig

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"
EMBEDDINGS = "/v1/embeddings"
RERANK = "/v1/rerank"
TRANSCRIPTIONS = "/v1/audio/transcriptions"
TRANSLATIONS = "/v1/audio/translations"
MODELS = "/v1/models"

# The first vLLM release that is known to honour `cache_salt` on each route.
SALTED_FROM = {
    CHAT: Version("0.9.0"),
    COMPLETIONS: Version("0.10.0"),
    RESPONSES: Version("0.10.0"),
    MESSAGES: Version("0.27.0"),
    EMBEDDINGS: Version("0.16.0"),
    RERANK: Version("0.20.0"),
}
# Earlier releases repeat the salt in their errors, and lose it on tool turns.
SHARED_POOL_FLOOR = Version("0.30.0")
# These take no salt in any release.
AUDIO = (TRANSCRIPTIONS, TRANSLATIONS)

ALLOWED = (*(("POST", path) for path in (*SALTED_FROM, *AUDIO)), ("GET", MODELS))

# A million tokens of text are about 4 MB, which leaves room for inline images or a 25 MB recording.
MAX_BODY_BYTES = 32 * 1024 * 1024


def open_paths(pool: PoolConfig) -> list[str]:
    """On a shared pool, a route is open only if the engine would honour the salt on it."""
    return [path for _, path in ALLOWED if is_open(pool, path)]


def is_open(pool: PoolConfig, path: str) -> bool:
    return not pool.shared or path == MODELS or path in _salted_paths(pool.engine_version)


def is_too_old(engine_version: str) -> bool:
    try:
        return Version(engine_version) < SHARED_POOL_FLOOR
    except InvalidVersion:
        return False


@lru_cache(maxsize=256)
def _salted_paths(engine_version: str) -> frozenset[str]:
    try:
        version = Version(engine_version)
    except InvalidVersion:
        return frozenset()
    return frozenset(path for path, first in SALTED_FROM.items() if version >= first)
