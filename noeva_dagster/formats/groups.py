"""Which rows go into which file, and putting files together whose rows came in several batches."""

import tempfile
from array import array
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from noeva_dagster.formats.csv_writer import CsvWriter
from noeva_dagster.formats.text_writer import TextWriter
from noeva_dagster.formats.writer import FileGroups, Files
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.records import detached, take


def group_starts(keys: pl.DataFrame) -> pl.Series:
    """Where the keys change."""
    changes = pl.any_horizontal(pl.all().ne_missing(pl.all().shift())) | (pl.int_range(pl.len()) == 0)
    return keys.select(changes).to_series().arg_true()


def grouped(rows: pl.DataFrame, group_by: list[str]) -> tuple[pl.DataFrame, pl.Series]:
    """The rows with each group together, and where each group starts."""
    if not group_by:
        return rows, pl.Series([0], dtype=pl.UInt32)
    keys = pl.DataFrame([rows[name].alias(str(n)) for n, name in enumerate(group_by)])
    starts = group_starts(keys)
    if keys[starts].n_unique() == len(starts):  # as after a sort
        return rows, starts
    groups = keys.with_row_index().group_by(keys.columns, maintain_order=True).agg("index")["index"]
    sizes = groups.list.len()
    return take(rows, groups.explode()), sizes.cum_sum() - sizes


@dataclass(slots=True)
class _Pending:
    name: str
    count: int = 0
    extents: "array[int]" = field(default_factory=lambda: array("q"))  # where each run of its rows starts and ends


class Spool(ExitStack):
    """Rows wait on disk as text, in the order in which they came."""

    def __init__(self, scratch: Path) -> None:
        super().__init__()
        self._text = self.enter_context(tempfile.TemporaryFile(dir=scratch))  # noqa: SIM115
        self._files: dict[Any, _Pending] = {}
        self._groups: list[pl.DataFrame] = []
        self._writer: CsvWriter | TextWriter | None = None
        self._head = b""

    @property
    def is_empty(self) -> bool:
        return not self._files

    def add(self, cut: FileGroups, writer: CsvWriter | TextWriter) -> None:
        self._writer, new = self._writer or writer, []
        plain = replace(writer, encoding="utf-8") if isinstance(writer, CsvWriter) else replace(writer, foot="")
        keys = map(repr, cut.groups.iter_rows()) if cut.groups.width else [""]
        each = zip(keys, cut.names, cut.counts, plain.files(cut.table, cut.starts), strict=True)
        for key, name, count, chunks in each:
            new.append(key not in self._files)
            if (file := self._files.setdefault(key, _Pending(name))).name != name:
                raise StepError("`file_name` holds a field that has several values in one file; add it to `group_by`")
            head, start = next(chunks), self._text.tell()
            self._head = self._head or head
            self._text.writelines(chunks)
            file.count += count
            file.extents.extend((start, self._text.tell()))
        if isinstance(writer, CsvWriter) and isinstance(plain, CsvWriter):
            writer.escaped = plain.escaped
        self._groups.append(detached(cut.groups.filter(new)) if cut.groups.width else cut.groups)

    def files(self) -> tuple[Files, Iterator[Iterator[bytes]]]:
        pending, writer = self._files.values(), self._writer
        files = Files([file.name for file in pending], [file.count for file in pending], pl.concat(self._groups))
        if isinstance(writer, TextWriter):
            return files, (self._chunks(file, writer.between, writer.foot) for file in pending)
        assert writer
        return files, (writer.encoded(self._chunks(file)) for file in pending)

    def _chunks(self, file: _Pending, between: str = "", foot: str = "") -> Iterator[bytes]:
        yield self._head
        for number, (start, end) in enumerate(zip(file.extents[::2], file.extents[1::2], strict=True)):
            self._text.seek(start)
            yield from (between.encode() if number else b"", self._text.read(end - start))
        yield foot.encode()
