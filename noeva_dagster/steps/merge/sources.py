"""One source of a `merge`: what an arrival gave it, and what that does to its checkpoint."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.model.documents import read_json
from noeva_dagster.model.errors import StepError, nearest
from noeva_dagster.model.keys import key_of
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import (
    CATCH_STREAM,
    FILE,
    IDENTITY,
    KEY,
    LOCATED_STREAM,
    ORIGIN,
    ROW,
    alike,
    digest,
    fields_of,
    file_id_of,
    member_of,
)
from noeva_dagster.state.dead_letters import OF_AN_UNREAD_FILE
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.shares import STEP
from noeva_dagster.steps.merge import rows as merge_rows

Missing = Literal["keep", "drop", "drop_by_file"]
NO_ROWS = pl.DataFrame(schema={KEY: pl.String(), **IDENTITY})


def alias_of(stream: str, key_fields: Sequence[str]) -> str:
    """Returns the digest by which a later run knows a source again."""
    return digest(stream, *key_fields)


@dataclass(frozen=True)
class Addition:
    """What comes of adding a share to its source's checkpoint."""

    checkpoint: pl.DataFrame
    lacking: int  # rows of the old checkpoint that the share does not have
    dropped: pl.DataFrame  # the places of those of them that go


@dataclass(frozen=True)
class Share:
    """What one arrival gave one source."""

    rows: pl.DataFrame = field(default_factory=NO_ROWS.clear)  # one for each key
    missing: Missing = "keep"
    spared: pl.DataFrame = field(default_factory=NO_ROWS.clear)  # keys that were refused, and keep their last values
    corrected: pl.DataFrame = field(default_factory=NO_ROWS.clear)  # positions, whose rows may have had another key

    @classmethod
    def stored(cls, folder: RunFolder, source: str, missing: Missing) -> "Share":
        def load(part: str) -> pl.DataFrame:
            stream = f"{STEP}.{part}-{source}"
            return folder.records(stream) if folder.has_records(stream) else NO_ROWS

        noted = folder.note(STEP).get("sources", {}).get(source, {"missing": "keep"})
        return cls(load("share"), noted["missing"] or missing, load("spared"), load("corrected"))

    def added_to(self, old: pl.LazyFrame) -> Addition:
        keys = old.select(KEY).collect().to_series()
        gone = merge_rows.positions_in(keys, self.rows[KEY]).is_null() if len(keys) else keys.is_null()
        if not gone.any():
            return Addition(self.rows, lacking=0, dropped=NO_ROWS)
        places = old.select(KEY, *IDENTITY).collect()
        dropped = gone & self._drops(places)
        checkpoint = self.rows
        if self.rows.is_empty():
            checkpoint = old.collect().filter(~dropped)
        elif (gone & ~dropped).any():
            staying = old.collect().filter(~dropped).select(pl.selectors.by_name(checkpoint.columns, require_all=False))
            every = pl.concat(alike([checkpoint.clear(), staying, checkpoint]), how="diagonal")
            checkpoint = merge_rows.latest_in_first_place(every)
        return Addition(checkpoint, lacking=int(gone.sum()), dropped=places.filter(dropped))

    def is_of_its_files(self, places: pl.DataFrame) -> pl.Series:
        """Says of each row whether it is from a version of one of this share's files, under whichever name."""
        files = {(file_id_of(origin), member_of(origin)) for origin in self.rows[ORIGIN].unique()}
        origins = [origin for origin in places[ORIGIN].unique() if (file_id_of(origin), member_of(origin)) in files]
        return places[ORIGIN].is_in(origins) | places[FILE].is_in(self.rows[FILE].unique().to_list())

    def _drops(self, places: pl.DataFrame) -> pl.Series:
        drops = pl.repeat(self.missing != "keep", places.height, eager=True)
        if self.missing == "drop_by_file":
            drops = self.is_of_its_files(places)
        drops &= ~places[KEY].is_in(self.spared[KEY].implode())
        if self.corrected.is_empty():
            return drops
        corrected = places.with_row_index().join(self.corrected, on=[ORIGIN, ROW], how="semi")
        return drops.scatter(corrected["index"], True)


