"""Every fix, discard and undo, and taking one back."""

from collections.abc import Mapping

import polars as pl
from starlette.responses import Response

from noeva_dagster.console.page_request import PAGE_SIZE, PageRequest
from noeva_dagster.model.errors import counted
from noeva_dagster.state.corrections import ANSWERED, FIXED, entries_between, last_entry, latest_entries, made_together
from noeva_dagster.triage.fixing import Triage


def history_page(request: PageRequest, said: str = "", problems: Mapping[str, str] | None = None) -> Response:
    operations, name = request.workspace.home.operations, request.pipeline.name
    last = (total := last_entry(operations, name)) - request.page * PAGE_SIZE
    entries = entries_between(operations, name, first := last - PAGE_SIZE + 1, last)
    is_shown = pl.col("id").is_in([entry["letter"] for entry in entries])
    undelivered = Triage(request.pipeline).letters.open([FIXED, ANSWERED]).filter(is_shown).select("id").collect()
    return request.render(
        "history.html",
        entries=entries[::-1],
        total=total,
        together=made_together(operations, name, {entry["at"] for entry in entries}),
        standing=set(latest_entries(operations, name, first - 1).filter(is_shown)["number"]),
        undelivered=set(undelivered["id"]),
        said=said,
        problems=problems or {},
    )


def undo(request: PageRequest) -> Response:
    """The entries from `first` to `last`."""
    first, last = (request.number(request.form, end) for end in ("first", "last"))
    entries = entries_between(request.workspace.home.operations, request.pipeline.name, first, last, "letter")
    problems = Triage(request.pipeline, request.who).reopen(ids := {entry["letter"] for entry in entries}, last)
    done = len(ids) - len(problems)
    return history_page(request, f"Undone for {counted(done, 'record')}." if done else "", problems)
