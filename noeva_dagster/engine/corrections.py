"""Applies a step's corrections: to its input, or to its outcome where the records first arise in the step."""

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from noeva_dagster.engine.branch_matcher import BranchMatcher, Candidate
from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.correction_locator import LOCATED, CorrectionLocator
from noeva_dagster.engine.fixed_values import Changes, with_changes
from noeva_dagster.engine.step import Outcome
from noeva_dagster.model.branches import branch_column
from noeva_dagster.model.records import (
    FAULT,
    FILE,
    KEY,
    LINE,
    LOCATED_STREAM,
    ORIGIN,
    ROW,
    TEXT,
    TYPED,
    WHY,
    alike,
    identity_of,
    take,
)
from noeva_dagster.state.corrections import DISCARDED, FIXED, UNTYPED, Correction
from noeva_dagster.state.dead_letters import UNREADABLE
from noeva_dagster.state.selections import Selection

Found = dict[int, Correction]  # by position in a frame
_AT = "\0at"


class Corrections:
    """A correction applies at the step that refused its record. If that step is gone, or the correction cannot be
    checked against what the record said, it waits until the record is refused."""

    def __init__(
        self, context: StepContext, claimed: Collection[int] = (), locator: CorrectionLocator | None = None
    ) -> None:
        """`claimed` are waiting fixes whose records an earlier attempt refused. A parser has a `locator`."""
        self._context = context
        self._report = context.report
        self._locator = locator
        names = {context.report.name, *context.position.names.former}
        self._corrections = {
            each.first: each
            for each in corrections_of(context)
            if locator or not (each.said and each.said.part == UNTYPED)
        }
        self._certain = set(claimed)  # the numbers of those that apply without waiting for a refusal
        for number, correction in self._corrections.items():
            if correction.step in names and _is_certain(correction):
                self._certain.add(number)
        self._places = self._known_places()
        self._matcher = BranchMatcher(context)
        self._report.corrected = self._report.discarded = None
        self.to_claim: set[int] = set()
        self._applied: list[pl.DataFrame] = []
        self._dropped: list[pl.DataFrame] = []
        self._rows_before = 0
        self._discarded_at: list[int] = []  # positions in the whole input
        self._changed: set[str] = set()

    def before(self, records: pl.DataFrame) -> pl.DataFrame:
        """Fixes and discards the records of one batch, before the action sees them."""
        found = self._found_in(records, self._certain)
        found = {at: each for at, each in found.items() if each.first in self._certain}
        records = self._fixed(records, _in_state(found, FIXED))
        discarded = _in_state(found, DISCARDED)
        self._discarded_at += [self._rows_before + at for at in sorted(discarded)]
        self._rows_before += records.height
        return self._without(records, discarded) if discarded else records

    def of_new_rows(self, outcome: Outcome) -> Outcome:
        """Does what `before` does, for rows that first arise in this step. Unreadable rows are mended too."""
        still_refused = []
        mended = []
        for part in outcome.refused:
            self._locate(self._context.masks.frame(part))
            fixes = _in_state(self._about(part), FIXED)
            if not fixes:
                still_refused.append(part)
                continue
            fixed = self._fixed(part, fixes)[_positions(fixes)]
            mended.append(fixed.drop(FAULT, TEXT, strict=False))
            still_refused.append(part.filter(~pl.int_range(pl.len()).is_in(list(fixes))))
        records = _in_their_places(outcome.records, mended) if mended else outcome.records

        # The mended rows have had their fixes, so only places that are found from here on count.
        known_places = self._places
        self._places = known_places.clear()
        self._locate(records)
        records = self.before(records)
        self._places = pl.concat([known_places, self._places])
        return replace(outcome, records=records, refused=still_refused)

    def after(self, outcome: Outcome) -> Outcome:
        """Applies the discards that waited for a refusal, and accounts for all discards since the last outcome."""
        if not self._corrections:
            return outcome
        # An action that counts its input itself has not seen these. A parser counts the rows of its files.
        unseen = 0 if self._locator else sum(part.height for part in self._dropped)
        refused = [self._without_waiting_discards(part) for part in outcome.refused]
        discards = self._dropped
        self._dropped = []
        discarded = sum(part.height for part in discards)
        if discarded:
            self._report.discarded = (self._report.discarded or 0) + discarded
        return replace(
            outcome,
            refused=refused,
            selection=self._selection_of(outcome),
            filtered=outcome.filtered + discarded,
            records_in=None if outcome.records_in is None else outcome.records_in + unseen,
            dropped=[*outcome.dropped, *discards],
        )

    def _without_waiting_discards(self, refused: pl.DataFrame) -> pl.DataFrame:
        """A waiting fix is only noted in `to_claim`, since the action must see the record again."""
        found = self._about(refused)
        waiting_fixes = {each.first for each in _in_state(found, FIXED).values()}
        self.to_claim |= waiting_fixes - self._certain
        return self._without(refused, _in_state(found, DISCARDED))

    def _selection_of(self, outcome: Outcome) -> Selection | None:
        if outcome.selection is None:
            return None
        fixed_fields = self._changed.intersection(outcome.records.columns)
        changed = dict.fromkeys([*outcome.selection.changed, *fixed_fields])
        return Selection(self._before_discards(outcome.selection.positions), list(changed))

    def _before_discards(self, positions: pl.Series) -> pl.Series:
        """Turns positions among the records that the action saw into positions in the step's input."""
        if not self._discarded_at:
            return positions
        kept_before_each = _positions(at - number for number, at in enumerate(self._discarded_at))
        return positions + kept_before_each.search_sorted(positions, side="right")

    def applied(self) -> pl.DataFrame | None:
        """Lists each record that was fixed or discarded, with the number of its correction."""
        return pl.concat(self._applied) if self._applied else None

    def _known_places(self) -> pl.DataFrame:
        """A row is where a step before this one found it. A file or a merged record is named by its correction."""
        folder = self._context.run.folder
        corrections = self._corrections.values()
        named = [(each.first, each.origin, each.row) for each in corrections if not (each.said or each.key)]
        places = [pl.DataFrame(named, LOCATED, orient="row")]
        if corrections and not self._locator:
            streams = [name + LOCATED_STREAM for name in self._context.position.parsers]
            places += [folder.records(stream) for stream in streams if folder.has_records(stream)]
        return self._of_this_step(pl.concat(places))

    def _locate(self, rows: pl.DataFrame) -> None:
        found = self._locator.look_in(rows) if self._locator else []
        if found:
            places = self._of_this_step(pl.DataFrame(found, LOCATED, orient="row"))
            self._places = pl.concat([self._places, places])

    def _of_this_step(self, places: pl.DataFrame) -> pl.DataFrame:
        return places.filter(pl.col("correction").is_in(list(self._corrections)))

    def _about(self, refused: pl.DataFrame) -> Found:
        found = self._found_in(refused, self._corrections)
        return {at: each for at, each in found.items() if _is_about(each, refused[FAULT][at]["code"])}

    def _found_in(self, records: pl.DataFrame, due: Collection[int]) -> Found:
        """`due` are the corrections that may be applied to these records."""
        if not self._corrections or records.is_empty():
            return {}
        found: Found = {}
        for match in self._matcher.matches(records, self._candidates(records), due):
            at, correction = match.at, match.correction
            # A record may have been corrected under several ids, as its file or its step changed.
            found[at] = _combined(found[at], correction) if at in found else correction
        return found

    def _candidates(self, records: pl.DataFrame) -> list[Candidate]:
        """A record with a key is found by that, and any other by its row. Both kinds may meet in one step."""
        rows = records.lazy().with_row_index(_AT)
        joined = []
        if KEY in records.columns:
            keyed = [(each.first, each.origin, each.key) for each in self._corrections.values() if each.key]
            schema = {"correction": pl.Int64, ORIGIN: pl.Categorical, KEY: pl.String}
            if keyed:
                joined.append(_in_places(rows, pl.DataFrame(keyed, schema, orient="row"), KEY))
            rows = rows.filter(pl.col(KEY).is_null())
        if self._places.height:
            joined.append(_in_places(rows, self._places, ROW))
        if not joined:
            return []
        pairs = pl.concat(joined).sort(_AT, "correction").collect()
        return [Candidate(at, self._corrections[number]) for at, number in pairs.iter_rows()]

    def _fixed(self, records: pl.DataFrame, fixes: Found) -> pl.DataFrame:
        changes: dict[int, Changes] = {}
        for at, fix in fixes.items():
            applicable = _applicable(fix, records, at)
            if applicable:
                changes[at] = applicable
        if not changes:
            return records
        self._note(records, {at: fixes[at] for at in changes})
        self._report.corrected = (self._report.corrected or 0) + len(changes)
        self._changed |= {TYPED, *(name for each in changes.values() for name in each)}
        return with_changes(records, changes)

    def _without(self, records: pl.DataFrame, discarded: Found) -> pl.DataFrame:
        self._note(records, discarded)
        stays = pl.repeat(True, records.height, eager=True).scatter(_positions(discarded), False)
        self._dropped.append(identity_of(records).filter(~stays).with_columns(pl.lit("a discard").alias(WHY)))
        return records.filter(stays)

    def _note(self, records: pl.DataFrame, found: Found) -> None:
        if found:
            self._applied.append(
                identity_of(records)[_positions(found)].select(
                    pl.Series("correction", [each.first for each in found.values()], pl.Int64),
                    pl.col(ORIGIN).cast(pl.String),
                    pl.col(KEY) if KEY in records.columns else pl.lit(None, pl.String).alias(KEY),
                    branch_column(records.columns),
                    file=pl.col(FILE).cast(pl.String),
                    row=ROW,
                    line=LINE,
                )
            )


