import ssl
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from ipaddress import ip_address
from threading import Barrier

import pytest
from aiosmtpd.smtp import AuthResult
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from django.db import connection
from django.urls import reverse
from django.utils import timezone

from apps.accounts.services.links import forget_what_is_over, send_pending
from apps.accounts.services.people import deactivate
from apps.jobs.registry import SCHEDULES
from apps.notifications.mail import FIRST_WAIT
from apps.notifications.models import Email, EmailState, Notification
from apps.notifications.services import notify
from tenancy_admin.settings.connections import mail_server
from tests.support.factories import make_user

pytestmark = pytest.mark.django_db


def send_now():
    Email.objects.update(due_at=timezone.now())
    return send_pending()


def self_signed(folder):
    """Returns a file with a key and its certificate for 127.0.0.1."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=mail.test")
    day, now = timedelta(days=1), timezone.now()
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    path = folder / "mail.pem"
    path.write_bytes(
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + certificate.public_bytes(Encoding.PEM)
    )
    return path


def test_following_a_notification_marks_it_read(client_for, owner, finance):
    notify([owner], "<b>Approved</b>", link="/account/")
    notify([owner], "Another", link="/")
    client, notification = client_for(owner), Notification.objects.get(link="/account/")
    assert "&lt;b&gt;Approved" in client.get(reverse("notifications")).text
    assert client_for(finance).get(notification.get_absolute_url()).status_code == 404

    assert client.get(notification.get_absolute_url()).url == "/account/"

    assert client.get(reverse("api:me")).json()["unread_notifications"] == 1
    assert "Approved" not in client.get(reverse("notifications"), {"state": "unread"}).text


def test_marking_all_as_read_leaves_other_peoples_alone(client_for, owner, finance):
    notify([owner, finance], "News", link="/")
    client_for(owner).post(reverse("notifications-read"))
    assert (owner.unread_notifications, finance.unread_notifications) == (0, 1)


def test_the_api_lists_and_marks_the_callers_own(api_for, owner, finance):
    notify([owner, finance], "News", link="/")
    api = api_for(owner)
    (mine,) = api.get(reverse("api:notification-list"), {"state": "unread"}).json()["results"]
    url = reverse("api:notification-read", args=[mine["id"]])
    assert api_for(finance).post(url).status_code == 404
    assert api.post(url).status_code == 204
    assert owner.unread_notifications == 0


def test_without_a_mail_server_nothing_is_queued(owner):
    notify([owner], "News", link="/")
    assert (owner.unread_notifications, Email.objects.count(), send_pending()) == (1, 0, 0)


def test_mail_backs_off_while_the_server_is_down_and_then_goes_once(settings, mailbox, owner):
    notify([owner], "Approved", body="It fits the policy.", link="/tenants/alpha/")
    for attempt in range(3):
        before = timezone.now()
        assert send_now() == 0
        assert before <= Email.objects.get().due_at - FIRST_WAIT * 2**attempt <= timezone.now()

    mailbox.start()
    assert send_pending() == 0
    Email.objects.update(due_at=timezone.now())
    SCHEDULES["send e-mail"].run()
    assert send_now() == 0

    (message,) = mailbox.messages
    assert (message["To"], message["Subject"]) == (owner.email, "Approved")
    assert message.get_content().splitlines() == [
        "It fits the policy.",
        "",
        f"{settings.PORTAL_URL}/tenants/alpha/",
    ]


@pytest.mark.parametrize(
    ("answer", "state", "delivered"),
    [
        ("451 Try later", EmailState.SENT, 1),
        ("550 Never", EmailState.FAILED, 0),
        ("hang up", EmailState.UNCONFIRMED, 1),
    ],
)
def test_only_a_message_that_surely_did_not_go_is_tried_again(mailbox, owner, finance, answer, state, delivered):
    mailbox.start().answers.append(answer)
    notify([owner], "First", link="/")
    notify([finance], "Second", link="/")
    assert send_now() == 1
    send_now()
    assert owner.emails.get().state == state
    assert (mailbox.recipients.count(owner.email), mailbox.recipients.count(finance.email)) == (delivered, 1)


@pytest.mark.parametrize(("scheme", "option"), [("smtp+tls", "tls_context"), ("smtps", "ssl_context")])
def test_mail_goes_over_tls_only_to_a_trusted_server(settings, monkeypatch, mailbox, tmp_path, owner, scheme, option):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate := self_signed(tmp_path))
    logins = []

    def authenticate(server, session, envelope, mechanism, credentials):
        logins.append(tuple(credentials))
        return AuthResult(success=True)

    # aiosmtpd counts only STARTTLS as TLS.
    mailbox.start(authenticator=authenticate, auth_require_tls=scheme == "smtp+tls", **{option: context})
    settings.MAIL_SERVER = mail_server(f"{scheme}://portal:p%40ss@127.0.0.1:{mailbox.port}")
    notify([owner], "News", link="/")

    assert (send_now(), logins) == (0, [])
    assert "CERTIFICATE_VERIFY_FAILED" in Email.objects.get().error
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert (send_now(), logins) == (1, [(b"portal", b"p@ss")])


def test_stale_mail_and_mail_to_the_deactivated_is_never_sent(mailbox, administrator, owner, finance):
    notify([owner, finance], "News", link="/")
    owner.emails.update(created_at=timezone.now() - timedelta(days=3))
    deactivate(administrator, finance, "Left")
    mailbox.start()
    assert send_now() == 0
    assert owner.emails.get().state == EmailState.FAILED


@pytest.mark.parametrize(
    ("typed", "subject"),
    [
        ("Team\r\nBcc: other@example.com", "Team Bcc: other@example.com"),
        ("Équipe\u2028données\x1b", "Équipe données"),
        (
            "=?utf-8?q?a=0D=0ABcc:_other@example.com?= " * 3,
            ("=?utf-8?q?a=0D=0ABcc:_other@example.com?= " * 3)[:-1],
        ),
        ("x" * 5000, "x" * 200),
    ],
    ids=["line break", "controls", "encoded word", "long"],
)
def test_what_people_typed_stays_text_in_the_subject(mailbox, owner, typed, subject):
    notify([owner], typed, link="/")
    mailbox.start()
    send_pending()
    assert mailbox.recipients == [owner.email]
    assert "Bcc" not in mailbox.messages[0]
    assert mailbox.messages[0]["Subject"].strip() == subject


@pytest.mark.django_db(transaction=True)
def test_two_workers_send_each_message_once(mailbox):
    people = [make_user(f"person{number:02}@example.com") for number in range(12)]
    notify(people, "News", link="/")
    mailbox.start()
    together = Barrier(2)

    def work(_):
        together.wait()
        try:
            return send_pending()
        finally:
            connection.close()

    with ThreadPoolExecutor(2) as workers:
        assert sum(workers.map(work, range(2))) == len(people)
    assert sorted(mailbox.recipients) == [user.email for user in people]


def test_old_notifications_and_mail_are_forgotten(mailbox, owner):
    notify([owner], "Old", link="/")
    for model in (Notification, Email):
        model.objects.update(created_at=timezone.now() - timedelta(days=400))
    notify([owner], "New", link="/")
    forget_what_is_over()
    assert (Notification.objects.get().subject, Email.objects.get().subject) == ("New", "New")
