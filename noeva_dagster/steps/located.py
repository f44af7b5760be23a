"""What `read` and `write` share: a location, and how it is reached."""

from collections.abc import Mapping
from typing import Any

from noeva_dagster.engine.protocols import Addressed, OwnRetries
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import Retry
from noeva_dagster.locations.location import Location, Site
from noeva_dagster.locations.registry import LOCAL, LOCATIONS, address, scheme_of
from noeva_dagster.model.errors import OptionError, TransientError, nearest
from noeva_dagster.security.quoting.web import filled_url


class LocationStep(Addressed, OwnRetries):
    @property
    def location(self) -> str:
        return next((getattr(self, option) or "" for option in self.locations), "")

    @property
    def scheme(self) -> str | None:
        return scheme_of(self.location)

    @property
    def kind(self) -> Location:
        return LOCATIONS.get(self.scheme or "", LOCAL)

    def check_location(self, option: str) -> None:
        usable = [
            name
            for name, each in LOCATIONS.items()
            if (each.deliver or each.deliver_rows if option == "to" else each.source)
        ]
        if self.scheme and self.scheme not in usable:
            raise OptionError(f"`{self.scheme}` is no kind of location here; {nearest(self.scheme, usable)}", option)
        self.kind.check(self.location, self, option)

    def fill(self, option: str, written: Any, values: Mapping[str, object]) -> Any:
        is_url = option in self.locations and self.kind.quotes_params
        return filled_url(written, values) if is_url else super().fill(option, written, values)

    def retrying(self) -> tuple[Retry | None, type[Exception]]:
        """What may pass is tried three times unasked."""
        return (self.retry, Exception) if self.retry else (Retry(attempts=3), TransientError)

    def site(self, run: RunContext) -> Site:
        where = self.location, address(self.location, run.paths.working), self, run.paths.working, run.home
        return Site(*where, run.secrets, run.pipeline, run.key_of(self.name), run.owner_of(self.name), run.require_lock)
