"""The project: settings, URLs, the Celery app, the command line and the embedded servers."""
