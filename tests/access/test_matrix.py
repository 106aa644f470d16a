"""Requests every URL as every role, an outsider and nobody. The files in matrix/ say what should happen."""

from collections import defaultdict
from datetime import timedelta
from importlib import import_module
from pathlib import Path

import pytest
from apps.gateways.drivers.litellm.diff import Difference
from apps.gateways.services.keys import create_key
from django.db import transaction
from django.test import Client
from django.urls import URLResolver, get_resolver, resolve
from django.utils import timezone
from rest_framework.test import APIClient

from apps.accounts.models import GroupRole
from apps.accounts.roles import Role
from apps.accounts.services.invitations import invite
from apps.accounts.services.tokens import create_token
from apps.approvals.services import requesting
from apps.catalog.models import Accelerator, ServedModel
from apps.common.permissions import SYSTEM
from apps.jobs.models import Job
from apps.tenants.breaches import find_breaches
from apps.tenants.models import Separation
from apps.tenants.services import exceptions, sharing
from tests.support.factories import make_litellm, make_pool, make_tenant, make_user, model

HERE = Path(__file__).parent
# Each adds what its rows name with `make(people)`, and says in `SEEN_BY` who can see that.
AREAS = [import_module(f"tests.access.objects.{path.stem}") for path in sorted(HERE.glob("objects/[a-z]*.py"))]
NOBODY = "-"
ROLES = {"S": Role.SECURITY, "F": Role.FINANCE, "P": Role.OPERATOR, "A": Role.AUDITOR, "D": Role.ADMINISTRATOR}
SIGNED_IN = {"O", "M", "X", *ROLES}
# Who can see what a URL names. For the others it does not exist.
SEEN_BY = {
    **{part: seers for area in AREAS for part, seers in area.SEEN_BY.items()},
    "{group}": "OMSFPA",
    "/tenants/alpha/": "OMSFPA",
    "{request}": "OMSA",
    "{notification}": "O",
    "{token}": "OSAD",
}


def read_matrix():
    """{URL: {method: people}}"""
    matrix = defaultdict(dict)
    for line in "\n".join(path.read_text() for path in sorted(HERE.glob("matrix/*.txt"))).splitlines():
        if line.startswith("/"):
            url, *columns = line.split()
            for methods, people in zip(columns[::2], columns[1::2], strict=True):
                allowed = (set(people) | SIGNED_IN if "*" in people else set(people)) - {"*", "."}
                matrix[url] |= dict.fromkeys(methods.split(","), allowed)
    return matrix


MATRIX = read_matrix()


def views(patterns):
    for pattern in patterns:
        yield from views(pattern.url_patterns) if isinstance(pattern, URLResolver) else [pattern]


def methods_of(view):
    """Empty for a function, which does not say."""
    handlers = getattr(view, "actions", None) or dir(getattr(view, "view_class", None))
    # Outside the API, a PUT is only Django's alias for POST.
    methods = ("GET", "POST", "PUT", "PATCH", "DELETE") if hasattr(view, "cls") else ("GET", "POST")
    return {method for method in methods if method.lower() in handlers}


def test_every_url_and_method_has_a_row():
    listed = {resolve(url.format_map(defaultdict(lambda: 1))).func: set(row) for url, row in MATRIX.items()}

    missing = [
        f"{pattern.pattern} {methods_of(pattern.callback)}"
        for pattern in views(get_resolver().url_patterns)
        if pattern.callback not in listed or methods_of(pattern.callback) - listed[pattern.callback]
    ]

    assert not missing, "\n".join(missing)


@pytest.fixture
def people(db):
    made = {letter: make_user(f"{role}@example.com", role) for letter, role in ROLES.items()}
    made |= {letter: make_user(f"{letter.lower()}@example.com") for letter in "OMX"}
    for person in made.values():
        person.set_password("correct horse battery staple")
        person.save()
    return made


@pytest.fixture
def objects(people):
    owner, colleague = people["O"], make_user("colleague@example.com")
    alpha, beta = make_tenant(owner=owner, purpose="p", data_description="d"), make_tenant("beta")
    for user in (people["M"], colleague):
        alpha.memberships.create(user=user, role="member")
    request = requesting.start_change(owner, alpha)
    requesting.submit(owner, request)
    group = sharing.propose(beta.owners[0], name="Pair", purpose="One prompt.", tenants=["alpha", "beta"])

    old = make_pool("old", models=("old",))
    first, second = make_tenant("gamma", pool=old), make_tenant("delta", pool=old)
    ServedModel.objects.filter(name="old").update(retires_on=timezone.localdate())
    breach, excepted = find_breaches()
    until = timezone.localdate() + timedelta(days=7)
    make_litellm("edge")
    invitation = invite(SYSTEM, email="new@example.com")
    return {
        "unknown": "unknown",
        "link": invitation.link.split("/")[-2],
        "person": invitation.user.pk,
        "colleague": colleague.pk,
        "token": create_token(owner, name="script")[0].pk,
        "notification": owner.notifications.first().pk,
        "group_role": GroupRole.objects.create(group="sec", role="security").pk,
        "member_group": alpha.member_groups.create(group="team", role="member").pk,
        "job": Job.objects.first().pk,
        "model": model().pk,
        "accelerator": Accelerator.objects.create(name="a", node="n", gpu_model="H100", count=1, memory_gb=80).pk,
        "breach": breach.key,
        "exception": exceptions.grant(people["S"], excepted, until=until, reason="Moving.").pk,
        "separation": Separation.objects.create(first=first, second=second, kind="cache", reason="Rivals.").pk,
        "group": group.pk,
        "request": request.pk,
        "key": create_key(owner, alpha, name="production").key.pk,
    } | {name: value for area in AREAS for name, value in area.make(people).items()}


def outcome(reply, url):
    to_sign_in = reply.status_code == 302 and reply.url == f"/accounts/login/?next={url}"
    if to_sign_in or reply.status_code == 401:
        return "sign in"
    # An empty body is refused as bad input, but only once access has been granted.
    return "allowed" if reply.status_code in (200, 201, 202, 204, 302, 400) else reply.status_code


def expected(url, allowed, who):
    if who in allowed:
        return {"allowed"}
    if not allowed:
        return {403, 404, "sign in"}
    if who == NOBODY:
        return {"sign in"}
    return {403} if who in next((seers for part, seers in SEEN_BY.items() if part in url), SIGNED_IN) else {404}


@pytest.mark.parametrize("who", sorted({*SIGNED_IN, NOBODY}))
def test_each_url_answers_as_its_row_says(people, objects, who, api_for, redis_client, monkeypatch):
    monkeypatch.setattr("apps.gateways.services.keys.CONFIRM_SECONDS", 0)
    # No LiteLLM is behind the gateway.
    monkeypatch.setattr("apps.gateways.drivers.litellm.sync.preview", lambda gateway: Difference())
    api, browser = api_for(people[who]) if who in people else APIClient(), Client()
    if who in people:
        browser.force_login(people[who])
    cookies = browser.cookies.output(header="", attrs=[], sep=";")

    wrong = []
    for row, methods in MATRIX.items():
        url = row.format_map(objects)
        for method, allowed in methods.items():
            browser.cookies.load(cookies)
            with transaction.atomic():
                reply = getattr(api if url.startswith("/api/") else browser, method.lower())(url)
                transaction.set_rollback(True)
            if outcome(reply, url) not in expected(row, allowed, who):
                wrong.append(f"{method} {row}: {outcome(reply, url)}, not {expected(row, allowed, who)}")

    assert not wrong, "\n".join(wrong)
