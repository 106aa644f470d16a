import os

from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "tenancy_admin.settings.installed")
application = get_wsgi_application()
# Loads the pages once, before gunicorn forks, and not at each process's first request.
get_resolver().check()
