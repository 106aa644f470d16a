"""Finds the installation that a command is meant for."""

import json
import os
from pathlib import Path

from tenancy_admin.stack.folder import DataFolder
from tenancy_gateway import environment


def named_folder() -> DataFolder | None:
    name = environment.read("data_dir")
    return DataFolder(Path(name).expanduser().resolve()) if name else None


def select_installation() -> DataFolder | None:
    """Point `config.load` at the folder that was named, else at a default one that exists."""
    folder = named_folder()
    if not folder and not environment.read("database_url"):
        defaults = (DataFolder.default(demo=False), DataFolder.default(demo=True))
        folder = next((default for default in defaults if default.settings.exists()), None)
    if folder:
        os.environ["TENANCY_DATA_DIR"] = str(folder.path)
    return folder


def select_django_settings(*, offline: bool = False) -> None:
    if not offline and (folder := select_installation()) and folder.variables.exists():
        # Or a command from a shell that lacks the mail server would tell nobody what it did.
        own = {name.removesuffix("_FILE") for name, value in os.environ.items() if value}
        given = json.loads(folder.variables.read_text())
        os.environ.update({name: value for name, value in given.items() if name.removesuffix("_FILE") not in own})
    os.environ["DJANGO_SETTINGS_MODULE"] = f"tenancy_admin.settings.{'offline' if offline else 'installed'}"
