"""Recording the fixes, discards and answers that the triage page sends."""

from collections.abc import Sequence

from starlette.datastructures import QueryParams
from starlette.responses import Response

from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.console.triage.page import triage_page
from noeva_dagster.console.triage.ragged_rows import unassigned_fields
from noeva_dagster.console.wording import done_notice
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.triage.fixing import Seen, Triage

_TOO_OLD = "This page was open for too long, so nothing was done. Here are the records as they are now."
_UNASSIGNED = "say what each field is, since the row does not show which of its parts is which"


def decide(request: PageRequest) -> Response:
    """Carries out the form's `do`, which is `fix`, `discard` or `answer:CHOICE`.

    A letter's own button adds a space and its id. With no id, it is for the ticked letters or for all of one cause.
    """
    form = request.form
    triage = Triage(request.pipeline, request.who)
    verb, _, letter_id = form.get("do", "").partition(" ")
    seen: Seen
    if not letter_id and form.get("scope") == "all":
        listing = request.workspace.listings.get(form.get("all_shown", ""))
        if listing is None:
            return triage_page(request, problems={"": _TOO_OLD})
        ids = listing.letters.select("id").collect()["id"].to_list()
        seen = listing
    else:
        ids = [letter_id] if letter_id else form.getlist("ticked")
        seen = _versions_shown(form, ids)
    if not ids:
        return triage_page(request, problems={"": "Tick at least one record first."})

    if verb.startswith("answer:"):
        problems = triage.answer(dict.fromkeys(ids, verb.removeprefix("answer:")), seen)
        return triage_page(request, done_notice("Answered", len(ids) - len(problems), "question"), problems)
    if verb == "discard":
        problems = triage.discard(ids, seen)
        return triage_page(request, done_notice("Discarded", len(ids) - len(problems)), problems)

    one_value_for_all = {form.get("field", ""): form.get("value", "")}
    values = _edited_values(request, triage, letter_id) if letter_id else one_value_for_all
    if values is None:
        return triage_page(request, problems={letter_id: _UNASSIGNED})
    problems = triage.fix(dict.fromkeys(ids, values), seen)
    return triage_page(request, done_notice("Fixed", len(ids) - len(problems)), problems)


def _versions_shown(form: QueryParams, ids: Sequence[str]) -> dict[str, str]:
    return {letter_id: form[f"version:{letter_id}"] for letter_id in ids if f"version:{letter_id}" in form}


def _edited_values(request: PageRequest, triage: Triage, letter_id: str) -> dict[str, str] | None:
    """Returns the values that the visitor changed. Gives None for a ragged row that was left unassigned."""
    prefix = f"{letter_id} "
    posted = {name.removeprefix(prefix): value for name, value in request.form.items() if name.startswith(prefix)}
    letter = triage.find([letter_id]).get(letter_id)
    if letter is None:
        return posted
    unassigned = unassigned_fields(request.pipeline, letter)
    if unassigned and not any(posted.get(name) for name in unassigned):
        return None
    edited = dict.fromkeys(sorted(unassigned), "")
    for name, value in posted.items():
        # A browser's text box drops line breaks, and that is no edit.
        shown = as_text(letter["values"].get(name)).replace("\r", "").replace("\n", "")
        if name in unassigned or value != shown:
            edited[name] = value
    return edited
