from tenancy_admin.settings.offline import *  # noqa: F403

# tests.support.portal points this at a real server.
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql"}}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
CELERY_BROKER_URL = "memory://"
WHITENOISE_USE_FINDERS = True
WHITENOISE_AUTOREFRESH = True
CHECK_TRIALS = 1
# No limit: a test is one transaction, which holds the lock while it waits for engines and browsers.
STALLED_WRITE_SECONDS = 0
