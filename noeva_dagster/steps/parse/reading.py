"""Reads a step's files: each by itself, or many small ones together."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import BinaryIO, NamedTuple

from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.formats.archives import Unpacking
from noeva_dagster.formats.csv.csv_together import Together, first_line, read_together, treats_lines_alone
from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.formats.rows import Rows
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.records import DIALECT, FILE, ORIGIN, Record, digest
from noeva_dagster.model.threads import CORES
from noeva_dagster.steps.parse.fitting import Fit, fitting
from noeva_dagster.steps.parse.layouts import OF_FORMAT, Layouts

_SMALL, _AT_ONCE = 50_000, 2_000_000  # bytes of a file, and of those that are read together
_FEWEST = 4


class OneFile(NamedTuple):
    file: Record
    rows: Rows
    fit: Fit | None = None


class ManyFiles(NamedTuple):
    files: Sequence[Record]
    read: Together
    fits: Sequence[Fit]  # none without layouts


def in_groups(files: Sequence[Record]) -> Iterator[list[Record]]:
    """Neighbouring small files, and each other one alone."""
    group: list[Record] = []
    size = 0
    for file in files:
        size += (own := file["size"] if file["size"] <= _SMALL else _AT_ONCE)
        if group and size > _AT_ONCE:
            yield group
            group, size = [], own
        group.append(file)
    yield from [group] if group else []


@dataclass(frozen=True)
class FileReading:
    options: ParseOptions | None  # None where layouts say how to read
    layouts: Layouts
    unpacking: Callable[[], Unpacking]
    run: RunContext

    def of(self, files: Sequence[Record]) -> list[OneFile | ManyFiles]:
        if len(files) < _FEWEST or any(file.get(DIALECT) or file["name"].lower().endswith(".zip") for file in files):
            return [read for file in files for read in self.members(file)]
        contents = [(file, self.run.home.blobs.content(file)) for file in files]
        runs = (list(same) for _, same in groupby(contents, lambda each: first_line(each[1])))
        return [read for same in runs for read in self._alike(same, self._fits(same))]

    def _fits(self, files: Sequence[tuple[Record, bytes]]) -> list[Fit] | None:
        """None unless they can be read together."""
        if len(files) < _FEWEST:
            return None
        with suppress(UnreadableFile):
            layouts, fits = self.layouts.values(), list[Fit]()
            for file, content in files:
                fits += [] if self.options else [fitting(layouts, io.BytesIO(content), file["name"])]
                options = self.options or fits[0].layout.parse
                is_other = fits and fits[-1].layout is not fits[0].layout
                if is_other or content.startswith(b"\x1f\x8b") or options.format != "csv":
                    return None
            return fits if treats_lines_alone(options) else None
        return None

    def _alike(self, files: Sequence[tuple[Record, bytes]], fits: list[Fit] | None) -> Iterator[OneFile | ManyFiles]:
        """Halved until the few that need a look of their own are found."""
        if fits is None or len(files) < _FEWEST:
            yield from (read for file, _ in files for read in self.members(file))
        elif read := read_together([content for _, content in files], self.options or fits[0].layout.parse):
            yield ManyFiles([file for file, _ in files], read, fits)
        else:
            half = len(files) // 2
            yield from (*self._alike(files[:half], fits[:half]), *self._alike(files[half:], fits[half:]))

    def members(self, file: Record) -> list[OneFile]:
        """The file, or each member of an archive."""
        run, read = self.run, list[OneFile]()
        room = run.memory.most_held / (CORES + 1)  # that many files may have been read ahead
        with run.home.blobs.open(file) as stream:
            try:
                for path, inner in self.unpacking().members(stream, file["name"]):
                    read.append(self._one(_member(file, path), inner, partial(Rows, room, run.folder.path)))
                    room = min(room, read[-1].rows.room)
            except UnreadableFile as problem:
                return [OneFile(file, Rows(problem=problem))]
        return read

    def _one(self, file: Record, stream: BinaryIO, new_rows: Callable[[], Rows]) -> OneFile:
        if self.options:
            rows = self.options.as_told(file.get(DIALECT)).read_rows(stream, new_rows())
            return OneFile(file, rows, Fit(self.layouts[OF_FORMAT], {}, None) if self.layouts else None)
        try:
            told = (each.as_told(file.get(DIALECT)) for each in self.layouts.values())
            fit = fitting(told, stream, file["name"], new_rows)
        except UnreadableFile as problem:
            return OneFile(file, Rows(problem=problem))
        return OneFile(file, fit.rows or fit.layout.parse.read_rows(stream, new_rows()), fit)


def _member(file: Record, path: str) -> Record:
    """Its origin starts with the archive's, so its dead letters are closed when that is taken again."""
    if not path:
        return file
    name = file["name"] + path
    return file | {"name": name, FILE: name, ORIGIN: f"{file[ORIGIN]}-{digest(path)}", "sha256": file["sha256"] + path}
