"""Reads a step's files: each by itself, or many small ones together."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import BinaryIO, NamedTuple

from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.formats.archives import Unpacking
from noeva_dagster.formats.csv.csv_together import Together, first_line, read_together, treats_lines_alone
from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.formats.rows import Rows
from noeva_dagster.formats.signatures import GZIP
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.records import DIALECT, FILE, ORIGIN, Record, digest
from noeva_dagster.model.threads import CORES
from noeva_dagster.steps.parse.choosing import LayoutChoice
from noeva_dagster.steps.parse.fitting import Fit
from noeva_dagster.steps.parse.layouts import OF_FORMAT

_SMALL = 50_000  # bytes of a file
_AT_ONCE = 2_000_000  # bytes of the files that are read together
_FEWEST = 4  # files for which that pays


class OneFile(NamedTuple):
    file: Record
    rows: Rows
    fit: Fit | None = None


class ManyFiles(NamedTuple):
    files: Sequence[Record]
    together: Together
    fits: Sequence[Fit]  # none without layouts


class _SmallFile(NamedTuple):
    file: Record
    content: bytes
    fit: Fit | None = None


def in_groups(files: Sequence[Record]) -> Iterator[list[Record]]:
    """Yields neighbouring small files as one group, and each other file alone."""
    group: list[Record] = []
    group_size = 0
    for file in files:
        size = file["size"] if file["size"] <= _SMALL else _AT_ONCE
        if group and group_size + size > _AT_ONCE:
            yield group
            group = []
            group_size = 0
        group.append(file)
        group_size += size
    if group:
        yield group


@dataclass(frozen=True)
class FileReading:
    options: ParseOptions | None  # None where layouts say how to read
    layouts: LayoutChoice
    unpacking: Callable[[], Unpacking]
    run: RunContext

    def read_group(self, files: Sequence[Record]) -> list[OneFile | ManyFiles]:
        needs_own_reading = any(file.get(DIALECT) or file["name"].lower().endswith(".zip") for file in files)
        if len(files) < _FEWEST or needs_own_reading:
            return list(self._each_alone(files))
        small_files = [_SmallFile(file, self.run.home.blobs.content(file)) for file in files]
        results: list[OneFile | ManyFiles] = []
        for _, same_header in groupby(small_files, key=lambda small: first_line(small.content)):
            results += self._with_same_header(list(same_header))
        return results

    def _each_alone(self, files: Iterable[Record]) -> Iterator[OneFile]:
        for file in files:
            yield from self.members(file)

    def _with_same_header(self, files: list[_SmallFile]) -> Iterator[OneFile | ManyFiles]:
        alone = self._each_alone(small.file for small in files)
        if len(files) < _FEWEST or any(GZIP.matches(small.content) for small in files):
            return alone
        if self.options:
            return self._together(files, self.options) if _can_be_joined(self.options) else alone
        fitted = self._fitted_to_one_layout(files)
        if fitted is None:
            return alone
        return self._together(*fitted)

    def _fitted_to_one_layout(self, files: list[_SmallFile]) -> tuple[list[_SmallFile], ParseOptions] | None:
        """Returns the files with their fits, and the layout's options. Gives None unless they can be read together."""
        fits: list[Fit] = []
        for small in files:
            try:
                fits.append(self.layouts.fit(small.file, io.BytesIO(small.content)))
            except UnreadableFile:
                return None
            layout = fits[0].layout
            if fits[-1].layout is not layout or fits[-1].date_orders or not _can_be_joined(layout.parse):
                return None
        return [small._replace(fit=fit) for small, fit in zip(files, fits, strict=True)], layout.parse

    def _together(self, files: list[_SmallFile], options: ParseOptions) -> Iterator[OneFile | ManyFiles]:
        """Reads the files as one text, or else by halves, until the few that need a look of their own are found."""
        if len(files) < _FEWEST:
            yield from self._each_alone(small.file for small in files)
        elif together := read_together([small.content for small in files], options):
            yield ManyFiles([small.file for small in files], together, [small.fit for small in files if small.fit])
        else:
            half = len(files) // 2
            yield from self._together(files[:half], options)
            yield from self._together(files[half:], options)

    def members(self, file: Record) -> list[OneFile]:
        """Reads the file, or each member if it is an archive."""
        members: list[OneFile] = []
        room = self.run.memory.most_held / (CORES + 1)  # that many files may have been read ahead
        with self.run.home.blobs.open(file) as stream:
            try:
                for path, inner in self.unpacking().members(stream, file["name"]):
                    member = self._read_one(_member(file, path), inner, partial(Rows, room, self.run.folder.path))
                    members.append(member)
                    room = min(room, member.rows.room)
            except UnreadableFile as problem:
                return [OneFile(file, Rows(problem=problem))]
        return members

    def _read_one(self, file: Record, stream: BinaryIO, new_rows: Callable[[], Rows]) -> OneFile:
        if self.options:
            rows = self.options.with_dialect(file.get(DIALECT)).read_rows(stream, new_rows())
            of_statement = self.layouts.own.get(OF_FORMAT)
            return OneFile(file, rows, Fit(of_statement, {}, None) if of_statement else None)
        try:
            fit = self.layouts.fit(file, stream, new_rows)
        except UnreadableFile as problem:
            return OneFile(file, Rows(problem=problem))
        rows = fit.rows or fit.layout.parse.read_rows(stream, new_rows())
        return OneFile(file, rows, fit)


def _can_be_joined(options: ParseOptions) -> bool:
    return options.format == "csv" and treats_lines_alone(options)


def _member(file: Record, path: str) -> Record:
    """Returns a member as a file. Its origin starts with the archive's, so its dead letters close with those."""
    if not path:
        return file
    name = file["name"] + path
    return file | {"name": name, FILE: name, ORIGIN: f"{file[ORIGIN]}-{digest(path)}", "sha256": file["sha256"] + path}
