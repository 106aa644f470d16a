import io
import json

import pytest
from django.core.management import CommandError, call_command


@pytest.mark.parametrize(
    ("arguments", "message", "code"),
    [
        (["rotate_salt", "nobody"], "No tenant has the short name 'nobody'", 2),
        (["verify", "--tenant=nobody"], "No tenant has the short name 'nobody'", 2),
        (["litellm_preview", "nowhere"], "No LiteLLM gateway is called nowhere", 2),
        (["evidence_pack", "--from=1999-01-01", "pack.zip"], "cannot begin before 2000", 2),
        (["evidence_pack", "--from=2020-01-01", "."], "Cannot write", 1),
    ],
)
def test_a_command_that_fails_still_prints_one_json_document(db, tmp_path, monkeypatch, arguments, message, code):
    monkeypatch.chdir(tmp_path)

    with pytest.raises(CommandError, match=message) as refusal:
        call_command(*arguments, "--json", stdout=(printed := io.StringIO()))

    assert (json.loads(printed.getvalue()), refusal.value.returncode) == ({"error": str(refusal.value)}, code)
