"""Puts together files whose rows come in several batches."""

import tempfile
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import polars as pl

from noeva_dagster.formats.csv.csv_writer import CsvWriter
from noeva_dagster.formats.text_writer import TextWriter
from noeva_dagster.formats.writer import FileGroups, Files
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.records import detached

_IN_MEMORY = 16_000_000  # bytes


@dataclass(frozen=True)
class BatchText:
    """The rows of one batch as UTF-8, in one piece for each file."""

    files: Files
    head: bytes  # with which each file starts
    pieces: list[bytes]
    writer: CsvWriter | TextWriter
    escaped: int  # cells that a spreadsheet would have run

    @classmethod
    def of(cls, groups: FileGroups, writer: CsvWriter | TextWriter) -> Self:
        plain = replace(writer, encoding="utf-8") if isinstance(writer, CsvWriter) else replace(writer, foot="")
        head = b""
        pieces = []
        for chunks in plain.files(groups.table, groups.starts):
            head = next(chunks)
            pieces.append(b"".join(chunks))
        escaped = plain.escaped if isinstance(plain, CsvWriter) else 0
        return cls(Files(groups.names, groups.counts, groups.groups), head, pieces, writer, escaped)


@dataclass(slots=True)
class _PendingFile:
    name: str
    count: int = 0
    extents: "array[int]" = field(default_factory=lambda: array("q"))  # where each of its pieces starts and ends


class Spool:
    """The pieces wait in a temporary file, in the order in which they came."""

    def __init__(self, scratch: Path) -> None:
        self._text = tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=str(scratch))  # noqa: SIM115
        self._size = 0
        self._files: dict[str, _PendingFile] = {}  # by the values of their group
        self._groups: list[pl.DataFrame] = []
        self._head = b""
        self._writer: CsvWriter | TextWriter | None = None
        self.escaped = 0

    @property
    def is_empty(self) -> bool:
        return not self._files

    def add(self, text: BatchText) -> None:
        if self.is_empty:
            self._head, self._writer = text.head, text.writer
        groups = text.files.groups
        keys = list(map(repr, groups.iter_rows())) if groups.width else [""]
        is_new = [key not in self._files for key in keys]
        self._groups.append(detached(groups.filter(is_new)) if groups.width else groups)
        for key, name, count, piece in zip(keys, text.files.names, text.files.counts, text.pieces, strict=True):
            file = self._files.get(key) or self._files.setdefault(key, _PendingFile(name))
            if file.name != name:
                raise StepError("`file_name` holds a field that has several values in one file; add it to `group_by`")
            file.count += count
            file.extents.extend((self._size, self._size + len(piece)))
            self._size += self._text.write(piece)
        self.escaped += text.escaped

    def files(self) -> Files:
        pending = self._files.values()
        return Files([file.name for file in pending], [file.count for file in pending], pl.concat(self._groups))

    def contents(self) -> Iterator[Iterator[bytes]]:
        writer = self._writer
        for file in self._files.values():
            if isinstance(writer, CsvWriter):
                yield writer.encoded(self._chunks(file))
            elif writer:
                yield self._chunks(file, writer.between, writer.foot)

    def close(self) -> None:
        self._text.close()

    def _chunks(self, file: _PendingFile, between: str = "", foot: str = "") -> Iterator[bytes]:
        yield self._head
        extents = zip(file.extents[::2], file.extents[1::2], strict=True)
        for number, (start, end) in enumerate(extents):
            if number:
                yield between.encode()
            self._text.seek(start)
            yield self._text.read(end - start)
        yield foot.encode()
