"""Each account's statements in order: which are proved, which are held, and where one is missing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from typing import Any, NamedTuple

import polars as pl
from starlette.responses import RedirectResponse, Response

from noeva_dagster.console.page_request import PAGE_SIZE, PageRequest
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.documents import read_json
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import ORIGIN, Record
from noeva_dagster.state.gaps import Gap
from noeva_dagster.steps.reconcile.accounts import HELD
from noeva_dagster.steps.reconcile.proving import UNRECONCILED
from noeva_dagster.triage.fixing import Triage
from noeva_dagster.triage.source_lines import source_lines
from noeva_dagster.triage.statements import StatementList


class Period(NamedTuple):
    state: str  # that of a statement, or missing or accepted
    first_day: str | None
    last_day: str | None
    about: Any  # the statement, the dead letter or the gap
    corrections: Sequence[str] = ()  # of its balances


class Timeline(NamedTuple):
    account: str
    currency: str
    verdict: str
    periods: list[Period]

    @property
    def bars(self) -> Iterator[tuple[str, float, float]]:
        """Each dated period's state, start and width, in percent of them all."""
        days = [
            (each.state, date.fromisoformat(each.first_day).toordinal(), date.fromisoformat(each.last_day).toordinal())
            for each in self.periods
            if each.first_day and each.last_day
        ]
        start, end = min((day[1] for day in days), default=0), max((day[2] + 1 for day in days), default=0)
        scale = 100 / max(end - start, 1)
        in_layers = sorted(days, key=lambda day: day[0] in ("proved", "held"))
        return ((state, (first - start) * scale, max(last + 1 - first, 1) * scale) for state, first, last in in_layers)


def open_gaps(pipeline: Pipeline) -> int:
    return len(StatementList(pipeline).open_gaps())


def statements_page(request: PageRequest) -> Response:
    listed = StatementList(request.pipeline)
    letters: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for letter in _held(request.pipeline):
        letters[letter[ORIGIN], letter["values"].get("account") or ""].append(letter)
    timelines = []
    for account in listed.accounts:
        periods = []
        for line in listed.lines(account):
            about = line.about
            if isinstance(about, Gap):
                periods.append(Period(line.state, about.before.last_day, about.after.first_day, about))
            elif line.state != HELD:
                periods.append(
                    Period(line.state, about.first_day, about.last_day, about, listed.corrected_balances(about))
                )
            elif letters[about.origin, about.account]:
                periods.append(
                    Period(HELD, about.first_day, about.last_day, letters[about.origin, about.account].pop(0))
                )
        timelines.append(Timeline(account.name, account.currency, listed.verdict(account), periods))
    return request.render("statements.html", timelines=timelines)


def _held(pipeline: Pipeline) -> Iterator[Record]:
    """Each with the lines that may be at fault, as its file has them."""
    triage = Triage(pipeline)
    letters = triage.letters.open(("open", "fixed")).filter(pl.col("code") == UNRECONCILED).collect()
    for at, letter in enumerate(triage.shown(letters)):
        details = read_json(letter["details"])
        suspects = [letter | {"id": line, "line": line, "row": 1} for line in details.get("lines") or ()]
        lines = source_lines(pipeline.bind(), suspects) if at < PAGE_SIZE else {}
        yield letter | {"difference": details.get("difference"), "lines": lines}


def accept_gap(request: PageRequest) -> Response:
    listed, gap = StatementList(request.pipeline), request.form.get("gap", "")
    if gap not in (each.id for each in listed.open_gaps()):
        raise NoevaError("This gap is no longer open, so nothing was done.")
    listed.accept([gap], request.who)
    return RedirectResponse(f"{request.base}/statements", 303)
