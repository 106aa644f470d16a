from allauth.account.utils import perform_login
from django.contrib.auth.decorators import login_not_required
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.decorators import method_decorator

from apps.accounts.forms import SetupForm
from apps.accounts.models import SetupLink
from apps.accounts.secrets import digest
from apps.accounts.services.setup import create_first_administrator
from apps.common.views import FormPage


@method_decorator(login_not_required, name="dispatch")
class Setup(FormPage):
    title = "Create the first administrator"
    intro = "You start with the administrator, operator, finance and security roles, and can hand them on."
    form_class = SetupForm
    submit_label = "Create account"

    def check_access(self) -> None:
        get_object_or_404(SetupLink, digest=digest(self.kwargs["secret"]))

    def perform(self, form: SetupForm) -> HttpResponse:
        user = create_first_administrator(self.kwargs["secret"], **form.cleaned_data)
        return perform_login(self.request, user)