class SourceInput:
    """What one stream gave in this run, and whether anything went wrong on its way."""

    def __init__(self, stream: str, key: Sequence[str], missing: Missing, context: StepContext) -> None:
        self._stream = stream
        self._key = key
        self._missing = missing
        self._context = context
        self._steps = context.position.lineages[stream]
        self._folder = context.run.folder
        self.rows = context.inputs.get(stream, NO_ROWS)
        self.trouble = next(self._troubles(), None)  # why its whole checkpoint is kept
        self.keyed = merge_rows.KeyedRows(NO_ROWS, [], 0)
        if self.rows.is_empty():
            self.trouble = self.trouble or "it gave no rows"
            return
        fields = fields_of(self.rows)
        for name in key:
            if name not in fields or self.rows.schema[name].is_nested():
                raise StepError(f"`{stream}` has no single `{name}` to merge by; {nearest(name, fields)}")
        self.keyed = merge_rows.KeyedRows.of(self.rows, key)
        if self.keyed.rows.is_empty():
            self.trouble = self.trouble or "none of its rows has a key"

    @property
    def is_empty(self) -> bool:
        """Says whether the stream gave no rows though all went well. A failure or a refusal speaks for itself."""
        if not self.rows.is_empty():
            return False
        reports = map(self._folder.report, self._steps)
        return all(report and report.status == "ok" and not report.withheld for report in reports)

    def share(self) -> Share:
        missing: Missing = "keep" if self.trouble else self._missing
        spared = NO_ROWS if missing == "keep" else self._refused_keys()
        return Share(self.keyed.rows, missing, spared, self._corrected_positions())

    def _corrected_positions(self) -> pl.DataFrame:
        if self._stream not in self._context.inputs:
            return NO_ROWS
        streams = filter(self._folder.has_records, (step + LOCATED_STREAM for step in self._steps))
        positions = [self._folder.records(stream).select(ORIGIN, ROW) for stream in streams]
        return pl.concat(positions) if positions else NO_ROWS

    def _troubles(self) -> Iterator[str]:
        for name in self._steps:
            report = self._folder.report(name)
            if report is None:
                yield f"`{name}` did not run"
                continue
            if report.error:
                yield f"`{name}` failed: {report.error}"
            for reason in report.reasons or ():
                if reason.code in OF_AN_UNREAD_FILE and self._missing != "drop_by_file":
                    yield f"`{name}` refused {reason.examples[0]}: {reason.cause}"
            cut_short = self._cut_short(name) if report.dead_letters else None
            if cut_short:
                yield f"{cut_short} ends in a broken row, as if it was cut short"
            if report.figures.get("files_in") == 0:
                yield "no file was read"

    def _cut_short(self, step: str) -> str | None:
        """Returns the name of a file whose last row the step refused as ragged, if there is one."""
        ragged = self._folder.dead_letters(step).filter(code="ragged_row").select("file", "row").collect()
        if ragged.is_empty() or self._stream not in self._context.inputs:
            return None
        last = self.rows.group_by(file=pl.col(FILE).cast(pl.String)).agg(last=pl.col(ROW).max())
        at_the_end = ragged.join(last, on="file", how="left").filter(pl.col("row") > pl.col("last").fill_null(0))
        return next(iter(at_the_end["file"]), None)

    def _refused_keys(self) -> pl.DataFrame:
        """Returns the keys of the rows that were refused on the way here, written as those of the others are."""
        refused = pl.concat(self._key_fields_refused_by(step) for step in self._steps)
        parts = []
        for name in self._key:
            texts = refused[name].str.strip_chars()
            dtype = self.rows.schema[name]
            parts.append(texts.cast(dtype, strict=False) if dtype.is_numeric() else texts)
        return key_of(parts).to_frame()

    def _key_fields_refused_by(self, step: str) -> pl.DataFrame:
        schema = dict.fromkeys(self._key, pl.String())
        report = self._folder.report(step)
        if report and report.dead_letters:
            records = map(read_json, self._folder.dead_letters(step).select("record").collect().to_series())
            return pl.DataFrame([{name: as_text(record.get(name)) for name in schema} for record in records], schema)
        if report and report.caught:
            caught = self._folder.records(step + CATCH_STREAM)
            if set(schema) <= set(caught.columns):
                return pl.DataFrame([caught[name].cast(pl.String) for name in schema])
        return pl.DataFrame(schema=schema)
