from celery import Celery

app = Celery("tenancy_admin")
app.config_from_object("django.conf:settings", namespace="CELERY")
