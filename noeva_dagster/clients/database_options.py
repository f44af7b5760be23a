"""How a step names its database."""

import re
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from noeva_dagster.clients.auth import Auth
from noeva_dagster.clients.databases import parsed_url
from noeva_dagster.model.errors import OptionError, StepError
from noeva_dagster.model.options import Options, Text, about
from noeva_dagster.model.placeholders import names_in
from noeva_dagster.security.vault import Secrets


class DatabaseOptions(Options):
    url: Text
    """A SQLAlchemy URL, such as `sqlite:///erp.db` or `postgresql://user@host/name`; or a name in the vault, whose
    value is one."""
    auth: Auth | None = None
    """`user` and `password`."""

    @property
    def is_in_vault(self) -> bool:
        return re.fullmatch(r"[\w-]+", self.url) is not None

    def check(self) -> None:
        if not self.is_in_vault:
            with about("url"):
                parsed_url(self.url)

    def as_written(self) -> dict[str, Any]:
        written = super().as_written()
        if names_in(self.url) or self.is_in_vault:
            return written
        return written | {"url": str(parsed_url(self.url))}  # which hides a password

    def address(self, working_dir: Path) -> str:
        """Returns where the database is, without credentials."""
        return f"vault:{self.url}" if self.is_in_vault else str(parsed_url(self.url, working_dir).set(query={}))

    def revealed_url(self, secrets: Secrets, working_dir: Path) -> sa.URL:
        credentials = (self.auth or Auth()).revealed(secrets)
        try:
            url = parsed_url(secrets.get(self.url) if self.is_in_vault else self.url, working_dir)
        except OptionError as error:
            raise StepError(f"the vault's `{self.url}` is {error}") from None
        return url.set(username=credentials.user, password=credentials.password)