def corrections_of(context: StepContext) -> list[Correction]:
    """Lists the fixes and discards that are this step's, or whose own step is gone."""
    names = {context.report.name, *context.position.names.former}
    others = context.position.names.of_others
    in_force = [each for each in context.run.decisions.corrections() if each.state in (FIXED, DISCARDED)]
    return [each for each in in_force if each.step in names or each.step not in others]


def _in_places(rows: pl.LazyFrame, places: pl.DataFrame, within: str) -> pl.LazyFrame:
    """Gives the position of each row that is in one of these places, with the number of the correction."""
    joined = rows.select(_AT, ORIGIN, within).join(places.lazy(), on=[ORIGIN, within], nulls_equal=True)
    return joined.select(_AT, "correction")


def _is_certain(correction: Correction) -> bool:
    if correction.key:  # a merged record is made anew in every run, so its discard holds only while it is refused
        return correction.state == FIXED
    return correction.said is not None or (correction.row is None and correction.code != UNREADABLE)


def _is_about(correction: Correction, code: str) -> bool:
    """A file that is refused at its second row is not that row."""
    if correction.code is None:
        return code != UNREADABLE or correction.state == DISCARDED
    return (code == UNREADABLE) == (correction.code == UNREADABLE)


def _in_state(found: Found, state: str) -> Found:
    return {at: each for at, each in found.items() if each.state == state}


