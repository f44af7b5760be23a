"""One run: what it did, its picture, the records behind each count, and the trace of a record."""

import polars as pl
from starlette.responses import RedirectResponse, Response

from noeva_dagster.console.page_request import PAGE_SIZE, PageRequest
from noeva_dagster.console.runs.flow_picture import diagram_of
from noeva_dagster.console.runs.run_story import RunStory
from noeva_dagster.model.documents import read_json
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import BLOB, FILE, KEY, LINE, ROW, WHY, Record, fields_of
from noeva_dagster.security.vault import Secrets
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.triage.counts import records_behind
from noeva_dagster.triage.trace import trace

_NOT_OF_INTEREST = ("stem", "sha256", "modified")  # of a file
_TITLES = {
    "in": "What went into",
    "out": "What came out of",
    "dead_letters": "Refused by",
    "caught": "Caught by",
    "filtered": "Filtered out by",
    "merged": "Merged into another record by",
}


def balance_page(request: PageRequest) -> Response:
    folder, operations = request.run_folder, request.workspace.home.operations
    (row,) = operations.executions(pipeline=request.pipeline.name, id=folder.run_id)
    if not row["metrics"]:
        return RedirectResponse(request.base, 303)
    story, (last,) = RunStory(request.pipeline, row), operations.executions(1, pipeline=request.pipeline.name)
    picture = diagram_of(request.pipeline.bind().graph, story.summary.steps)
    return request.render(
        "balance.html", story=story, picture=picture, is_kept=folder.path.exists(), is_last=last["id"] == row["id"]
    )


def records_page(request: PageRequest) -> Response:
    folder, step, count = request.run_folder, request.step, request.query.get("count", "out")
    if count == "dead_letters":
        letters = DeadLetters(request.workspace.home, request.pipeline.name).of_run(folder.run_id).filter(step=step)
        total, shown = letters.select(pl.len()).collect().item(), letters.slice(request.page * PAGE_SIZE, PAGE_SIZE)
        rows = [_as_record(letter) for letter in shown.collect().iter_rows(named=True)]
        fields = [name for name in dict.fromkeys(name for row in rows for name in row) if not name.startswith("_")]
    else:
        records = records_behind(request.pipeline.bind().graph, folder, step, count)
        page = Secrets(request.workspace.home).masks.frame(records.slice(request.page * PAGE_SIZE, PAGE_SIZE).collect())
        total, rows = records.select(pl.len()).collect().item(), page.to_dicts()
        fields = [name for name in fields_of(page) if BLOB not in page.columns or name not in _NOT_OF_INTEREST]
    return request.render(
        "records.html",
        title=f"{_TITLES.get(count, '')} {step}",
        run_id=folder.run_id,
        step=step,
        count=count,
        total=total,
        fields=fields,
        rows=[(row, _where(row)) for row in rows],
        has_files=count == "out" and any(BLOB in row for row in rows),
    )


def _as_record(letter: Record) -> Record:
    place = {FILE: letter["file"], ROW: letter["row"], LINE: letter["line"], KEY: letter[KEY]}
    record: Record = read_json(letter["record"])
    return record | place | {WHY: f"{letter['message']} ({letter['state']})"}


def _where(record: Record) -> list[str]:
    """What finds this record again."""
    names = [KEY] if record.get(KEY) else [FILE, ROW] if record.get(ROW) else []
    return [f"{name}={record[name]}" for name in names]


def trace_page(request: PageRequest) -> Response:
    query, run_id = request.query, request.run_folder.run_id
    where = dict(each.partition("=")[::2] for each in query.getlist("where"))
    where |= {field.strip(): query.get("value", "").strip()} if (field := query.get("field")) else {}
    try:
        traces, problem = trace(request.pipeline.bind(), where, run_id, 20) if where else [], None
    except NoevaError as error:
        traces, problem = [], str(error)
    masks = Secrets(request.workspace.home).masks
    return request.render("trace.html", run_id=run_id, traces=traces, problem=problem, masked=masks.text)
