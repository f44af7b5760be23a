"""Writes the files of a `serialize` step into the store: from all rows at once, or a batch at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.step import BatchWork, Outcome
from noeva_dagster.formats.registry import SerializeOptions
from noeva_dagster.formats.writer import FileGroups, Files, Writing
from noeva_dagster.model.records import BLOB, OFFSET, RECORDS, file_frame, file_record, origin_of
from noeva_dagster.steps.serialize.grouping import Grouping
from noeva_dagster.steps.serialize.spool import BatchText, Spool

GROUPS = ".groups"  # the stream with the `group_by` values of each file
_COUNT_FIELD = {RECORDS: pl.Int64()}


@dataclass(frozen=True)
class FileMaker:
    options: SerializeOptions
    grouping: Grouping
    context: StepContext

    def from_all(self, records: pl.DataFrame, allows_empty_file: bool) -> Outcome:
        groups, refused = self.grouping.of(records, allows_empty_file)
        self.grouping.warn()
        if not groups.names:
            return replace(self.with_escaped(self.store(groups, ()), 0), refused=refused)
        writer = self.writer_for(groups)
        outcome = self.store(groups, writer.files(groups.table, groups.starts))
        return replace(self.with_escaped(outcome, getattr(writer, "escaped", 0)), refused=refused)

    def writer_for(self, groups: FileGroups) -> Any:
        return self.options.writer.make(self.options, groups, Writing(self.context.run.pipeline))

    def store(self, files: Files, contents: Iterable[Iterable[bytes]]) -> Outcome:
        run = self.context.run
        count = len(files.names)
        with run.home.blobs.pack(is_compressed=count > 1) as pack:
            in_pack = pack.add_each(self._with_progress(contents, count))
        run.folder.save_records(self.context.report.name + GROUPS, files.groups)
        records = []
        for name, stored, rows in zip(files.names, in_pack, files.counts, strict=True):
            origin = origin_of(self.context.key, name, stored.sha256)
            record = file_record(name, stored.size, stored.sha256, origin)
            records.append(record | {BLOB: pack.name, OFFSET: stored.offset, RECORDS: rows})
        return Outcome(file_frame(records, _COUNT_FIELD), records_out=sum(files.counts), figures={"files_out": count})

    def with_escaped(self, outcome: Outcome, cells: int) -> Outcome:
        """Adds the count of escaped formulas, for a format that has that option."""
        if "escape_formulas" not in self.options.writer.options.model_fields:
            return outcome
        return replace(outcome, figures=outcome.figures | {"formulas_escaped": cells})

    def _with_progress(self, files: Iterable[Iterable[bytes]], total: int) -> Iterator[Iterable[bytes]]:
        for done, file in enumerate(files):
            self.context.progress(done, total)
            yield file


@dataclass(frozen=True)
class WrittenBatch:
    text: BatchText | None  # None if no row is left
    refused: list[pl.DataFrame]


class BatchFileMaking(BatchWork[WrittenBatch]):
    def __init__(self, maker: FileMaker, empty: pl.DataFrame) -> None:
        self._maker = maker
        self._empty = empty
        self._spool = Spool(maker.context.run.folder.path)
        self._has_refused = False
        self.is_parallel = maker.options.writer.check is None  # a check remembers the rows before

    def prepare(self, records: pl.DataFrame) -> WrittenBatch:
        groups, refused = self._maker.grouping.of(records, allows_empty_file=False)
        if not groups.names:
            return WrittenBatch(None, refused)
        return WrittenBatch(BatchText.of(groups, self._maker.writer_for(groups)), refused)

    def add(self, prepared: WrittenBatch) -> Iterator[Outcome]:
        if prepared.text:
            self._spool.add(prepared.text)
        if prepared.refused:
            self._has_refused = True
            yield Outcome(file_frame([], _COUNT_FIELD), prepared.refused)

    def finish(self) -> Iterator[Outcome]:
        maker, spool = self._maker, self._spool
        if spool.is_empty:
            yield maker.from_all(self._empty, maker.context.input_is_whole and not self._has_refused)
            return
        maker.grouping.warn()
        outcome = maker.store(spool.files(), spool.contents())
        yield maker.with_escaped(outcome, spool.escaped)

    def close(self) -> None:
        self._spool.close()
