"""What a parser made of the files that are as they were in the run before, so that it reads only the others."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from noeva_dagster.engine.context import WARNINGS_KEPT, StepContext
from noeva_dagster.engine.step import Outcome
from noeva_dagster.model.documents import json_text
from noeva_dagster.model.records import (
    DEAD_STREAM,
    DIALECT,
    DROPPED_STREAM,
    ORIGIN,
    SECTIONS_STREAM,
    alike,
    branch_schema,
    content_of,
    digest,
    file_origin,
    own_fields,
    pick,
    slot_of,
)
from noeva_dagster.state.run_folder import RunFolder


class Mismatch(Exception):
    """The other files give other fields or types, so all must be read together."""


def file_keys(files: pl.DataFrame) -> dict[str, str]:
    """By origin, all that a file's rows can depend on. Empty unless each origin is that of one whole file."""
    names = [ORIGIN, "name", "sha256", *own_fields(files), *branch_schema(files), *{DIALECT} & {*files.columns}]
    keys = {row[0]: digest(json_text(names[3:]), repr(row)) for row in pick(files, names).iter_rows()}
    return keys if len(keys) == files.height else {}


@dataclass
class EarlierFiles:
    _context: StepContext
    _folder: RunFolder
    _order: list[str]  # the origins of all of the step's files
    _kept: set[str]

    @classmethod
    def of(
        cls, context: StepContext, folder: RunFolder, then: Mapping[str, str], now: Mapping[str, str]
    ) -> Self | None:
        name, report = context.report.name, folder.report(context.report.name)
        assert report
        dropped = folder.records(name + DROPPED_STREAM).height if report.filtered else 0
        are_arrivals = all(origin == file_origin(origin) and origin in context.source_files for origin in now)
        if dropped != report.filtered or len(report.warnings or ()) >= WARNINGS_KEPT or not are_arrivals:
            return None
        # A file with corrections, warnings or a twin is read again, since those are not kept by file.
        corrected = {slot_of(each.origin) for each in context.run.corrections()}
        warnings, sources = "\n".join(report.warnings or ()), context.source_files
        contents = Counter(content_of(origin) for origin in now)
        kept = {
            origin
            for origin, key in now.items()
            if then.get(origin) == key
            if slot_of(origin) not in corrected and contents[content_of(origin)] == 1
            if sources[origin].name not in warnings
        }
        if then.keys() - kept:  # those may have been what gave the rows their fields
            with_rows = folder.scan(name).select(pl.col(ORIGIN).unique(maintain_order=True)).collect()[ORIGIN]
            kept.discard(next((each for each in map(file_origin, with_rows) if each in kept), ""))
        return cls(context, folder, list(now), kept) if kept else None

    def others(self, files: pl.DataFrame) -> pl.DataFrame:
        return files.filter(~pl.col(ORIGIN).is_in(self._kept))

    @property
    def letters(self) -> pl.DataFrame | None:
        return self._stored(DEAD_STREAM)

    def joined(self, outcome: Outcome) -> Outcome:
        """With what the kept files gave, each in its place."""
        context, name = self._context, self._context.report.name
        if (rows := self._folder.records(name)).schema != outcome.records.schema:
            raise Mismatch
        records, dropped, letters = self._in_order(rows, outcome.records), self._stored(DROPPED_STREAM), self.letters
        if (sections := self._stored(SECTIONS_STREAM)) is not None and sections.height:
            own = [context.run.folder.records(s) for s in [name + SECTIONS_STREAM] if context.run.folder.has_records(s)]
            context.run.folder.save_records(name + SECTIONS_STREAM, self._in_order(*alike([sections, *own])))
        filtered, refused = (0 if each is None else each.height for each in (dropped, letters))
        found = (outcome.records_in or 0) + records.height - outcome.records.height + filtered + refused
        context.report.files_reused = len(self._kept)
        return replace(
            outcome,
            records=records,
            records_in=found,
            filtered=outcome.filtered + filtered,
            dropped=[*([] if dropped is None else [dropped]), *outcome.dropped],
            figures=outcome.figures | {"files_in": len(self._order)},
        )

    def _stored(self, ending: str) -> pl.DataFrame | None:
        if not self._folder.has_records(stream := self._context.report.name + ending):
            return None
        records = self._folder.records(stream)
        return records.filter(
            pl.col(ORIGIN).is_in([o for o in records[ORIGIN].unique() if file_origin(o) in self._kept])
        )

    def _in_order(self, earlier: pl.DataFrame, *new: pl.DataFrame) -> pl.DataFrame:
        """Slices, so that nothing is copied."""
        places = {origin: at for at, origin in enumerate(self._order)}
        spans: list[tuple[int, int, int, int]] = []  # its file's place, its frame, its start and its end
        for number, frame in enumerate(frames := (earlier, *new)):
            start = 0
            for length, origin in frame[ORIGIN].rle().struct.unnest().iter_rows():
                if number or file_origin(origin) in self._kept:
                    spans.append((places[file_origin(origin)], number, start, start + length))
                start += length
        joined: list[list[int]] = []
        for _, number, start, end in sorted(spans):
            if joined and (joined[-1][0], joined[-1][2]) == (number, start):
                joined[-1][2] = end
            else:
                joined.append([number, start, end])
        return pl.concat(
            [earlier.clear(), *(frames[number][start:end] for number, start, end in joined)], how="diagonal"
        )
