from allauth.account.utils import perform_login
from django.conf import settings
from django.contrib import auth
from django.contrib.auth.decorators import login_not_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_POST

from apps.accounts.models import User
from apps.demo.organisation import SIGN_IN_AS


@login_not_required
@require_POST
def sign_in(request: HttpRequest, handle: str) -> HttpResponse:
    chosen = next((person for person in SIGN_IN_AS if person.handle == handle), None)
    if not settings.DEMO or chosen is None:
        raise Http404
    user = get_object_or_404(User, email=chosen.email)
    auth.logout(request)
    return perform_login(request, user)
