"""The ways into an installation's PostgreSQL and Vault that a backup and a restore share."""

import os
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import hvac

from tenancy_admin.stack import litellm
from tenancy_admin.stack.backup import archive
from tenancy_admin.stack.errors import StackError
from tenancy_admin.stack.plan import Plan


def databases(plan: Plan) -> dict[str, str]:
    """By the part of the archive that holds each. Ask before PostgreSQL starts."""
    urls = {archive.DATABASE: plan.postgres.url}
    if plan.installation.litellm:
        urls[archive.LITELLM_DATABASE] = plan.postgres.host(litellm.NAME, plan.installation.litellm_postgres_password)
    return urls


def run_client(plan: Plan, program: str, url: str, *arguments: str | Path) -> None:
    parts = urlsplit(url)
    # The password travels in the environment, since every user can read the arguments.
    variables = {"PGPASSWORD": parts.password or "", "PATH": os.defpath}
    command = [plan.programs / "bin" / program, f"--dbname={url.replace(f':{parts.password}@', '@')}", *arguments]
    result = subprocess.run(command, env=variables, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        raise StackError(f"{program} failed:\n{result.stderr.strip()}")


def vault_as_worker(plan: Plan) -> hvac.Client:
    client = plan.vault.keyholder.client()
    client.auth.approle.login(*plan.installation.approles["worker"])
    return client
