import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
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
from noeva_dagster.model.keys import is_missing
from noeva_dagster.model.options import Names
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import (
    HIDDEN,
    KEY,
    ORIGIN,
    PLACE,
    Kind,
    Record,
    column,
    digest,
    file_id_of,
    file_origin,
    origin_of,
    pick,
    require_fields,
    step_of,
)
from noeva_dagster.state.closing import SourceFile
from noeva_dagster.state.corrections import FIXED
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.steps.aggregate import totals
from noeva_dagster.steps.aggregate.batch_totals import BatchTotals
from noeva_dagster.steps.reconcile.proving import UNRECONCILED

_FIRST = "first row"
_KEY_OF_ALL = "all"  # the key of the one group that there is without `by`


def _total(written: Any) -> Any:
    if written == "count":
        return written
    if not isinstance(written, dict) or len(written) != 1 or type(next(iter(written.values()))) not in (str, int):
        raise OptionError("expected `count`, or one kind of total and its field, as in `{sum: amount}`")
    ((kind, source),) = written.items()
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
        for name in self.fields.keys() & {*self.by, *HIDDEN}:
            raise OptionError(f"the field name `{name}` is already in use", "fields", name)

    @property
    def _totals(self) -> list[tuple[str, totals.Kind, str | None]]:
        """Each one's name, kind and field."""
        return [
            (name, kind, source)
            for name, written in self.fields.items()
            for kind, source in ([(written, None)] if isinstance(written, str) else written.items())
        ]

    @property
    def _keys(self) -> list[str]:
        return [f"key {n}" for n in range(len(self.by))]

    def batch_work(self, empty: pl.DataFrame, context: StepContext) -> BatchTotals:
        return BatchTotals(self._parts_of, self._added_up, partial(self._outcome, context=context), context.run.memory)

    def _outcome(self, groups: pl.DataFrame, count: int, context: StepContext) -> Outcome:
        rows = self._finished(groups, context)
        waiting = _refused_earlier(context)
        context.report.incomplete = bool(waiting) or None
        refused = Counter(context.refused_in(context.position.upstream)) + waiting
        for step, number in refused.items():
            context.warn(f"the totals lack {counted(number, 'record')} that `{step}` refused")
        figures = {"lacking": sum(refused.values())} if refused else {}
        return Outcome(rows, merged=count - rows.height, records_in=count, figures=figures)

    def _parts_of(self, records: pl.DataFrame) -> pl.DataFrame:
        records = require_fields(records, self.by, "by")
        records = require_fields(records, (source for _, _, source in self._totals if source), "fields")
        given = {key: records[name] for key, name in zip(self._keys, self.by, strict=True)}
        for name, kind, source in self._totals:
            if source:
                totals.check_type(name, kind, values := records[source])
                is_text = values.dtype in (pl.String, pl.List)
                values = values.zip_with(~is_missing(values), values.clear(len(values))) if is_text else values
                given |= {f"{name} {n}": values for n in range(len(totals.PARTS[kind]))}
        # The position of each group's first row is cheaper to keep than its place.
        first = pl.int_range(records.height, dtype=pl.UInt32, eager=True)
        groups = self._grouped(pl.DataFrame({**given, _FIRST: first}), is_first_pass=True)
        return groups.drop(_FIRST).hstack(pick(records, PLACE)[groups[_FIRST]])

    def _added_up(self, parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
        every = pl.concat(parts, how="vertical_relaxed")
        groups = self._grouped(every.with_row_index(_FIRST), is_first_pass=False)
        return groups.drop(_FIRST).hstack(pick(every, PLACE)[groups[_FIRST]])

    def _grouped(self, table: pl.DataFrame, is_first_pass: bool) -> pl.DataFrame:
        wanted, keys = [pl.col(_FIRST).min()], self._keys or ["key"]
        table = table if self.by else table.with_columns(key=pl.col(_FIRST).is_null())
        for name, kind, source in self._totals:
            for n, part in enumerate(totals.PARTS[kind]):
                own = f"{name} {n}"
                if is_first_pass and not source:
                    wanted.append(pl.len().cast(pl.Int64).alias(own))
                    continue
                if part.adds:
                    values, may_overflow = totals.addable(table[own])
                    table = table.with_columns(values)
                    sizes = table.lazy().group_by(keys).agg(column(own).to_physical().cast(pl.Float64).abs().sum())
                    if may_overflow and (sizes.collect()[own] >= 0.999e38).any():
                        raise totals.too_large(name)
                wanted.append((part.of_values if is_first_pass else part.of_parts)(column(own)).alias(own))
        return table.lazy().group_by(keys).agg(wanted).sort(_FIRST).collect().drop("key", strict=False)

    def _finished(self, groups: pl.DataFrame, context: StepContext) -> pl.DataFrame:
        by = pl.DataFrame([groups[key].alias(name) for key, name in zip(self._keys, self.by, strict=True)])
        made = (
            totals.finished(name, kind, [groups[f"{name} {n}"] for n in range(len(totals.PARTS[kind]))]).alias(name)
            for name, kind, _ in self._totals
        )
        # With `only_new`, each arrival has totals of its own, which no later one replaces.
        origin = origin_of(context.key, str(context.run.arrival) * context.position.sourcing.only_new, digest("totals"))
        context.run.folder.save_note(self.name, {"origin": origin})
        key = pl.struct(self._keys).struct.json_encode() if self.by else pl.lit(_KEY_OF_ALL)
        identity = groups.with_columns(key.alias(KEY), pl.lit(origin, pl.Categorical).alias(ORIGIN))
        places = [name for name in PLACE if name not in self.by]
        return pl.DataFrame([*by, *made, *identity.select(*places, ORIGIN, KEY)])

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
    if group[KEY] == _KEY_OF_ALL:
        return []
    count = len(json.loads(group[KEY]))
    return list(group)[:count]


def _refused_earlier(context: StepContext) -> Counter[str]:
    """By step. What a step remembers also lacks the rows of earlier runs that are still waiting."""
    if not context.position.sourcing.is_cumulative:
        return Counter()
    steps, files = set(map(step_of, context.position.upstream)), context.source_files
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
    """The runs that a pass of this one stands for. Their dead letters are closed only by its commit."""
    passes = {each.arrival: each.run_id for each in run.rerun.passes}
    runs = run.home.operations.runs(run.pipeline) if passes else ()
    return [row["id"] for row in runs if passes.get(row["arrival"], row["id"]) != row["id"]]
