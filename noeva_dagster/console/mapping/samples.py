"""A sample file for a mapping: which there are, and what one holds."""

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import Any

import polars as pl

from noeva_dagster.console.mapping.fact_lines import FactLine, fact_lines
from noeva_dagster.console.mapping.mapped_field import source_text
from noeva_dagster.console.page_request import MAX_UPLOAD, PAGE_SIZE
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.formats.archives import Unpacking
from noeva_dagster.formats.lines import plain_name
from noeva_dagster.inspection.findings import Findings, inspect_stream
from noeva_dagster.inspection.parsing import Parsing
from noeva_dagster.inspection.table import Cells, FoundTable
from noeva_dagster.model.errors import NoevaError, OptionError, UnreadableFile
from noeva_dagster.model.options import check_encoding
from noeva_dagster.model.records import ORIGIN, Record, alike, fields_of, file_origin
from noeva_dagster.state.dead_letters import UNREADABLE, DeadLetters
from noeva_dagster.state.home import Home
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.steps.parse.step import Parse

_RUNS_SEARCHED = 30
_OF_LINES = {"format", "encoding", "sheet", "delimiter", "quoting"}  # the options that give a table's cells


def sample_of(pipeline: Pipeline, step: str, letter: Record) -> str | None:
    """The file of a dead letter of this step, as `<sha256> <name>`."""
    folder = pipeline.home.run_folder(pipeline.name, letter["run_id"])
    return next(_files(pipeline, step, folder, pl.col(ORIGIN) == file_origin(letter[ORIGIN])), None)


def sample_name(chosen: str) -> str:
    """The name in `<sha256> <name>`."""
    return chosen.partition(" ")[2]


def waiting_samples(pipeline: Pipeline, step: str) -> list[str]:
    """The files that the step could not read."""
    letters = DeadLetters(pipeline.home, pipeline.name).open().filter(step=step, code=UNREADABLE).head(PAGE_SIZE)
    return list(filter(None, (sample_of(pipeline, step, letter) for letter in letters.collect().to_dicts())))


def kept_samples(pipeline: Pipeline, step: str) -> list[str]:
    """The latest first."""
    folders = islice(pipeline.home.run_folders(pipeline.name), _RUNS_SEARCHED)
    return list(
        dict.fromkeys(islice((each for folder in folders for each in _files(pipeline, step, folder)), PAGE_SIZE))
    )


def _files(pipeline: Pipeline, step: str, folder: RunFolder, *wanted: pl.Expr) -> Iterator[str]:
    for stream in filter(folder.has_records, pipeline.graph.inputs(step)):
        files = folder.records(stream).filter(pl.col("size") <= MAX_UPLOAD, *wanted).reverse()
        yield from (f"{pipeline.home.blobs.whole(file)} {file['name']}" for file in files.iter_rows(named=True))


@dataclass
class SampleTable:
    """A sample's columns, each by its source as text, and the values that stand on lines of their own."""

    columns: dict[str, pl.Series] = field(default_factory=dict)
    facts: list[FactLine] = field(default_factory=list)

    def choices(self, chosen: str) -> dict[str, str]:
        """For a list to choose from. A name matches whatever its case and padding, and then stays as it is."""
        return {chosen if plain_name(each) == plain_name(chosen) else each: each for each in self.columns}


@dataclass(frozen=True)
class Sample:
    name: str
    content: bytes = field(repr=False)

    @classmethod
    def named(cls, chosen: str, home: Home, parse: Parse) -> "Sample":
        sha256, _, name = chosen.partition(" ")
        if not re.fullmatch("[0-9a-f]{64}", sha256) or not home.blobs.is_intact(sha256):
            raise NoevaError("The sample is no longer kept. Choose or upload another.")
        with home.blobs.open_whole(name, sha256) as stream:
            unpacking = Unpacking(f"{5 * MAX_UPLOAD}B", parse.members, home.path / "store")
            members = (cls(name + path, inner.read()) for path, inner in unpacking.members(stream, name))
            return next(members, cls(name, b""))

    @property
    def stream(self) -> io.BytesIO:
        return io.BytesIO(self.content)

    def findings(self, options: Mapping[str, str]) -> Findings:
        """What `noeva inspect` makes of it."""
        if encoding := options.get("encoding"):
            check_encoding(encoding)
        return _findings(self, encoding or None, options.get("sheet") or None)

    def table(self, options: Mapping[str, str]) -> SampleTable:
        """Under the header that the options name, or else the one that was found."""
        with suppress(UnreadableFile, OptionError):  # the preview says why
            findings = self.findings(options)
            if findings.parsing.table:
                return self._table(findings.parsing, findings.parsing.table, options)
            sources = findings.parsing.options.get("columns", {})
            return SampleTable({sources[name]: findings.rows[name] for name in sources})
        return SampleTable()

    def _table(self, parsing: Parsing, found: FoundTable, options: Mapping[str, str]) -> SampleTable:
        header, delimiter = options.get("header", ""), options.get("delimiter", "").replace("tab", "\t")
        first = next((line for line in parsing.lines if str(line.number) == header), found.first)
        if delimiter not in first.readings:
            delimiter = max(first.readings, key=lambda each: (len(first.readings[each]), each == found.delimiter))
            delimiter = found.delimiter if first is found.first else delimiter
        has_names = header.isdecimal() or (header != "false" and bool(found.names))
        below: list[Cells] = [
            line.readings[delimiter] for line in parsing.lines if line.number >= first.number + has_names
        ]
        sources = FoundTable(delimiter, first, first.readings[delimiter] if has_names else [], below).columns
        own: dict[str, Any] = {key: parsing.options[key] for key in parsing.options.keys() & _OF_LINES}
        own |= {"delimiter": delimiter} if "delimiter" in own else {}
        own |= {"header": first.number if has_names else False, "ragged_rows": "allow"}
        read = Parsing(own | {"columns": {name: at for at, name in enumerate(sources, 1)}}).read(self.stream)
        rows = pl.concat(alike([pl.DataFrame(schema=dict.fromkeys(sources, pl.String)), *read.passed]), how="diagonal")
        above = [line.readings[delimiter] for line in parsing.lines if line.number < first.number]
        facts = fact_lines(above, rows.select(fields_of(rows)), delimiter, parsing.has_quotes)
        return SampleTable({source_text(source): rows[name] for name, source in sources.items()}, facts)


@lru_cache(2)
def _findings(sample: Sample, encoding: str | None, sheet: str | None) -> Findings:
    """Kept, since each keystroke asks for it."""
    return inspect_stream(sample.name, sample.stream, encoding, sheet)
