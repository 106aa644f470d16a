from typing import Any

from django.conf import settings
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize
from django.urls import reverse

from apps.approvals.importing import services
from apps.approvals.importing.forms import UploadForm, seal, unseal
from apps.approvals.importing.names import Catalogue
from apps.approvals.importing.plans import Plan, Upload
from apps.approvals.models import RequestState
from apps.common.permissions import Permission
from apps.common.views import Crumb, FormPage, Titled
from apps.tenants.selectors import PlacementFacts


class ImportPage(Titled):
    title = "Import tenants"
    permission = Permission.IMPORT_TENANTS

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Tenants", reverse("tenants"))]

    def show(self, upload: Upload, plan: Plan) -> HttpResponse:
        sealed = seal(self.user, upload, plan) if plan.new and not plan.errors else ""
        context = {"view": self, "upload": upload, "plan": plan, "sealed": sealed, "form": UploadForm()}
        return render(self.request, "importing/preview.html", context | {"has_mail": bool(settings.MAIL_SERVER)})


class UploadFile(ImportPage, FormPage):
    intro = "Each row becomes a request in your name, which someone else in security decides on."
    template_name = "importing/upload.html"
    form_class = UploadForm
    submit_label = "Preview"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(catalogue=Catalogue(PlacementFacts()), currency=settings.CURRENCY, **kwargs)

    def perform(self, form: UploadForm) -> HttpResponse:
        upload = form.upload()
        return self.show(upload, services.preview(self.user, upload))


class Confirm(ImportPage):
    def post(self, request: HttpRequest) -> HttpResponse:
        try:
            upload, previewed = unseal(self.user, request.POST.get("sealed", ""))
        except ValidationError as error:
            messages.error(request, error.message)
            return redirect("import")
        try:
            plan = services.import_tenants(self.user, upload, previewed=previewed)
        except ValidationError as error:
            messages.error(request, " ".join([*error.messages, "This is what it would do now."]))
            plan = services.preview(self.user, upload)
        if not plan.created:
            return self.show(upload, plan)
        messages.success(request, f"Submitted {plan.created:,} request{pluralize(plan.created)}.")
        if plan.approver_shortage:
            messages.warning(request, plan.approver_shortage)
        return redirect(f"{reverse('requests')}?state={RequestState.SUBMITTED}")
