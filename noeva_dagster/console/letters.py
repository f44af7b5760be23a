"""Triage: dead letters by cause, and what people decide about them."""

from collections.abc import Mapping
from typing import Any

import polars as pl
from starlette.responses import RedirectResponse, Response, StreamingResponse

from noeva_dagster.console.page_request import PAGE_SIZE, PageRequest
from noeva_dagster.model.errors import NoevaError, counted
from noeva_dagster.model.options import check_encoding
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import TEXT, Record
from noeva_dagster.triage.fixing import Triage, is_fixable
from noeva_dagster.triage.sheets import as_sheet, edits_in
from noeva_dagster.triage.source_lines import source_lines

_CAUSE = ["step", "cause"]
_CAUSES_SHOWN = 30
_OTHERS_NOW = (
    "The records with this cause have changed since the page was shown, so nothing was done. Here they are now."
)


def triage_page(request: PageRequest, said: str = "", problems: Mapping[str, str] | None = None) -> Response:
    triage = Triage(request.pipeline)
    pending = triage.letters.open(("open", "fixed")).collect()
    waiting = pending.filter(state="open")
    causes = waiting.group_by(_CAUSE, maintain_order=True).len().sort("len", descending=True, maintain_order=True)
    asked = causes.filter(**{key: request.query.get(key, "") for key in _CAUSE})
    chosen = next(pl.concat([asked, causes]).iter_rows(named=True), None)
    same = waiting.filter(**{key: chosen[key] for key in _CAUSE}) if chosen else waiting
    page = request.page if request.page * PAGE_SIZE < same.height else 0
    letters = [_shown(triage, letter) for letter in same.slice(page * PAGE_SIZE, PAGE_SIZE).iter_rows(named=True)]
    return request.render(
        "triage.html",
        causes=causes.head(_CAUSES_SHOWN).to_dicts(),
        more_causes=max(0, causes.height - _CAUSES_SHOWN),
        chosen=chosen,
        page=page,
        all_shown=_version_of_all(same),
        letters=letters,
        lines=source_lines(request.pipeline.bind(), letters),
        fields=list(dict.fromkeys(name for each in letters for name in [*each["failing"], *each["editable"]])),
        fixed=pending.height - waiting.height,
        corrected=_corrected(triage),
        failure=_last_failure(request),
        said=said,
        problems=problems or {},
    )


def _last_failure(request: PageRequest) -> str | None:
    last = request.workspace.home.operations.executions(1, pipeline=request.pipeline.name)
    parts = (part for run in last if run["status"] == "failure" for part in (run["metrics"], *run["metrics"]["steps"]))
    return next((part["error"] for part in parts if "error" in part), None)


def _shown(triage: Triage, letter: Record) -> Record:
    values, failing = triage.values_of(letter), {error["field"]: error["message"] for error in letter["errors"]}
    names = [name for name in dict.fromkeys([*values, *failing]) if name != TEXT and is_fixable(letter)]
    editable = {name: as_text(values.get(name)) for name in names}
    return letter | {
        "version": triage.version(letter),
        "values": values,
        "editable": editable,
        "failing": {n: failing[n] for n in names if n in failing},
    }


def _corrected(triage: Triage) -> list[dict[str, Any]]:
    """The latest fixes and discards, with what has become of them."""
    latest = dict(list(triage.letters.corrections.items())[-20:])
    runs = (triage.letters.of_run(run_id) for run_id in dict.fromkeys(each.run_id for each in latest.values()))
    found = (letters.filter(pl.col("id").is_in(list(latest))).collect().to_dicts() for letters in runs)
    by_id = {letter["id"]: letter for letters in found for letter in letters}
    return [by_id[name] | {"changes": latest[name].changes} for name in reversed(latest) if name in by_id]


def decide(request: PageRequest) -> Response:
    """`do` is `fix` or `discard` with one id, or alone for those that are ticked or share the cause."""
    form, triage = request.form, Triage(request.pipeline, request.who)
    action, _, name = form.get("do", "").partition(" ")
    ids = [name] if name else form.getlist("ticked")
    if not name and form.get("scope") == "all":
        same = triage.letters.open().filter(**{key: request.query.get(key, "") for key in _CAUSE}).collect()
        if form.get("all_shown", now := _version_of_all(same)) != now:
            return triage_page(request, problems={"": _OTHERS_NOW})
        ids = same["id"].to_list()
    seen = {each: form[key] for each in ids if (key := f"version:{each}") in form}
    if not ids:
        return triage_page(request, problems={"": "Tick at least one record first."})
    if action == "discard":
        problems = triage.discard(ids, seen)
        return triage_page(request, f"Discarded {counted(len(ids) - len(problems), 'record')}.", problems)
    values = _edited(triage, name, form) if name else {form.get("field", ""): form.get("value", "")}
    problems = triage.fix(dict.fromkeys(ids, values), seen)
    return triage_page(request, _fixed(len(ids) - len(problems)), problems)


def _version_of_all(letters: pl.DataFrame) -> str:
    return str(letters.select("id", "record").hash_rows().sum())


def _edited(triage: Triage, name: str, form: Mapping[str, str]) -> dict[str, str]:
    """A browser's text box drops line breaks, and that is no edit."""
    old = triage.find([name]).get(name, {}).get("values", {})
    given = {key.removeprefix(f"{name} "): value for key, value in form.items() if key.startswith(f"{name} ")}
    return {
        field: new for field, new in given.items() if new != as_text(old.get(field)).replace("\r", "").replace("\n", "")
    }


def _fixed(count: int) -> str:
    return f"Fixed {counted(count, 'record')}." if count else ""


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
        return triage_page(request, problems={"": str(error).replace("give --encoding", "choose the encoding")})
    refused = triage.fix(returned.edits, returned.versions)
    said = _fixed(len(returned.edits) - len(refused)) if returned.edits else "The sheet holds no edit to apply."
    return triage_page(request, said, returned.problems | refused)


def start_replay(request: PageRequest) -> Response:
    request.workspace.launch(request.pipeline, "replay")
    return RedirectResponse(f"{request.base}/triage", 303)
