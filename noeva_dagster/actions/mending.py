"""Applies a step's corrections: to its input, or to its outcome where the records first arise in the step."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from noeva_dagster.actions.context import StepContext
from noeva_dagster.actions.step import Outcome
from noeva_dagster.contracts.contract import read_fields
from noeva_dagster.contracts.field import Field
from noeva_dagster.errors import StepError
from noeva_dagster.placeholders import as_text
from noeva_dagster.records import FAULT, FILE, KEY, ORIGIN, ROW, TEXT, TYPED, WHY, alike, identity_of, take
from noeva_dagster.state.corrections import Correction, corrections_of
from noeva_dagster.state.dead_letters import UNREADABLE, field_for
from noeva_dagster.state.run_folder import Selection

Changes = Mapping[str, Mapping[str, Any]]


class Mending:
    def __init__(self, context: StepContext) -> None:
        run = context.run
        self._corrections = list(corrections_of(run.home.operations, run.pipeline, step=context.report.name).values())
        self._report = context.report
        self._report.corrected = self._report.discarded = None
        self._dropped: list[pl.DataFrame] = []
        self._kept: pl.Series | None = None
        self._changed: set[str] = set()

    def before(self, records: pl.DataFrame) -> pl.DataFrame:
        found = self._found_in(records)
        records = self._fixed(records, {at: each for at, each in found.items() if each.state == "fixed"})
        # A merged record is made anew in every run, so its discard holds only while it is refused.
        if discarded := [at for at, each in found.items() if each.state == "discarded" and each.key is None]:
            records, self._kept = self._without(records, discarded)
        return records

    def after(self, outcome: Outcome, made_its_rows: bool) -> Outcome:
        if not self._corrections:
            return outcome
        kept, left_out = self._kept, sum(part.height for part in self._dropped)
        records, refused, mended = self.before(outcome.records) if made_its_rows else outcome.records, [], []
        for part in outcome.refused:
            found = self._found_in(part)
            fixes = {
                at: each
                for at, each in found.items()
                if made_its_rows and each.state == "fixed" and part[FAULT][at]["code"] != UNREADABLE
            }
            mended.append(self._fixed(part, fixes)[_positions(fixes)].drop(FAULT, TEXT, strict=False))
            part, places = self._without(part, [at for at, each in found.items() if each.state == "discarded"])
            refused.append(part.filter(~places.is_in(list(fixes))))
        if any(part.height for part in mended):
            records = _in_their_places(records, mended)
        selection = outcome.selection
        if selection:
            changed = dict.fromkeys([*selection.changed, *(self._changed & {*records.columns})])
            selection = Selection(
                selection.positions if kept is None else kept.gather(selection.positions), list(changed)
            )
        discards, self._dropped, self._kept = self._dropped, [], None
        discarded = sum(part.height for part in discards)
        self._report.discarded = (self._report.discarded or 0) + discarded or None
        return replace(
            outcome,
            records=records,
            refused=refused,
            selection=selection,
            filtered=outcome.filtered + discarded,
            records_in=None if outcome.records_in is None else outcome.records_in + left_out,
            dropped=[*outcome.dropped, *discards],
        )

    def _found_in(self, records: pl.DataFrame) -> dict[int, Correction]:
        if not self._corrections or records.is_empty():
            return {}
        within, dtype = (KEY, pl.String) if KEY in records.columns else (ROW, pl.UInt32)
        named = [(each.origin, each.key if within == KEY else each.row) for each in self._corrections]
        wanted = pl.LazyFrame(named, {ORIGIN: pl.Categorical, within: dtype}, orient="row").with_row_index("which")
        places = (
            records.lazy().select(ORIGIN, within).with_row_index().join(wanted, on=[ORIGIN, within], nulls_equal=True)
        )
        return {
            at: self._corrections[which]
            for at, which in places.select("index", "which").sort("index").collect().iter_rows()
        }

    def _fixed(self, records: pl.DataFrame, fixes: Mapping[int, Correction]) -> pl.DataFrame:
        changes = {at: applicable for at, each in fixes.items() if (applicable := dict(_applicable(each, records, at)))}
        if not changes:
            return records
        self._report.corrected = (self._report.corrected or 0) + len(changes)
        self._changed |= {TYPED, *(name for each in changes.values() for name in each)}
        return with_changes(records, changes)

    def _without(self, records: pl.DataFrame, positions: Sequence[int]) -> tuple[pl.DataFrame, pl.Series]:
        stays = pl.repeat(True, records.height, eager=True).scatter(_positions(positions), False)
        self._dropped.append(identity_of(records).filter(~stays).with_columns(pl.lit("a discard").alias(WHY)))
        return records.filter(stays), stays.arg_true()


def _positions(positions: Any) -> pl.Series:
    return pl.Series(list(positions), dtype=pl.UInt32)


def _applicable(correction: Correction, records: pl.DataFrame, at: int) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """A merged record's source may since have sent a new value, and that one stands."""
    for name, change in correction.changes.items():
        if (
            correction.key is None
            or name not in records.columns
            or json.loads(records[at].select(pl.struct(v=records[name][at : at + 1]).struct.json_encode()).item())["v"]
            == change["old"]
        ):
            yield name, change


