"""The records behind one count of a run."""

from dataclasses import dataclass

import polars as pl
from starlette.responses import Response

from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.console.templating import PAGE_SIZE
from noeva_dagster.model.documents import read_json
from noeva_dagster.model.records import BLOB, FILE, KEY, LINE, ROW, WHY, Record, fields_of
from noeva_dagster.security.vault import Secrets
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.triage.counts import records_behind

_UNSHOWN_FILE_FIELDS = ("stem", "sha256", "modified")
_TITLES = {
    "in": "What went into",
    "out": "What came out of",
    "dead_letters": "Refused by",
    "caught": "Caught by",
    "filtered": "Filtered out by",
    "merged": "Merged into another record by",
}


@dataclass(frozen=True)
class _PageOfRecords:
    rows: list[Record]
    fields: list[str]
    total: int  # on all pages


def records_page(request: PageRequest) -> Response:
    folder = request.run_folder
    step = request.step
    count = request.query.get("count", "out")
    page = _refused_records(request) if count == "dead_letters" else _stored_records(request, count)
    return request.render(
        "records.html",
        title=f"{_TITLES.get(count, '')} {step}",
        run_id=folder.run_id,
        step=step,
        count=count,
        total=page.total,
        fields=page.fields,
        rows=[(row, _trace_conditions(row)) for row in page.rows],
        has_files=count == "out" and any(BLOB in row for row in page.rows),
    )


def _refused_records(request: PageRequest) -> _PageOfRecords:
    dead_letters = DeadLetters(request.workspace.home, request.pipeline.name)
    letters = dead_letters.of_run(request.run_folder.run_id).filter(step=request.step)
    on_page = letters.slice(request.page * PAGE_SIZE, PAGE_SIZE).collect()
    rows = [_record_of(letter) for letter in on_page.iter_rows(named=True)]
    names = dict.fromkeys(name for row in rows for name in row)
    fields = [name for name in names if not name.startswith("_")]
    return _PageOfRecords(rows, fields, total=letters.select(pl.len()).collect().item())


def _stored_records(request: PageRequest, count: str) -> _PageOfRecords:
    records = records_behind(request.pipeline.bind().graph, request.run_folder, request.step, count)
    on_page = records.slice(request.page * PAGE_SIZE, PAGE_SIZE).collect()
    masked = Secrets(request.workspace.home).masks.frame(on_page)
    fields = fields_of(masked)
    if BLOB in masked.columns:
        fields = [name for name in fields if name not in _UNSHOWN_FILE_FIELDS]
    return _PageOfRecords(masked.to_dicts(), fields, total=records.select(pl.len()).collect().item())


def _record_of(letter: Record) -> Record:
    place = {FILE: letter["file"], ROW: letter["row"], LINE: letter["line"], KEY: letter[KEY]}
    record: Record = read_json(letter["record"])
    return record | place | {WHY: f"{letter['message']} ({letter['state']})"}


def _trace_conditions(record: Record) -> list[str]:
    """Returns the conditions by which the trace page finds this record, each as `field=value`."""
    if record.get(KEY):
        return [f"{KEY}={record[KEY]}"]
    if record.get(ROW):
        return [f"{FILE}={record[FILE]}", f"{ROW}={record[ROW]}"]
    return []
