from base64 import b64decode, b64encode
from datetime import timedelta

from django import forms
from django.core import signing
from django.core.exceptions import ValidationError

from apps.accounts.models import User
from apps.approvals.importing.plans import Plan, Upload
from apps.approvals.importing.reading.grid import MAX_BYTES, MAX_ROWS

PREVIEW_LASTS = timedelta(hours=1)


class UploadForm(forms.Form):
    file = forms.FileField(
        label="Which file?",
        help_text=f"CSV, TSV or XLSX, up to {MAX_ROWS:,} rows and {MAX_BYTES / 1e6:g} MB.",
        widget=forms.FileInput({"accept": ".csv,.tsv,.txt,.xlsx"}),
    )
    sheet = forms.CharField(
        label="Which sheet?", help_text="Only if several sheets hold tenants.", required=False, max_length=100
    )

    def upload(self) -> Upload:
        file = self.cleaned_data["file"]
        return Upload.of(file, file.name, self.cleaned_data["sheet"])


def seal(user: User, upload: Upload, plan: Plan) -> str:
    """The file and its preview travel with the page, so that nothing is stored until it is confirmed."""
    # Base64 holds no colon, and stays outside the signer's own encoding, which would add another third.
    facts = signing.b64_encode(signing.JSONSerializer().dumps([upload.name, upload.sheet, plan.fingerprint]))
    return _signer(user).sign(f"{facts.decode()}:{b64encode(upload.content).decode()}")


def unseal(user: User, sealed: str) -> tuple[Upload, str]:
    """The file, and the fingerprint of its preview."""
    try:
        facts, content = _signer(user).unsign(sealed, max_age=PREVIEW_LASTS).split(":")
    except signing.BadSignature:
        raise ValidationError("That preview is no longer valid. Upload the file again.") from None
    name, sheet, fingerprint = signing.JSONSerializer().loads(signing.b64_decode(facts.encode()))
    return Upload(name, b64decode(content), sheet), fingerprint


def _signer(user: User) -> signing.TimestampSigner:
    return signing.TimestampSigner(salt=f"import by {user.pk}")
