"""One run: its picture, the records behind each count, its files, and the trace of a record."""

from urllib.parse import quote

import polars as pl
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response, StreamingResponse

from noeva_dagster.console.flow_picture import diagram_of
from noeva_dagster.console.page_request import PAGE_SIZE, PageRequest
from noeva_dagster.model.documents import read_json
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import BLOB, FILE, KEY, LINE, ROW, WHY, Record, fields_of
from noeva_dagster.security.vault import Secrets
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.summary import Summary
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


def _folder(request: PageRequest) -> RunFolder:
    home, name = request.workspace.home, request.pipeline.name
    return home.run_folder(name, home.find_run(name, request.http.path_params["run"]))


def _step(request: PageRequest) -> str:
    if (name := request.query.get("step", "")) not in request.pipeline.graph.steps:
        raise HTTPException(404, "The pipeline has no such step.")
    return name


def balance_page(request: PageRequest) -> Response:
    folder = _folder(request)
    (row,) = request.workspace.home.operations.executions(pipeline=request.pipeline.name, id=folder.run_id)
    if not row["metrics"]:
        return RedirectResponse(request.base, 303)
    summary = Summary(**row["metrics"])
    picture = diagram_of(request.pipeline.bind().graph, summary.steps)
    return request.render("balance.html", summary=summary, picture=picture, is_kept=folder.path.exists())


def records_page(request: PageRequest) -> Response:
    folder, step, count = _folder(request), _step(request), request.query.get("count", "out")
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


def download(request: PageRequest) -> Response:
    files = _folder(request).records(_step(request))
    if BLOB not in files.columns or (found := files.filter(name=request.query.get("name", ""))).is_empty():
        raise HTTPException(404, "The step gave no such file.")
    file = found.row(0, named=True)
    headers = {"Content-Disposition": f"attachment; filename*=utf-8''{quote(file['name'].rpartition('/')[2])}"}
    return StreamingResponse(
        request.workspace.home.blobs.checked_chunks(file), 200, headers, "application/octet-stream"
    )


def trace_page(request: PageRequest) -> Response:
    query, run_id = request.query, _folder(request).run_id
    where = dict(each.partition("=")[::2] for each in query.getlist("where"))
    where |= {field.strip(): query.get("value", "").strip()} if (field := query.get("field")) else {}
    try:
        traces, problem = trace(request.pipeline.bind(), where, run_id, 20)[1] if where else [], None
    except NoevaError as error:
        traces, problem = [], str(error)
    masks = Secrets(request.workspace.home).masks
    return request.render("trace.html", run_id=run_id, traces=traces, problem=problem, masked=masks.text)
