import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

import polars as pl
from pydantic import Field

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.protocols import OwnRetries
from noeva_dagster.engine.step import with_retries
from noeva_dagster.model.errors import NoevaError, OptionError, StepError
from noeva_dagster.model.options import Names, Text
from noeva_dagster.model.placeholders import names_in
from noeva_dagster.tasks.task import Task

if TYPE_CHECKING:
    from apprise import NotifyBase

_TYPES = {"success": "success", "partial": "warning"}  # Apprise's; any other status is a failure


class Notify(Task, OwnRetries):
    """Sends a message by mail, chat or webhook, through [Apprise](https://appriseit.com/services/).

    Each address is tried, even if another fails, and `retry` applies to each by itself. As a hook of a pipeline with a
    `schedule` or a `trigger`, it tells of one cause of failure once, and then of the recovery.
    """

    action: Literal["notify"] = "notify"
    to: Annotated[Names, Field(min_length=1)]
    """An address, or several. Each is an Apprise URL, or the vault name of one."""
    title: Text | None = None
    """By default the pipeline's name and status."""
    text: Text | None = None
    """Plain text. By default the status, what failed or was refused and why, the `runbook`, and a link to the
    console."""

    example = "{name: tell, action: notify, to: TEAM_CHAT}"

    def verify(self, folder: Path) -> None:
        if not isinstance(self.to, list):  # it still waits for a placeholder
            return
        for position, address in enumerate(self.to):
            try:
                if "://" in address and not names_in(address):
                    _service(address)
                elif "@" in address:
                    raise StepError("a mail address needs its server: write mailtos://USER:PASSWORD@SERVER?to=ADDRESS")
            except StepError as error:
                raise OptionError(str(error), "to", position) from None

    def in_default_words(self) -> Self:
        return self.model_copy(update={"title": None, "text": None})

    def perform(self, given: pl.DataFrame, context: StepContext) -> None:
        default = context.run.tasks.message()
        masks = context.run.secrets.masks
        message = {
            "title": masks.text(self.title or default.title),
            "body": masks.text(self.text or default.text),
            "notify_type": _TYPES.get(default.status, "failure"),
        }
        failures = []
        for address in self.to:
            is_vault_name = "://" not in address
            try:
                url = context.run.secrets.get(address) if is_vault_name else address
                with_retries(partial(self._send, _service(url), message), self.retry, context)
            except NoevaError as error:
                failures.append(f"{address}: {error}" if is_vault_name else str(error))
        if failures:
            raise StepError("; ".join(failures))

    def _send(self, service: "NotifyBase", message: dict[str, str]) -> None:
        from apprise import Apprise

        # Saying that it is text makes Apprise escape it for services that take markup.
        result = Apprise(service).notify(
            message["body"],
            message["title"],
            message["notify_type"],
            body_format="text",
            timeout=self.limit_ms / 1000,
            log_level=logging.WARNING,
        )
        if not result:
            why = next((entry.message for entry in result.logs()), "it gave no reason")
            raise StepError(f"the message did not get to {service.service_name}: {why}")


def _service(url: str) -> "NotifyBase":
    """No message repeats the URL, which often holds a token."""
    from apprise import Apprise, AppriseAsset
    from apprise.logger import quiet_logs

    # A redirect may lead to a sign-in page, whose 200 would pass for the message having arrived.
    asset = AppriseAsset(http_redirects=False)
    with quiet_logs():
        if service := Apprise.instantiate(url, asset=asset):
            return service
    raise StepError("Apprise knows no such service, or the URL lacks something; see https://appriseit.com/services/")