def with_changes(records: pl.DataFrame, changes: Mapping[int, Changes]) -> pl.DataFrame:
    for name in dict.fromkeys(name for each in changes.values() for name in each):
        values = records.get_column(
            name, default=pl.repeat(None, records.height, dtype=pl.String, eager=True).alias(name)
        )
        texts = {at: each[name]["new"] for at, each in changes.items() if name in each}
        records = records.with_columns(_scattered(values, list(texts), typed(name, list(texts.values()), values.dtype)))
    if TYPED in records.columns or any(change.get("typed") for each in changes.values() for change in each.values()):
        marks = records.get_column(
            TYPED, default=pl.repeat(None, records.height, dtype=pl.List(pl.String), eager=True).alias(TYPED)
        )
        new = [
            [name for name in old or () if name not in each]
            + [name for name, change in each.items() if change.get("typed")]
            for old, each in zip(marks.gather(list(changes)).to_list(), changes.values(), strict=True)
        ]
        records = records.with_columns(_scattered(marks, list(changes), pl.Series(new, dtype=pl.List(pl.String))))
    return records


def _scattered(values: pl.Series, at: list[int], new: pl.Series) -> pl.Series:
    """`scatter`, for every type."""
    sources = pl.int_range(len(values), dtype=pl.UInt32, eager=True).scatter(
        at, range(len(values), len(values) + len(at))
    )
    return pl.concat([values, new.alias(values.name)], rechunk=True).gather(sources)


def typed(name: str, texts: list[str], dtype: pl.DataType) -> pl.Series:
    """A field that has its type already is corrected in plain numbers and ISO dates, and a list as JSON."""
    if dtype == pl.List:
        return pl.Series(
            [
                list(map(as_text, json.loads(text))) if text.startswith('["') else [text] if text else None
                for text in texts
            ],
            dtype=dtype,
        )
    if (options := field_for(dtype)) is None:
        return pl.Series(texts, dtype=pl.String).cast(dtype)
    return as_field(name, texts, options).cast(dtype)


def as_field(name: str, texts: list[str], options: Mapping[str, Any]) -> pl.Series:
    values, faults = read_fields(pl.DataFrame({name: texts}), {name: Field(**options, required=False)})
    for fault in faults.iter_rows(named=True):
        raise StepError(f"the correction of `{name}` is {fault['cause']}")
    return values[name]


def _in_their_places(records: pl.DataFrame, mended: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Where correct input would have put them: by file, in name order, and by row."""
    every = pl.concat(alike([records, *mended]), how="diagonal")
    place = every.select(first=pl.col(FILE).cast(pl.String), row=ROW)
    known = records[ORIGIN].unique(maintain_order=True)
    if every[ORIGIN].n_unique() == len(known):  # no file lost all its rows, so their order is known
        place = place.with_columns(first=every[ORIGIN].cast(pl.String).cast(pl.Enum(known.cast(pl.String))))
    return take(every, place.select(pl.arg_sort_by("first", "row", maintain_order=True)).to_series())
