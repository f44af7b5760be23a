"""Putting a file into the local folder that a pipeline reads."""

import os
from pathlib import Path, PurePosixPath
from typing import NamedTuple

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
_CODE = {".yaml", ".yml", ".py", ".pyc", ".pth", ".so", ".pyd"}


class Inbox(NamedTuple):
    step: Read
    folder: Path


def inboxes_of(pipeline: Pipeline) -> dict[str, Inbox]:
    """By step. A folder that holds the definition, or belongs to it or to the home, is none."""
    bound = pipeline.bind(run={"run_id": "", "run_date": "", "pipeline_dir": str(pipeline.folder)})
    attached = (pipeline.folder / Path(name).expanduser() for step in bound.all_steps() for name in step.attachments())
    closed, found = [path.resolve() for path in (pipeline.home.main.path, *attached)], dict[str, Inbox]()
    for step in bound.enabled_steps():
        is_fixed = not pipeline.graph.steps[step.name].placeholders() - {*pipeline.params, "pipeline_dir"}
        if isinstance(step, Read) and step.from_ and is_fixed and not step.scheme:
            folder = (pipeline.folder / Path(bound.working_dir).expanduser() / Path(step.from_).expanduser()).resolve()
            if folder.is_dir() and not pipeline.folder.is_relative_to(folder):
                found |= {} if any(map(folder.is_relative_to, closed)) else {step.name: Inbox(step, folder)}
    return found


def upload(request: PageRequest) -> Response:
    name, content = request.query.get("name", ""), request.body
    if (inbox := inboxes_of(request.pipeline).get(request.query.get("step", ""))) is None:
        raise HTTPException(404, "The pipeline has no such folder for new files.")
    if unsafe_name(name) or "/" in name or printable(name) != name or len(name.encode()) > 255:
        raise NoevaError(f"{name!r} cannot be the name of a file. Rename it, and add it again.")
    if _CODE.intersection(PurePosixPath(name.lower()).suffixes):
        raise NoevaError(f"{name} was not added, since it could be taken for a program or a pipeline.")
    if not inbox.step.wants(name):
        raise NoevaError(f"{name} was not added, since the pipeline passes over a file with such a name.")
    if len(content) > byte_count(inbox.step.max_size):
        raise NoevaError(f"{name} was not added, since the pipeline takes no file over {inbox.step.max_size}.")
    with temporary_path(inbox.folder) as path:
        path.write_bytes(content)
        flush([path])
        try:
            os.link(path, inbox.folder / name)  # unlike a rename, it replaces nothing
        except FileExistsError:
            raise NoevaError(f"A file named {name} is there already, and stays. Rename yours to add it too.") from None
    flush([inbox.folder])
    return PlainTextResponse(f"Added {name}.")
