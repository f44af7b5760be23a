"""Triage: dead letters by cause, and what people decide about them."""

import csv
from collections.abc import Mapping

import polars as pl
from starlette.responses import Response, StreamingResponse

from noeva_dagster.console.mapping.samples import sample_of
from noeva_dagster.console.page_request import PAGE_SIZE, PageRequest
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.documents import read_json
from noeva_dagster.model.errors import NoevaError, counted
from noeva_dagster.model.options import check_encoding
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import TEXT, Record, digest
from noeva_dagster.state.corrections import ANSWERED, FIXED, last_entry
from noeva_dagster.state.dead_letters import UNREADABLE
from noeva_dagster.steps.parse.layouts import LAYOUT
from noeva_dagster.steps.parse.step import Parse
from noeva_dagster.triage.fixing import Listing, Seen, Triage
from noeva_dagster.triage.sheets import as_sheet, edits_in
from noeva_dagster.triage.source_lines import source_lines

_CAUSE = ["step", "cause"]
_CAUSES_SHOWN = 30
_RAGGED = "ragged_row"
_TOO_OLD = "This page was open for too long, so nothing was done. Here are the records as they are now."
_UNASSIGNED = "say what each field is, since the row does not show which of its parts is which"


def triage_page(request: PageRequest, said: str = "", problems: Mapping[str, str] | None = None) -> Response:
    pipeline, operations = request.pipeline, request.workspace.home.operations
    entry, triage = last_entry(operations, pipeline.name), Triage(pipeline)
    pending = triage.letters.open(("open", FIXED, ANSWERED))
    counts = pending.group_by("state", *_CAUSE).len().sort("len", *_CAUSE, descending=[True, False, False]).collect()
    causes = counts.filter(state="open").drop("state")
    asked = causes.filter(**{key: request.query.get(key, "") for key in _CAUSE})
    chosen, letters, page, listing = next(pl.concat([asked, causes]).iter_rows(named=True), None), [], 0, ""
    if chosen:
        same = pending.filter(state="open", **{key: chosen[key] for key in _CAUSE})
        page = request.page if request.page * PAGE_SIZE < chosen["len"] else 0
        shown = triage.shown(same.slice(page * PAGE_SIZE, PAGE_SIZE).collect(engine="streaming"))
        letters = [_with_fields(pipeline, letter) for letter in shown]
        listing = digest(pipeline.name, str(chosen), str(entry), *(letter["run_id"] for letter in letters))
        request.workspace.remember_listing(listing, Listing(same, entry))
    settable = (each for each in letters if each["code"] != _RAGGED)
    return request.render(
        "triage.html",
        causes=causes.head(_CAUSES_SHOWN).to_dicts(),
        more_causes=max(0, causes.height - _CAUSES_SHOWN),
        chosen=chosen,
        page=page,
        all_shown=listing,
        letters=letters,
        lines=source_lines(pipeline.bind(), letters),
        fields=list(dict.fromkeys(name for each in settable for name in [*each["failing"], *each["editable"]])),
        fixed=counts.filter(state=FIXED)["len"].sum(),
        answered=counts.filter(state=ANSWERED)["len"].sum(),
        said=said,
        problems=problems or {},
    )


def _with_fields(pipeline: Pipeline, letter: Record) -> Record:
    values, failing = letter["values"], {error["field"]: error["message"] for error in letter["errors"]}
    is_fixable = letter["is_fixable"] and not letter["choices"]
    names = [name for name in {**values, **failing} if name not in (TEXT, LAYOUT) and is_fixable]
    unassigned = _unassigned(pipeline, letter)
    return letter | {
        "editable": {name: "" if name in unassigned else as_text(values.get(name)) for name in names},
        "failing": {name: failing[name] for name in names if name in failing},
        "parts": _parts(letter) if unassigned else [],
        "sample": sample_of(pipeline, letter["step"], letter) if _is_unread(pipeline, letter) else None,
    }


def _is_unread(pipeline: Pipeline, letter: Record) -> bool:
    return letter["code"] == UNREADABLE and isinstance(pipeline.graph.steps.get(letter["step"]), Parse)


