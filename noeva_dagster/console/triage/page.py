"""The page that lists the open dead letters, by cause."""

from collections.abc import Mapping, Sequence

import polars as pl
from starlette.responses import Response

from noeva_dagster.console.mapping.stored_samples import sample_of
from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.console.templating import PAGE_SIZE
from noeva_dagster.console.triage.ragged_rows import RAGGED, parts_of_line, unassigned_fields
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import TEXT, Record, digest
from noeva_dagster.state.corrections import ANSWERED, FIXED, last_entry
from noeva_dagster.state.dead_letters import UNREADABLE
from noeva_dagster.steps.parse.layouts import LAYOUT
from noeva_dagster.steps.parse.step import Parse
from noeva_dagster.triage.fixing import Listing, Triage
from noeva_dagster.triage.source_lines import source_lines

_CAUSE = ["step", "cause"]  # the columns by which letters are grouped
_CAUSES_SHOWN = 30


def triage_page(request: PageRequest, notice: str = "", problems: Mapping[str, str] | None = None) -> Response:
    """`notice` says what was just done, and `problems` what was not, by the letter's id or else under ""."""
    pipeline = request.pipeline
    # This is read first, so that a correction that is made meanwhile counts as one that the visitor did not see.
    last_seen_entry = last_entry(request.workspace.home.operations, pipeline.name)
    triage = Triage(pipeline)
    pending = triage.letters.open(("open", FIXED, ANSWERED))
    counts = pending.group_by("state", *_CAUSE).len().sort("len", *_CAUSE, descending=[True, False, False]).collect()
    causes = counts.filter(state="open").drop("state")
    chosen = _chosen_cause(request, causes)

    letters = []
    page = 0
    listing_id = ""
    if chosen:
        of_cause = pending.filter(state="open", step=chosen["step"], cause=chosen["cause"])
        if request.page * PAGE_SIZE < chosen["len"]:
            page = request.page
        on_page = of_cause.slice(page * PAGE_SIZE, PAGE_SIZE).collect(engine="streaming")
        letters = [_for_page(pipeline, letter) for letter in triage.shown(on_page)]
        run_ids = [letter["run_id"] for letter in letters]
        listing_id = digest(pipeline.name, str(chosen), str(last_seen_entry), *run_ids)
        request.workspace.remember_listing(listing_id, Listing(of_cause, last_seen_entry))
    return request.render(
        "triage.html",
        causes=causes.head(_CAUSES_SHOWN).to_dicts(),
        more_causes=max(0, causes.height - _CAUSES_SHOWN),
        chosen=chosen,
        page=page,
        listing_id=listing_id,
        letters=letters,
        lines=source_lines(pipeline.bind(), letters),
        fields=_fields_to_set_at_once(letters),
        fixed=counts.filter(state=FIXED)["len"].sum(),
        answered=counts.filter(state=ANSWERED)["len"].sum(),
        notice=notice,
        problems=problems or {},
    )


def _chosen_cause(request: PageRequest, causes: pl.DataFrame) -> Record | None:
    """Returns the cause that the address names, or else the commonest."""
    if causes.is_empty():
        return None
    named = causes.filter(step=request.query.get("step", ""), cause=request.query.get("cause", ""))
    candidates = causes if named.is_empty() else named
    return candidates.row(0, named=True)


def _for_page(pipeline: Pipeline, letter: Record) -> Record:
    """Adds what the letter's form needs."""
    values = letter["values"]
    errors = {error["field"]: error["message"] for error in letter["errors"]}
    fields = []
    if letter["is_fixable"] and not letter["choices"]:
        fields = [name for name in {**values, **errors} if name not in (TEXT, LAYOUT)]
    unassigned = unassigned_fields(pipeline, letter)
    editable = {}
    for name in fields:
        editable[name] = "" if name in unassigned else as_text(values.get(name))
    is_unread_file = letter["code"] == UNREADABLE and isinstance(pipeline.graph.steps.get(letter["step"]), Parse)
    return letter | {
        "editable": editable,
        "failing": {name: errors[name] for name in fields if name in errors},
        "parts": parts_of_line(letter) if unassigned else [],
        "sample": sample_of(pipeline, letter["step"], letter) if is_unread_file else None,
    }


def _fields_to_set_at_once(letters: Sequence[Record]) -> list[str]:
    names: list[str] = []
    for letter in letters:
        if letter["code"] != RAGGED:
            names += [*letter["failing"], *letter["editable"]]
    return list(dict.fromkeys(names))
