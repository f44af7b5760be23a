import json
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, get_args

import polars as pl
from pydantic import Field, PlainValidator

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.inquiry import is_of_an_inquiry
from noeva_dagster.engine.protocols import Linked, Pure, StartsRecords
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import Outcome
from noeva_dagster.model.errors import OptionError, counted, nearest
from noeva_dagster.model.field_references import Reference
from noeva_dagster.model.options import Names
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import (
    HIDDEN,
    KEY,
    ORIGIN,
    Kind,
    Record,
    column,
    digest,
    file_id_of,
    file_origin,
    origin_of,
    step_of,
)
from noeva_dagster.state.closing import SourceFile
from noeva_dagster.state.corrections import FIXED
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.steps.aggregate import totals
from noeva_dagster.steps.aggregate.batch_totals import BatchTotals
from noeva_dagster.steps.aggregate.grouping import KEY_OF_ALL, GroupTotals
from noeva_dagster.steps.reconcile.proving import UNRECONCILED


def _total(written: Any) -> Any:
    if written == "count":
        return written
    expected = "expected `count`, or one kind of total and its field, as in `{sum: amount}`"
    if not isinstance(written, dict) or len(written) != 1:
        raise OptionError(expected)
    kind, source = next(iter(written.items()))
    if type(source) not in (str, int):
        raise OptionError(expected)
    if kind not in totals.PARTS:
        raise OptionError(f"unknown total `{kind}`; {nearest(kind, get_args(totals.Kind))}")
    return {kind: str(source)}


_Written = Literal["count"] | dict[totals.Kind, str]


class Aggregate(StartsRecords, Linked, Pure):
    """Gives one row for each group, in order of first appearance. Its other rows count as merged.

    Sums are exact, and one that overflows fails the step. Missing and empty values are passed over. If records were
    refused on the way here, the step reports their number as `lacking`. Runs are `partial` while any of them waits.
    """

    action: Literal["aggregate"] = "aggregate"
    by: Names = Field(default_factory=list)
    """The fields that make a group. With none, all rows are one."""
    fields: dict[str, Annotated[_Written, PlainValidator(_total, json_schema_input_type=_Written)]] = Field(
        default_factory=dict
    )
    """Name: `count` for the number of rows, or a kind of total and its field, as in `{sum: amount}`. A `mean` has six
    decimals, rounded half up."""

    takes, gives = Kind.ROWS, Kind.ROWS
    example = "{name: totals, action: aggregate, by: [account], fields: {total: {sum: amount}, movements: count}}"
    field_references: ClassVar = {"by": Reference.NAMES, "fields": Reference.TOTALS}
    fields_passed_on = "by"

    def check(self) -> None:
        if not (self.by or self.fields):
            raise OptionError("give `by` or `fields`, or both")
        if len(set(self.by)) < len(self.by):
            raise OptionError("names a field twice", "by")
        for name in self.fields:
            if name in self.by or name in HIDDEN:
                raise OptionError(f"the field name `{name}` is already in use", "fields", name)

    @property
    def _totals(self) -> list[totals.NamedTotal]:
        found = []
        for name, written in self.fields.items():
            if isinstance(written, str):
                found.append(totals.NamedTotal(name, written, field=None))
            else:
                found += [totals.NamedTotal(name, kind, field) for kind, field in written.items()]
        return found

    def batch_work(self, empty: pl.DataFrame, context: StepContext) -> BatchTotals:
        grouping = GroupTotals(self.by, self._totals)
        outcome_of = partial(self._outcome, grouping, context)
        return BatchTotals(grouping.subtotals_of, grouping.added_up, outcome_of, context.run.memory)

    def _outcome(self, grouping: GroupTotals, context: StepContext, groups: pl.DataFrame, row_count: int) -> Outcome:
        # With `only_new`, each arrival has totals of its own, which no later one replaces.
        arrival = str(context.run.arrival) if context.position.sourcing.only_new else ""
        origin = origin_of(context.key, arrival, digest("totals"))
        context.run.folder.save_note(self.name, {"origin": origin})
        rows = grouping.records_of(groups, origin)

        waiting = _refused_earlier(context)
        context.report.incomplete = True if waiting else None
        refused = Counter(context.refused_in(context.position.upstream)) + waiting
        for step, number in refused.items():
            context.warn(f"the totals lack {counted(number, 'record')} that `{step}` refused")
        figures = {"lacking": refused.total()} if refused else {}
        return Outcome(rows, merged=row_count - rows.height, records_in=row_count, figures=figures)

    def source_files(self, run: RunContext) -> Mapping[str, SourceFile]:
        return {run.folder.note(self.name)["origin"]: SourceFile(run.key_of(self.name), "", replaces=True)}

    def successors(self, record: Record, folder: RunFolder) -> Iterator[tuple[str, pl.DataFrame]]:
        if not folder.has_records(self.name):
            return
        groups = folder.scan(self.name)
        first_group = groups.head(1).collect()
        if first_group.is_empty():
            return
        for name in _grouped_by(first_group.row(0, named=True)):
            value = pl.Series([record.get(name)], dtype=first_group.schema[name])
            groups = groups.filter(column(name).eq_missing(pl.lit(value).first()))
        yield self.name, groups.collect()

    def passage(self, successor: Record) -> str:
        by = _grouped_by(successor)
        names = [name for name in successor if name in by or name not in HIDDEN]
        return "counted in " + ", ".join(f"{name}={as_text(successor[name])}" for name in names)


def _grouped_by(group: Record) -> list[str]:
    """Returns the `by` of the run that stored this group, which may not be today's.

    Those fields come first in its row, and its key has a value for each.
    """
    if group[KEY] == KEY_OF_ALL:
        return []
    count = len(json.loads(group[KEY]))
    return list(group)[:count]


def _refused_earlier(context: StepContext) -> Counter[str]:
    """Counts by step the rows of earlier runs that still wait, and that a remembering step therefore lacks."""
    if not context.position.sourcing.is_cumulative:
        return Counter()
    steps = set(map(step_of, context.position.upstream))
    files = context.source_files
    replaced_now = {file_id_of(origin) for origin, file in files.items() if file.replaces}
    # A replay has applied the fixes by now, and closes their dead letters only when it commits.
    states = ("open",) if context.run.rerun.is_replay else ("open", FIXED)
    letters = DeadLetters(context.run.home, context.run.pipeline).open(states).filter(pl.col("step").is_in(steps))
    # `reconcile` answers for its held statements itself, since a file of this run may release one.
    letters = letters.filter(pl.col("code") != UNRECONCILED)
    letters = letters.filter(~pl.col("run_id").is_in(_taken_again(context.run)))
    waiting: Counter[str] = Counter()
    for step, origin, count in letters.group_by("step", ORIGIN, maintain_order=True).len().collect().rows():
        is_read_now = file_origin(origin) in files or file_id_of(origin) in replaced_now
        if not (is_read_now or is_of_an_inquiry(origin)):
            waiting[step] += count
    return waiting


def _taken_again(run: RunContext) -> list[str]:
    """Lists the runs that a pass of this one stands for. Their dead letters are closed only by its commit."""
    pass_by_arrival = {one_pass.arrival: one_pass.run_id for one_pass in run.rerun.passes}
    if not pass_by_arrival:
        return []
    runs = [row for row in run.home.operations.runs(run.pipeline) if row["arrival"] in pass_by_arrival]
    return [row["id"] for row in runs if row["id"] != pass_by_arrival[row["arrival"]]]
