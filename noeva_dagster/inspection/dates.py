"""Settles the order of day, month and year by what else the file shows."""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from noeva_dagster.inspection.fields import Proposal, values_of

# Fewer would too often be in order by chance. A statement is expected to be in order.
_DATES_IN_ORDER, _DATES_IN_STATEMENT = 5, 3


def main_date(proposals: Mapping[str, Proposal]) -> str | None:
    dates = [name for name, proposal in proposals.items() if proposal.is_date]
    return min(dates, key=lambda name: proposals[name].role != "date", default=None)


def settle_dates(rows: pl.DataFrame, proposals: Mapping[str, Proposal], around: Sequence[str], language: str) -> None:
    is_statement = any(each.role in ("amount", "debit", "balance") for each in proposals.values())
    has_commas = any(each.options.get("decimal_mark") == "," for each in proposals.values())
    follow_settled_dates(proposals)
    for name, proposal in proposals.items():
        if not (proposal.is_date and proposal.readings):
            continue
        _rule_out(proposal, r"%m\.", "dates with points have the day before the month")
        _by_other_lines(proposal, around)
        if proposal.readings and all("format" in choice for choice in proposal.choices):
            dates = {choice["format"]: values_of(rows, name, choice).drop_nulls() for choice in proposal.choices}
            _by_span(proposal, dates)
            least = _DATES_IN_STATEMENT if is_statement and name == main_date(proposals) else _DATES_IN_ORDER
            in_order = [choice for choice in proposal.choices if _is_in_order(dates[choice["format"]], least)]
            proposal.narrow(in_order, "only so are the dates in order")
        if language != "en" and has_commas:
            _rule_out(proposal, "%m", "with decimal commas and a header that is not English, no month is first")
        follow_settled_dates(proposals)


def _rule_out(proposal: Proposal, start: str, why: str) -> None:
    proposal.narrow([each for each in proposal.choices if not re.match(start, each.get("format", ""))], why)


def follow_settled_dates(proposals: Mapping[str, Proposal]) -> None:
    """A file writes its dates in one way."""
    settled = {name: each.options for name, each in proposals.items() if each.is_date and not each.readings}
    for proposal in (each for each in proposals.values() if each.is_date):
        for name, options in settled.items():
            start = options.get("format", "?")[:5]
            proposal.narrow(
                [each for each in proposal.choices if each.get("format", "").startswith(start)], f"as in {name}"
            )


def _by_other_lines(proposal: Proposal, around: Sequence[str]) -> None:
    for text in (found[0] for line in around for found in re.finditer(r"\b\d\d?([-/.])\d\d?\1\d{2,4}\b", line)):
        sample = pl.DataFrame({"day": [text]})
        fitting = [
            choice
            for choice in proposal.choices
            if not (day := re.match(r"%.\W%.\W%.", choice.get("format", "")))
            or values_of(sample, "day", {"type": "date", "format": day[0]}).count()
        ]
        proposal.narrow(fitting, f"as in {text}, on a line that is no row")


def _by_span(proposal: Proposal, dates: Mapping[str, pl.Series]) -> None:
    """Two digits at the start are rarely the year. They are not where that spreads the dates over more years."""
    years = {written: values.dt.year().n_unique() for written, values in dates.items()}
    if any(written.startswith("%y") and count > min(years.values()) for written, count in years.items()):
        _rule_out(proposal, "%y", "the year is the part that stays the same")


def _is_in_order(dates: pl.Series, least: int) -> bool:
    return dates.n_unique() >= least and (dates.is_sorted() or dates.is_sorted(descending=True))
