"""The files in the store that can be a mapping's sample. Addresses and forms name one by the id `<sha256> <name>`."""

import re
from collections.abc import Iterator
from itertools import islice

import polars as pl

from noeva_dagster.console.mapping.samples import Sample
from noeva_dagster.console.page_request import MAX_UPLOAD
from noeva_dagster.console.templating import PAGE_SIZE
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.formats.archives import Unpacking
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import ORIGIN, Record, file_origin
from noeva_dagster.state.dead_letters import UNREADABLE, DeadLetters
from noeva_dagster.state.home import Home
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.steps.parse.step import Parse

_RUNS_SEARCHED = 30
_MAX_UNPACKED = 5 * MAX_UPLOAD  # bytes


def sample_name(sample_id: str) -> str:
    _, _, name = sample_id.partition(" ")
    return name


def load_sample(sample_id: str, home: Home, parse: Parse) -> Sample:
    """Reads the file from the store. Of an archive, it takes the first member that the step would read."""
    sha256, _, name = sample_id.partition(" ")
    if not re.fullmatch("[0-9a-f]{64}", sha256) or not home.blobs.is_intact(sha256):
        raise NoevaError("The sample is no longer kept. Choose or upload another.")
    with home.blobs.open_whole(name, sha256) as stream:
        unpacking = Unpacking(f"{_MAX_UNPACKED}B", parse.members, home.path / "store")
        members = (Sample(name + path, member.read()) for path, member in unpacking.members(stream, name))
        return next(members, Sample(name, b""))


def sample_of(pipeline: Pipeline, step: str, letter: Record) -> str | None:
    """Returns the id of the file from which a dead letter of this step came, if the store still has it."""
    folder = pipeline.home.run_folder(pipeline.name, letter["run_id"])
    is_its_file = pl.col(ORIGIN) == file_origin(letter[ORIGIN])
    return next(_input_files(pipeline, step, folder, is_its_file), None)


def waiting_samples(pipeline: Pipeline, step: str) -> list[str]:
    """Returns the ids of the files that the step could not read."""
    letters = DeadLetters(pipeline.home, pipeline.name).open().filter(step=step, code=UNREADABLE).head(PAGE_SIZE)
    sample_ids = [sample_of(pipeline, step, letter) for letter in letters.collect().to_dicts()]
    return [sample_id for sample_id in sample_ids if sample_id]


def recent_samples(pipeline: Pipeline, step: str) -> list[str]:
    """Returns the ids of the files that the step was given, the latest first."""
    folders = islice(pipeline.home.run_folders(pipeline.name), _RUNS_SEARCHED)
    sample_ids = (sample_id for folder in folders for sample_id in _input_files(pipeline, step, folder))
    return list(dict.fromkeys(islice(sample_ids, PAGE_SIZE)))


def _input_files(pipeline: Pipeline, step: str, folder: RunFolder, *conditions: pl.Expr) -> Iterator[str]:
    for stream in filter(folder.has_records, pipeline.graph.inputs(step)):
        files = folder.records(stream).filter(pl.col("size") <= MAX_UPLOAD, *conditions).reverse()
        for file in files.iter_rows(named=True):
            yield f"{pipeline.home.blobs.whole(file)} {file['name']}"
