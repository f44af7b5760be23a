"""What `read` and `write` share: a location, and how it is reached."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

from noeva_dagster.clients.auth import Auth
from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.protocols import Addressed, OwnRetries
from noeva_dagster.engine.step import Retry
from noeva_dagster.locations.access import Access, Site, scheme_of
from noeva_dagster.locations.remote_folder import RemoteFolder
from noeva_dagster.model.errors import TransientError
from noeva_dagster.security.quoting.web import filled_url

FOLDERS = {"sftp": "sftp", "ftp": "ftp", "ftps": "ftp", "s3": "s3"}  # scheme: its module, imported when it is used


class LocationStep(Access, Addressed, OwnRetries):
    @property
    def location(self) -> str:
        return next((getattr(self, option) or "" for option in self.locations), "")

    @property
    def scheme(self) -> str | None:
        return scheme_of(self.location)

    def fill(self, option: str, written: Any, values: Mapping[str, object]) -> Any:
        is_url = option in self.locations and self.scheme in ("http", "https")
        return filled_url(written, values) if is_url else super().fill(option, written, values)

    def retrying(self) -> tuple[Retry | None, type[Exception]]:
        """What may pass is tried three times unasked."""
        return (self.retry, Exception) if self.retry else (Retry(attempts=3), TransientError)

    def site(self, context: StepContext) -> Site:
        return Site(self.location, self, (self.auth or Auth()).revealed(context.run.secrets), context.run.working_dir)

    def remote_folder(self, context: StepContext) -> AbstractContextManager[RemoteFolder]:
        module = import_module(f"noeva_dagster.locations.{FOLDERS[self.scheme or '']}")
        connected: AbstractContextManager[RemoteFolder] = module.connect(self.site(context))
        return connected
