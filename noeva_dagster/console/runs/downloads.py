"""The files that a run took or made, from the store and from nowhere else."""

import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from urllib.parse import quote

import polars as pl
from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import BLOB
from noeva_dagster.state.blobs import Blobs, chunks_of

_MAX_ZIPPED = 500_000_000  # bytes


def one_file(request: PageRequest) -> Response:
    named = _files(request).filter(name=request.query.get("name", ""))
    if named.is_empty():
        raise HTTPException(404, "The run has no such file.")
    file = named.row(0, named=True)
    base_name = file["name"].rpartition("/")[2]
    return _attachment(base_name, request.workspace.home.blobs.checked_chunks(file))


def all_files(request: PageRequest) -> Response:
    files = _files(request)
    if files["size"].sum() > _MAX_ZIPPED:
        raise NoevaError(f"Together these files have over {_MAX_ZIPPED // 10**6} MB. Download them one by one.")
    return _attachment(f"{request.pipeline.name}-{request.step}.zip", _zipped(files, request.workspace.home.blobs))


def _files(request: PageRequest) -> pl.DataFrame:
    files = request.run_folder.records(request.step)
    if BLOB not in files.columns:
        raise HTTPException(404, "The run has no such file.")
    return files


def _zipped(files: pl.DataFrame, blobs: Blobs) -> Iterator[bytes]:
    with tempfile.TemporaryFile() as stream:
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for file in files.iter_rows(named=True):
                with archive.open(file["name"], "w") as member:
                    member.writelines(blobs.checked_chunks(file))
        stream.seek(0)
        yield from chunks_of(stream)


def _attachment(name: str, chunks: Iterable[bytes]) -> Response:
    headers = {"Content-Disposition": f"attachment; filename*=utf-8''{quote(name)}"}
    return StreamingResponse(chunks, 200, headers, "application/octet-stream")
