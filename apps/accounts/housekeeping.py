from datetime import timedelta

from django.contrib.sessions.models import Session
from django.utils import timezone

from apps.accounts.models import AccountLink
from apps.notifications.models import Email, Notification


def forget_what_is_over() -> None:
    """The audit log keeps the events themselves."""
    now = timezone.now()
    Session.objects.filter(expire_date__lt=now).delete()
    AccountLink.objects.filter(expires_at__lt=now).delete()
    Email.objects.filter(created_at__lt=now - timedelta(days=30)).delete()
    Notification.objects.filter(created_at__lt=now - timedelta(days=365)).delete()
