"""Which mails of a mailbox a step wants."""

import re
from collections.abc import Callable
from datetime import date
from typing import Annotated, Any

from pydantic import BeforeValidator

from noeva_dagster.locations.moments import moment_of
from noeva_dagster.model.errors import OptionError, StepError
from noeva_dagster.model.options import Names, Options, Regex
from noeva_dagster.model.patterns import Pattern, SlowPattern


def _since(written: Any) -> str:
    text = written.isoformat() if isinstance(written, date) else str(written)
    moment_of(text)  # raises unless it is one
    return text


class MailFilters(Options):
    sender: Names | None = None
    """A mailbox: only mails from this address or `@domain`, or from one of a list of them."""
    subject: Regex | None = None
    """A mailbox: only mails in whose subject this is found."""
    received_since: Annotated[str, BeforeValidator(_since)] | None = None
    """A mailbox: only mails received since this date or time, by default in UTC, or within this duration."""

    def check_filters(self, is_mailbox: bool) -> None:
        for option in MailFilters.model_fields:
            if getattr(self, option) is not None and not is_mailbox:
                raise OptionError("is only for a mailbox: `from: imaps://…`", option)
        for address in self.sender or ():
            if not re.fullmatch(r"[^\s<>@*]*@[^\s<>@*]+", address):
                raise OptionError(f"`{address}` is neither an address nor an `@domain`", "sender")

    def mail_filter(self) -> Callable[[str, str, float], str | None]:
        """Returns a function from a mail's sender, subject and time of receipt to the option that it does not fit."""
        senders = {address.lower() for address in self.sender or ()}
        pattern = Pattern(self.subject or "", "`subject`")
        since = moment_of(self.received_since).timestamp() if self.received_since else None

        def misfit(sender: str, subject: str, received: float) -> str | None:
            domain = "@" + sender.rpartition("@")[2]
            if senders and sender not in senders and domain not in senders:
                return "sender"
            if since is not None and received < since:
                return "received_since"
            try:
                return "subject" if self.subject and not pattern.search(subject) else None
            except SlowPattern as problem:
                raise StepError(str(problem)) from None

        return misfit
