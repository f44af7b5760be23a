"""Every fix, discard and undo, and taking one back."""

from collections.abc import Mapping

import polars as pl
from starlette.responses import Response

from noeva_dagster.console.page_request import PageRequest, number_or_zero
from noeva_dagster.console.templating import PAGE_SIZE
from noeva_dagster.console.wording import done_notice
from noeva_dagster.state.corrections import ANSWERED, FIXED, entries_between, last_entry, latest_entries, made_together
from noeva_dagster.triage.fixing import Triage


def history_page(request: PageRequest, notice: str = "", problems: Mapping[str, str] | None = None) -> Response:
    operations = request.workspace.home.operations
    name = request.pipeline.name
    total = last_entry(operations, name)
    last = total - request.page * PAGE_SIZE
    first = last - PAGE_SIZE + 1
    entries = entries_between(operations, name, first, last)
    is_shown = pl.col("id").is_in([entry["letter"] for entry in entries])
    undelivered = Triage(request.pipeline).letters.open([FIXED, ANSWERED]).filter(is_shown).select("id").collect()
    in_force = latest_entries(operations, name, first - 1).filter(is_shown)
    return request.render(
        "history.html",
        entries=entries[::-1],
        total=total,
        together=made_together(operations, name, {entry["at"] for entry in entries}),
        in_force=set(in_force["number"]),
        undelivered=set(undelivered["id"]),
        notice=notice,
        problems=problems or {},
    )


def undo(request: PageRequest) -> Response:
    """Takes back the entries whose numbers go from the form's `first` to its `last`."""
    first = number_or_zero(request.form.get("first", ""))
    last = number_or_zero(request.form.get("last", ""))
    entries = entries_between(request.workspace.home.operations, request.pipeline.name, first, last, "letter")
    ids = {entry["letter"] for entry in entries}
    problems = Triage(request.pipeline, request.who).reopen(ids, last)
    return history_page(request, done_notice("Undone for", len(ids) - len(problems)), problems)