def _unassigned(pipeline: Pipeline, letter: Record) -> set[str]:
    """The values that a ragged row has are those in the usual places, which is only a guess."""
    if letter["code"] != _RAGGED:
        return set()
    note = pipeline.home.run_folder(pipeline.name, letter["run_id"]).note(letter["step"])
    return set(letter["values"]) - {TEXT, LAYOUT, *note.get("file_fields", ())}


def _parts(letter: Record) -> list[str]:
    text, count = letter["values"][TEXT].replace("\r", " ").replace("\n", " "), read_json(letter["details"])["fields"]
    readings = (next(csv.reader([text[:10_000]], delimiter=delimiter), []) for delimiter in ";,\t|")
    return next((cells for cells in readings if len(cells) == count), [text])


def decide(request: PageRequest) -> Response:
    """`do` is `fix`, `discard` or `answer:CHOICE` with one id, or alone for those ticked or of one cause."""
    form, triage = request.form, Triage(request.pipeline, request.who)
    action, _, name = form.get("do", "").partition(" ")
    ids = [name] if name else form.getlist("ticked")
    seen: Seen = {each: form[key] for each in ids if (key := f"version:{each}") in form}
    if not name and form.get("scope") == "all":
        if (listing := request.workspace.listings.get(form.get("all_shown", ""))) is None:
            return triage_page(request, problems={"": _TOO_OLD})
        ids, seen = listing.letters.select("id").collect()["id"].to_list(), listing
    if not ids:
        return triage_page(request, problems={"": "Tick at least one record first."})
    if action.startswith("answer:"):
        problems = triage.answer(dict.fromkeys(ids, action.removeprefix("answer:")), seen)
        return triage_page(request, _did("Answered", len(ids) - len(problems), "question"), problems)
    if action == "discard":
        problems = triage.discard(ids, seen)
        return triage_page(request, _did("Discarded", len(ids) - len(problems)), problems)
    values = _edited(request, triage, name) if name else {form.get("field", ""): form.get("value", "")}
    problems = {name: _UNASSIGNED} if values is None else triage.fix(dict.fromkeys(ids, values), seen)
    return triage_page(request, _did("Fixed", len(ids) - len(problems)), problems)


def _edited(request: PageRequest, triage: Triage, name: str) -> dict[str, str] | None:
    """A browser's text box drops line breaks, and that is no edit. None for a ragged row that was left unassigned."""
    given = {key.removeprefix(f"{name} "): value for key, value in request.form.items() if key.startswith(f"{name} ")}
    if (letter := triage.find([name]).get(name)) is None:
        return given
    if (unassigned := _unassigned(request.pipeline, letter)) and not any(map(given.get, unassigned)):
        return None
    old = {field: as_text(value).replace("\r", "").replace("\n", "") for field, value in letter["values"].items()}
    return dict.fromkeys(sorted(unassigned), "") | {
        field: new for field, new in given.items() if field in unassigned or new != old.get(field, "")
    }


def _did(what: str, count: int, noun: str = "record") -> str:
    return f"{what} {counted(count, noun)}." if count else ""


def download_sheet(request: PageRequest) -> Response:
    triage, form = Triage(request.pipeline), "csv" if request.query.get("format") == "csv" else "xlsx"
    sheet = as_sheet(triage, triage.letters.open().collect(), form)
    headers = {"Content-Disposition": f'attachment; filename="{request.pipeline.name}-refused.{form}"'}
    return StreamingResponse(sheet, 200, headers, "application/octet-stream")


def upload_sheet(request: PageRequest) -> Response:
    triage, encoding = Triage(request.pipeline, request.who), request.query.get("encoding", "utf-8")
    try:
        check_encoding(encoding)
        returned = edits_in(triage, request.body, encoding)
    except (NoevaError, ValueError) as error:
        return triage_page(request, problems={"": str(error)})
    fixed, answered = returned.record(triage)
    said = f"{_did('Fixed', fixed)} {_did('Answered', answered, 'question')}".strip()
    if not (returned.edits or returned.answers):
        said = "The sheet holds no edit to apply."
    if returned.closed:
        said += f" Passed over {counted(returned.closed, 'row')} whose record no longer waits for a fix."
    return triage_page(request, said, returned.problems)
