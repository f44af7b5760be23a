"""The open dead letters as a spreadsheet, which comes back with edits."""

from starlette.responses import Response, StreamingResponse

from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.console.triage.page import triage_page
from noeva_dagster.console.wording import done_notice
from noeva_dagster.model.errors import NoevaError, counted
from noeva_dagster.model.options import check_encoding
from noeva_dagster.triage.fixing import Triage
from noeva_dagster.triage.sheets import as_sheet, edits_in


def download_sheet(request: PageRequest) -> Response:
    triage = Triage(request.pipeline)
    suffix = "csv" if request.query.get("format") == "csv" else "xlsx"
    sheet = as_sheet(triage, triage.letters.open().collect(), suffix)
    headers = {"Content-Disposition": f'attachment; filename="{request.pipeline.name}-refused.{suffix}"'}
    return StreamingResponse(sheet, 200, headers, "application/octet-stream")


def upload_sheet(request: PageRequest) -> Response:
    triage = Triage(request.pipeline, request.who)
    encoding = request.query.get("encoding", "utf-8")
    try:
        check_encoding(encoding)
        sheet = edits_in(triage, request.body, encoding)
    except (NoevaError, ValueError) as error:
        return triage_page(request, problems={"": str(error)})
    fixed, answered = sheet.record(triage)
    if sheet.edits or sheet.answers:
        notice = f"{done_notice('Fixed', fixed)} {done_notice('Answered', answered, 'question')}".strip()
    else:
        notice = "The sheet holds no edit to apply."
    if sheet.closed:
        notice += f" Passed over {counted(sheet.closed, 'row')} whose record no longer waits for a fix."
    return triage_page(request, notice, sheet.problems)
