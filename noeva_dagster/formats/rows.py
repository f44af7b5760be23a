"""What any reader makes of one file."""

import math
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

import polars as pl

from noeva_dagster.contracts.field import Field
from noeva_dagster.formats.limits import CELL_SIZE, LONG_FIELD, MAX_FIELD, SizeLimit, TooLarge
from noeva_dagster.formats.options import ReaderOptions
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.records import LINE, ROW, TYPED

Cell = str | list[str] | None


class Block(NamedTuple):
    """What became of some consecutive records of a file."""

    passed: Sequence[pl.DataFrame] = ()
    refused: Sequence[pl.DataFrame] = ()
    skipped: Sequence[pl.DataFrame] = ()

    @property
    def frames(self) -> list[pl.DataFrame]:
        return [*self.passed, *self.refused, *self.skipped]

    @property
    def size(self) -> float:
        return sum(frame.estimated_size() for frame in self.frames)

    @property
    def cell_count(self) -> int:
        return sum(frame.height * frame.width for frame in self.frames)

    def map_frames(self, change: Callable[[pl.DataFrame], pl.DataFrame]) -> "Block":
        return Block(
            passed=[change(frame) for frame in self.passed],
            refused=[change(frame) for frame in self.refused],
            skipped=[change(frame) for frame in self.skipped],
        )


class Section(NamedTuple):
    """A part of a file, such as one statement. It may have no rows."""

    row: int  # the number of its first row
    line: int
    values: dict[str, str | None]
    typed: Sequence[str] = ()  # the fields whose values were number or date cells


@dataclass
class Rows:
    """The rows of one file, which a reader adds block by block.

    No row is passed on before the file has been read to its end, so blocks beyond `room` bytes wait in `scratch`.
    """

    room: float = math.inf
    scratch: Path | None = None
    found: int = 0  # the number of records, whatever became of them
    filtered: int = 0
    problem: UnreadableFile | None = None  # the whole file, or with `emit: partial` the rest of it
    warnings: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    section_fields: Sequence[str] = ()  # which each row takes from its section, once all are known
    limit: SizeLimit = field(default_factory=lambda: SizeLimit(math.inf))
    _blocks: list[Block] = field(default_factory=list)
    _spilled: IO[bytes] | None = None

    def number(self, records: pl.DataFrame) -> pl.DataFrame:
        """Counts these records as found, and returns them with their row numbers."""
        numbered = records.with_row_index(ROW, self.found + 1)
        self.found += records.height
        return numbered

    def add(self, block: Block) -> None:
        size = block.size
        self.limit.count(size + CELL_SIZE * block.cell_count)
        if self.room > 0:
            self._blocks.append(block)
            self.room -= size
        else:
            self._spilled = self._spilled or tempfile.TemporaryFile(dir=self.scratch)  # noqa: SIM115
            pickle.dump(block, self._spilled)

    def blocks(self) -> Iterator[Block]:
        if not (self.sections and self.section_fields):
            return self._as_added()
        with_section = partial(self._with_section, self.section_table())
        return (block.map_frames(with_section) for block in self._as_added())

    def section_table(self) -> pl.DataFrame:
        """Returns a row for each section, with its values and its place in the file."""
        sections = self.sections
        columns = [cells(name, [section.values[name] for section in sections]) for name in sections[0].values]
        columns.append(pl.Series(ROW, [section.row for section in sections], pl.UInt32))
        columns.append(pl.Series(LINE, [section.line for section in sections], pl.UInt32))
        if any(section.typed for section in sections):
            columns.append(pl.Series(TYPED, [list(section.typed) for section in sections], pl.List(pl.String)))
        return pl.DataFrame(columns)

    def _with_section(self, sections: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
        section_by_row = sections[sections[ROW].search_sorted(rows[ROW], side="right") - 1]
        added = [section_by_row[name] for name in self.section_fields]
        if TYPED in sections.columns and TYPED in rows.columns:
            added.append(rows[TYPED].list.concat(section_by_row[TYPED]))
        return rows.with_columns(added)

    def _as_added(self) -> Iterator[Block]:
        yield from self._blocks
        if self._spilled is None:
            return
        with self._spilled as spilled:
            spilled.seek(0)
            while spilled.peek(1):  # type: ignore[attr-defined]
                yield pickle.load(spilled)

    @property
    def passed(self) -> list[pl.DataFrame]:
        return [frame for block in self.blocks() for frame in block.passed]

    @property
    def refused(self) -> list[pl.DataFrame]:
        return [frame for block in self.blocks() for frame in block.refused]

    def broken_by(self, problem: UnreadableFile, options: ReaderOptions) -> "Rows":
        """Returns what is left of a file that breaks after these rows: they stay only with `emit: partial`."""
        problem.row = self.found + 1 if problem.line else None
        keeps_rows = options.emit == "partial" and not isinstance(problem, TooLarge)
        rows = self if keeps_rows else Rows()
        rows.problem = problem
        return rows


class FormatReader(NamedTuple):
    """One format that `parse` reads."""

    options: type[ReaderOptions]
    check: Callable[[Any], None]  # raises `OptionError`
    read: Callable[[BinaryIO, Any, Rows], Rows]
    has_lines: bool = False  # a record's line in the file shows what it said
    find_header: Callable[[BinaryIO, Any], object] | None = None  # raises `UnreadableFile`, without reading the rows
    contract: Callable[[pl.DataFrame], dict[str, Field]] | None = None  # for these rows, if the format has its own


def cells(name: str, values: Sequence[Cell]) -> pl.Series:
    """Returns a column of texts, or of lists of texts if any value is a list."""
    try:
        if list in set(map(type, values)):
            return pl.Series(name, list(map(_as_list, values)), pl.List(pl.String))
        texts = pl.Series(name, values, pl.String)
    except (UnicodeEncodeError, TypeError):
        raise UnreadableFile("a text holds half of a surrogate pair, which is no character") from None
    may_be_too_long = (texts.str.len_bytes() > MAX_FIELD).any()  # far cheaper than counting characters
    if may_be_too_long and (texts.str.len_chars() > MAX_FIELD).any():
        raise UnreadableFile(LONG_FIELD)
    return texts


def _as_list(value: Cell) -> list[str] | None:
    return [value] if isinstance(value, str) else value
