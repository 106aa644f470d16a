from datetime import timedelta

from apps.forwarding import services
from apps.jobs.registry import schedule

schedule("forward the audit log", timedelta(seconds=10), services.forward_audit)
schedule("forward the request log", timedelta(seconds=10), services.forward_requests)
