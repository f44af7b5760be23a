"""Settles the order of day, month and year by what else the file shows."""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from noeva_dagster.inspection import cues
from noeva_dagster.inspection.fields import Choice, Proposal, values_of
from noeva_dagster.inspection.words import says, starts_dates_with_the_day

# Fewer would too often be in order by chance. A statement is expected to be in order.
_DATES_IN_ORDER = 5
_DATES_IN_STATEMENT = 3
_SHORT_DATE = re.compile(r"\b\d\d?([-/.])\d\d?\1\d{2,4}\b")


def main_date(proposals: Mapping[str, Proposal]) -> str | None:
    """Returns the booking date as far as the headings tell, and of equals the first."""

    def rank(name: str) -> tuple[bool, ...]:
        heading = proposals[name].heading
        return not says(heading, cues.NOT_BOOKING), says(heading, cues.BOOKING), proposals[name].role == "date"

    dates = [name for name, proposal in proposals.items() if proposal.is_date]
    return max(dates, key=rank, default=None)


def is_newest_first(rows: pl.DataFrame, proposals: Mapping[str, Proposal]) -> bool | None:
    """Says in which order the rows are. Gives None if their dates do not tell."""
    name = main_date(proposals)
    if name is None:
        return None
    orders = set()
    for choice in proposals[name].choices:
        dates = values_of(rows, name, choice).drop_nulls()
        if _is_in_order(dates, least=2):
            orders.add(dates[0] > dates[-1])
    return orders.pop() if len(orders) == 1 else None


def settle_dates(
    rows: pl.DataFrame, proposals: Mapping[str, Proposal], other_lines: Sequence[str], languages: Sequence[str]
) -> None:
    is_statement = any(proposal.role in ("amount", "debit", "balance") for proposal in proposals.values())
    has_commas = any(proposal.options.get("decimal_mark") == "," for proposal in proposals.values())
    follow_settled_dates(proposals)
    for name, proposal in proposals.items():
        if not (proposal.is_date and proposal.readings):
            continue
        _rule_out(proposal, r"%m\.", "dates with points have the day before the month")
        _by_other_lines(proposal, other_lines)
        is_booking_date = is_statement and name == main_date(proposals)
        _by_values(rows, name, proposal, _DATES_IN_STATEMENT if is_booking_date else _DATES_IN_ORDER)
        if all(map(starts_dates_with_the_day, languages)) and has_commas:
            _rule_out(proposal, r"%y\.", "in the header's language, dates with points start with the day")
        if "en" not in languages and has_commas:
            _rule_out(proposal, "%m", "with decimal commas and a header that is not English, no month is first")
        follow_settled_dates(proposals)


def _by_values(rows: pl.DataFrame, name: str, proposal: Proposal, least_in_order: int) -> None:
    if not proposal.readings or not all("format" in choice for choice in proposal.choices):
        return
    dates = {choice["format"]: values_of(rows, name, choice).drop_nulls() for choice in proposal.choices}
    _by_span(proposal, dates)
    in_order = [choice for choice in proposal.choices if _is_in_order(dates[choice["format"]], least_in_order)]
    proposal.narrow(in_order, "only so are the dates in order")


def _rule_out(proposal: Proposal, start: str, why: str) -> None:
    """Drops the readings whose format starts with this pattern."""
    proposal.narrow([choice for choice in proposal.choices if not re.match(start, choice.get("format", ""))], why)


def follow_settled_dates(proposals: Mapping[str, Proposal]) -> None:
    """Reads the dates that are still open like those that are settled, since a file writes its dates in one way."""
    dates = {name: proposal for name, proposal in proposals.items() if proposal.is_date}
    settled = {name: proposal.options for name, proposal in dates.items() if not proposal.readings}
    for name, options in settled.items():
        if "format" not in options:
            continue
        first_two_parts = options["format"][: len("%d/%m")]
        for proposal in dates.values():
            alike = [choice for choice in proposal.choices if choice.get("format", "").startswith(first_two_parts)]
            proposal.narrow(alike, f"as in {name}")


def _by_other_lines(proposal: Proposal, other_lines: Sequence[str]) -> None:
    texts = [found[0] for line in other_lines for found in _SHORT_DATE.finditer(line)]
    for text in texts:
        fitting = [choice for choice in proposal.choices if _allows(choice, text)]
        proposal.narrow(fitting, f"as in {text}, on a line that is no row")


def _allows(choice: Choice, text: str) -> bool:
    """Says whether this date can be read in the choice's order. A choice with no such order allows any."""
    day_format = re.match(r"%.\W%.\W%.", choice.get("format", ""))
    if not day_format:
        return True
    values = values_of(pl.DataFrame({"day": [text]}), "day", {"type": "date", "format": day_format[0]})
    return not values.has_nulls()


def _by_span(proposal: Proposal, dates: Mapping[str, pl.Series]) -> None:
    """Two digits at the start are rarely the year. They are not where that spreads the dates over more years."""
    years = {written: values.dt.year().n_unique() for written, values in dates.items()}
    if any(written.startswith("%y") and count > min(years.values()) for written, count in years.items()):
        _rule_out(proposal, "%y", "the year is the part that stays the same")


def _is_in_order(dates: pl.Series, least: int) -> bool:
    return dates.n_unique() >= least and (dates.is_sorted() or dates.is_sorted(descending=True))
