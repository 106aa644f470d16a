"""The settings of a running installation."""

from pathlib import Path
from urllib.parse import urlsplit

from tenancy_admin import config
from tenancy_admin.settings.connections import database, identity_providers, mail_server
from tenancy_admin.settings.offline import *  # noqa: F403

_config = config.load()
_portal = urlsplit(_config.portal_url)

SECRET_KEY = _config.secret_key
DATABASES = {"default": database(_config.database_url)}
REDIS_URL = CELERY_BROKER_URL = _config.redis_url
VAULT_URL = _config.vault_url
VAULT_MOUNT = _config.vault_mount
VAULT_ROLE_ID = _config.vault_role_id
VAULT_SECRET_ID = _config.vault_secret_id
PORTAL_URL = _config.portal_url.rstrip("/")
GATEWAY_URL = _config.gateway_url.rstrip("/")
INTERNAL_GATEWAY_URL = _config.internal_gateway_url.rstrip("/") or GATEWAY_URL
STATE_DIR = Path(_config.state_dir)
DEMO = _config.demo
# The demo checks a dozen tenants before it is ready, perhaps on an engine with no GPU.
CHECK_TRIALS = _config.check_trials or (1 if DEMO else 3)
CURRENCY = _config.currency
TIME_ZONE = _config.billing_time_zone
MAIL_SERVER = mail_server(_config.email_url)
DEFAULT_FROM_EMAIL = _config.email_from
OIDC_ISSUER = _config.oidc_issuer.rstrip("/")
OIDC_NAME = _config.oidc_name
OIDC_GROUPS_CLAIM = _config.oidc_groups_claim
OIDC_TRUST_EMAIL = _config.oidc_trust_email
SOCIALACCOUNT_PROVIDERS = identity_providers(_config)

_host = str(_portal.hostname)
ALLOWED_HOSTS = [f"[{_host}]" if ":" in _host else _host, "localhost", "127.0.0.1", "[::1]"]
CSRF_TRUSTED_ORIGINS = [f"{_portal.scheme}://{_portal.netloc}"]
# Only nginx reaches the portal, and it overwrites both forwarding headers.
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
ALLAUTH_TRUSTED_PROXY_COUNT = 1
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _portal.scheme == "https"

STATIC_ROOT = STATE_DIR / "static"
STORAGES = {
    "default": {"BACKEND": "django.core.files.storage.FileSystemStorage"},
    "staticfiles": {"BACKEND": "apps.common.storage.StaticFiles"},
}