def _combined(one: Correction, other: Correction) -> Correction:
    earlier, later = sorted((one, other), key=lambda each: each.last)
    return replace(later, changes=earlier.changes | later.changes)


def _positions(positions: Any) -> pl.Series:
    return pl.Series(list(positions), dtype=pl.UInt32)


def _applicable(correction: Correction, records: pl.DataFrame, at: int) -> Changes:
    """A merged record's source may since have sent a new value, and that one stands."""
    if correction.key is None:
        return correction.changes
    applicable = {}
    for name, change in correction.changes.items():
        if name not in records.columns or _as_in_json(records[name], at) == change["old"]:
            applicable[name] = change
    return applicable


def _as_in_json(values: pl.Series, at: int) -> Any:
    """Gives one value as a dead letter shows it."""
    encoded = pl.select(pl.struct(value=values[at : at + 1]).struct.json_encode()).item()
    return json.loads(encoded)["value"]


def _in_their_places(records: pl.DataFrame, mended: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Puts mended rows where correct input would have had them: by branch and file, in name order, and by row."""
    every = pl.concat(alike([records, *mended]), how="diagonal")
    files = _on_its_branch(every, ORIGIN)
    known = files.head(records.height).unique(maintain_order=True)
    place = pl.DataFrame({"first": _on_its_branch(every, FILE), "row": every[ROW]})
    if files.n_unique() == len(known):  # no file lost all its rows, so their order is known
        place = place.with_columns(first=files.cast(pl.Enum(known)))
    return take(every, place.select(pl.arg_sort_by("first", "row", maintain_order=True)).to_series())


def _on_its_branch(records: pl.DataFrame, name: str) -> pl.Series:
    """Gives the column as text, each value after its record's branch."""
    text = pl.concat_str(branch_column(records.columns), name, separator=" ", ignore_nulls=True)
    return records.select(text).to_series()
