"""Durable jobs and schedules. Celery carries only their ids."""
