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
        if option == "to":
            usable = [name for name, kind in LOCATIONS.items() if kind.deliver or kind.deliver_rows]
        else:
            usable = [name for name, kind in LOCATIONS.items() if kind.source]
        if self.scheme in LOCATIONS and self.scheme not in usable:
            use = "read" if option == "to" else "written to"
            raise OptionError(f"`{self.scheme}` can only be {use}", option)
        if self.scheme and self.scheme not in usable:
            raise OptionError(f"`{self.scheme}` is no kind of location here; {nearest(self.scheme, usable)}", option)
        self.kind.check(self.location, self, option)

    def fill(self, option: str, written: Any, values: Mapping[str, object]) -> Any:
        is_url = option in self.locations and self.kind.quotes_params
        return filled_url(written, values) if is_url else super().fill(option, written, values)

    def retrying(self) -> tuple[Retry | None, type[Exception]]:
        """Without `retry`, a transient error still gets three attempts."""
        if self.retry:
            return self.retry, Exception
        return Retry(attempts=3), TransientError

    def site(self, run: RunContext) -> Site:
        return Site(
            location=self.location,
            address=address(self.location, run.paths.working),
            options=self,
            working_dir=run.paths.working,
            home=run.home,
            secrets=run.secrets,
            pipeline=run.pipeline,
            step=run.key_of(self.name),
            owner=run.owner_of(self.name),
            require_lock=run.require_lock,
        )
