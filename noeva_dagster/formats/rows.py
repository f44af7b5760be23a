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
from noeva_dagster.formats.limits import LONG_FIELD, MAX_FIELD
from noeva_dagster.formats.options import ReaderOptions
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.records import LINE, ROW, TYPED

Cell = str | list[str] | None


class Block(NamedTuple):
    """What became of a run of a file's records."""

    passed: Sequence[pl.DataFrame] = ()
    refused: Sequence[pl.DataFrame] = ()
    skipped: Sequence[pl.DataFrame] = ()

    @property
    def size(self) -> float:
        return sum(frame.estimated_size() for frames in self for frame in frames)


class Section(NamedTuple):
    """A part of a file, such as one statement. It may have no rows."""

    row: int  # its first
    line: int
    values: dict[str, str | None]
    typed: Sequence[str] = ()  # those that were number or date cells


@dataclass
class Rows:
    """None may go on before the file has been read to its end, so blocks beyond `room` bytes wait in `scratch`."""

    room: float = math.inf
    scratch: Path | None = None
    found: int = 0  # by the scan of the lines, whatever became of them
    filtered: int = 0
    problem: UnreadableFile | None = None  # the whole file, or with `emit: partial` the rest of it
    warnings: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    section_fields: Sequence[str] = ()  # which each row takes from its section, once all are known
    _blocks: list[Block] = field(default_factory=list)
    _spilled: IO[bytes] | None = None

    def add(self, block: Block) -> None:
        if self.room > 0:
            self._blocks.append(block)
            self.room -= block.size
        else:
            self._spilled = self._spilled or tempfile.TemporaryFile(dir=self.scratch)  # noqa: SIM115
            pickle.dump(block, self._spilled)

    def blocks(self) -> Iterator[Block]:
        if not (self.sections and self.section_fields):
            return self._as_added()
        placed = partial(self._with_section, self.section_table())
        return (Block(*(list(map(placed, parts)) for parts in block)) for block in self._as_added())

    def section_table(self) -> pl.DataFrame:
        row, line, values, typed = zip(*self.sections, strict=True)
        places = [pl.Series(ROW, row, pl.UInt32), pl.Series(LINE, line, pl.UInt32)]
        marks = [pl.Series(TYPED, list(map(list, typed)), pl.List(pl.String))] if any(typed) else []
        return pl.DataFrame([*(cells(name, [each[name] for each in values]) for name in values[0]), *places, *marks])

    def _with_section(self, sections: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
        own = sections[sections[ROW].search_sorted(rows[ROW], side="right") - 1]
        marks = [rows[TYPED].list.concat(own[TYPED])] if TYPED in own.columns and TYPED in rows.columns else []
        return rows.with_columns(*(own[name] for name in self.section_fields), *marks)

    def _as_added(self) -> Iterator[Block]:
        yield from self._blocks
        if spilled := self._spilled:
            with spilled:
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
        problem.row = self.found + 1 if problem.line else None
        rows = self if options.emit == "partial" else Rows()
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
    """Text, or lists of text if any value is a list."""
    try:
        if list in set(map(type, values)):
            return pl.Series(
                name, [[value] if isinstance(value, str) else value for value in values], pl.List(pl.String)
            )
        texts = pl.Series(name, values, pl.String)
    except (UnicodeEncodeError, TypeError):
        raise UnreadableFile("a text holds half of a surrogate pair, which is no character") from None
    if (texts.str.len_bytes() > MAX_FIELD).any() and (texts.str.len_chars() > MAX_FIELD).any():
        raise UnreadableFile(LONG_FIELD)
    return texts
