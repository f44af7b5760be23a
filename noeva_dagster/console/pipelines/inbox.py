"""Putting a file into the local folder that a pipeline reads."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, Response

from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.model.errors import NoevaError, printable
from noeva_dagster.model.options import byte_count
from noeva_dagster.model.records import unsafe_name
from noeva_dagster.state.staging import flush, temporary_path
from noeva_dagster.steps.read.step import Read

# An inbox often lies among the definitions, where such a file would be loaded and run.
_CODE_SUFFIXES = {".yaml", ".yml", ".py", ".pyc", ".pth", ".so", ".pyd"}
_MAX_NAME = 255  # bytes


@dataclass(frozen=True)
class UploadFolder:
    step: Read
    folder: Path


def inboxes_of(pipeline: Pipeline) -> dict[str, UploadFolder]:
    """Returns the folders that take uploads, by the name of the step that reads them.

    A folder takes none if it holds the definition, or belongs to the definition or to the home.
    """
    bound = pipeline.bind(run={"run_id": "", "run_date": "", "pipeline_dir": str(pipeline.folder)})
    off_limits = [pipeline.home.main.path.resolve()]
    for step in bound.all_steps():
        off_limits += [(pipeline.folder / Path(name).expanduser()).resolve() for name in step.attachments()]

    inboxes = {}
    for step in bound.enabled_steps():
        if not isinstance(step, Read) or not step.from_ or _varies_by_run(pipeline, step.name) or step.scheme:
            continue
        folder = (pipeline.folder / Path(bound.working_dir).expanduser() / Path(step.from_).expanduser()).resolve()
        is_off_limits = pipeline.folder.is_relative_to(folder) or any(map(folder.is_relative_to, off_limits))
        if folder.is_dir() and not is_off_limits:
            inboxes[step.name] = UploadFolder(step, folder)
    return inboxes


def _varies_by_run(pipeline: Pipeline, step: str) -> bool:
    return bool(pipeline.graph.steps[step].placeholders() - {*pipeline.params, "pipeline_dir"})


def upload(request: PageRequest) -> Response:
    inbox = inboxes_of(request.pipeline).get(request.query.get("step", ""))
    if inbox is None:
        raise HTTPException(404, "The pipeline has no such folder for new files.")
    name = request.query.get("name", "")
    _check_file(name, len(request.body), inbox.step)
    with temporary_path(inbox.folder) as path:
        path.write_bytes(request.body)
        flush([path])
        try:
            os.link(path, inbox.folder / name)  # unlike a rename, it replaces nothing
        except FileExistsError:
            raise NoevaError(f"A file named {name} is there already, and stays. Rename yours to add it too.") from None
    flush([inbox.folder])
    return PlainTextResponse(f"Added {name}.")


def _check_file(name: str, size: int, step: Read) -> None:
    if unsafe_name(name) or "/" in name or printable(name) != name or len(name.encode()) > _MAX_NAME:
        raise NoevaError(f"{name!r} cannot be the name of a file. Rename it, and add it again.")
    if _CODE_SUFFIXES.intersection(PurePosixPath(name.lower()).suffixes):
        raise NoevaError(f"{name} was not added, since it could be taken for a program or a pipeline.")
    if not step.wants(name):
        raise NoevaError(f"{name} was not added, since the pipeline passes over a file with such a name.")
    if size > byte_count(step.max_size):
        raise NoevaError(f"{name} was not added, since the pipeline takes no file over {step.max_size}.")
