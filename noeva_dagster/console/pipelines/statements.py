"""Each account's statements in order: which are proved, which are held, and where one is missing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import polars as pl
from starlette.responses import RedirectResponse, Response

from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.console.templating import PAGE_SIZE
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.documents import read_json
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import ORIGIN, Record
from noeva_dagster.state.gaps import Gap
from noeva_dagster.steps.reconcile.accounts import HELD, Account
from noeva_dagster.steps.reconcile.proving import UNRECONCILED
from noeva_dagster.triage.fixing import Triage
from noeva_dagster.triage.source_lines import source_lines
from noeva_dagster.triage.statements import StatementList

_HeldLetters = dict[tuple[str, str], list[Record]]  # by file version and account


@dataclass(frozen=True)
class TimelinePeriod:
    state: str  # that of a statement, or missing or accepted
    first_day: str | None
    last_day: str | None
    about: Any  # the statement, the dead letter or the gap
    corrections: Sequence[str] = ()  # of its balances


@dataclass(frozen=True)
class TimelineBar:
    state: str
    start: float
    width: float


@dataclass(frozen=True)
class Timeline:
    account: str
    currency: str
    verdict: str
    periods: list[TimelinePeriod]

    @property
    def bars(self) -> list[TimelineBar]:
        """Returns a bar for each period that has dates, measured in percent of the whole timeline."""
        in_days = []
        for period in self.periods:
            if period.first_day and period.last_day:
                first = date.fromisoformat(period.first_day).toordinal()
                last = date.fromisoformat(period.last_day).toordinal()
                in_days.append(TimelineBar(period.state, start=first, width=last + 1 - first))
        if not in_days:
            return []
        start = min(bar.start for bar in in_days)
        end = max(bar.start + bar.width for bar in in_days)
        scale = 100 / max(end - start, 1)
        in_days.sort(key=lambda bar: bar.state in ("proved", "held"))  # these are drawn last, over the others
        return [TimelineBar(bar.state, (bar.start - start) * scale, max(bar.width, 1) * scale) for bar in in_days]


def statements_page(request: PageRequest) -> Response:
    statements = StatementList(request.pipeline)
    held = _held_letters(request.pipeline)
    timelines = []
    for account in statements.accounts:
        periods = list(_periods(statements, account, held))
        timelines.append(Timeline(account.name, account.unnamed_currency, statements.verdict(account), periods))
    return request.render("statements.html", timelines=timelines)


def _periods(statements: StatementList, account: Account, held: _HeldLetters) -> Iterator[TimelinePeriod]:
    """Takes the letter of each held statement out of `held`, since a file may have several of one account."""
    for line in statements.lines(account):
        if isinstance(line.about, Gap):
            gap = line.about
            yield TimelinePeriod(line.state, gap.before.last_day, gap.after.first_day, gap)
            continue
        statement = line.about
        if line.state != HELD:
            corrections = statements.corrected_balances(statement)
            yield TimelinePeriod(line.state, statement.first_day, statement.last_day, statement, corrections)
        elif letters := held[statement.origin, statement.account]:
            yield TimelinePeriod(HELD, statement.first_day, statement.last_day, letters.pop(0))


def _held_letters(pipeline: Pipeline) -> _HeldLetters:
    """Returns the dead letters of held statements, each with the lines of its file that may be at fault."""
    triage = Triage(pipeline)
    letters = triage.letters.open(("open", "fixed")).filter(pl.col("code") == UNRECONCILED).collect()
    held: _HeldLetters = defaultdict(list)
    for position, letter in enumerate(triage.shown(letters)):
        details = read_json(letter["details"])
        # `source_lines` finds the line of a letter, so each suspect line poses as one.
        suspects = [letter | {"id": line, "line": line, "row": 1} for line in details.get("lines") or ()]
        lines = source_lines(pipeline.bind(), suspects) if position < PAGE_SIZE else {}
        account = letter["values"].get("account") or ""
        held[letter[ORIGIN], account].append(letter | {"difference": details.get("difference"), "lines": lines})
    return held


def accept_gap(request: PageRequest) -> Response:
    statements = StatementList(request.pipeline)
    gap_id = request.form.get("gap", "")
    if gap_id not in [gap.id for gap in statements.open_gaps()]:
        raise NoevaError("This gap is no longer open, so nothing was done.")
    statements.accept([gap_id], request.who)
    return RedirectResponse(f"{request.base}/statements", 303)
