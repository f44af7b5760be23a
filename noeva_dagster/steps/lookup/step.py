from typing import Annotated, Any, ClassVar, Literal

import polars as pl
from pydantic import BeforeValidator

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.protocols import NamedInputs, Pure
from noeva_dagster.engine.step import Outcome, RowByRow, Step
from noeva_dagster.model.errors import OptionError, StepError, counted, nearest
from noeva_dagster.model.field_references import Reference
from noeva_dagster.model.options import Name, NamesOrMap, Options, Text, as_list, as_map
from noeva_dagster.model.records import (
    FILE,
    HIDDEN,
    LINE,
    PLACE,
    ROW,
    TYPED,
    WHY,
    Kind,
    alike,
    column,
    fields_of,
    identity_of,
    renamed,
    require_fields,
)
from noeva_dagster.model.refusals import fault, quoted
from noeva_dagster.state.selections import Selection
from noeva_dagster.steps.lookup.index import AT, OTHER, KeyIndex, KeywordIndex


class Contains(Options):
    """Our field must hold one of the table's keywords."""

    contains: Text
    """The table's field of keywords. The first row whose keyword is in our text wins, whatever its case. A keyword
    is plain text, and an empty one never matches."""


def _same_names(written: Any) -> Any:
    is_names = isinstance(written, str | list) and all(isinstance(name, str) for name in as_list(written))
    return {name: name for name in as_list(written)} if is_names else written


Match = dict[str, Contains | str]


class Lookup(NamedInputs, Pure):
    """Takes fields from the rows of another step. No row is ever multiplied.

    A key for which the table has two different answers refuses the row. A replay reads the table as it is then, unless
    its records are also delivered or merged.
    """

    action: Literal["lookup"] = "lookup"
    table: Name
    """The step that gives the table's rows."""
    match: Annotated[Match, BeforeValidator(_same_names, json_schema_input_type=Match | list[str] | str)]
    """Our field: the table's field that must equal it, as trimmed text, or `{contains: …}`. A name alone stands for
    both. An empty key matches nothing."""
    take: NamesOrMap
    """The table's fields to add, or a map from a new name to each. One that our rows have too is replaced."""
    unmatched: Literal["refuse", "keep", "drop"] = "refuse"
    """For a row that the table lacks. `keep` leaves its new fields empty."""
    table_is_complete: bool = False
    """Lets `unmatched` keep or drop rows although the table is empty, lacks refused rows or is read with `only_new`.
    Otherwise they are then refused, as their match may be among what is missing."""

    takes, gives, refuses = Kind.ROWS, Kind.ROWS, Kind.ROWS
    fixed = Step.fixed | {"table"}
    named_inputs = frozenset({"table"})
    example = "{name: named, action: lookup, table: accounts, match: {account: code}, take: [owner]}"
    field_references: ClassVar = {"match": Reference.TABLE_PAIRS, "take": Reference.TABLE_PAIRS}

    def check(self) -> None:
        if not self.match:
            raise OptionError("name at least one field", "match")
        if not self.take:
            raise OptionError("name at least one field", "take")
        if sum(isinstance(theirs, Contains) for theirs in self.match.values()) > 1:
            raise OptionError("only one field may be matched by `contains`", "match")
        for name in as_map(self.take):
            if name in HIDDEN:
                hint = f"take it under another, as in `{{source: {name}}}`"
                raise OptionError(f"the field name `{name}` is reserved; {hint}", "take")

    def batch_work(self, empty: pl.DataFrame, context: StepContext) -> RowByRow:
        table = self._table(context)
        index = self._index(table)
        flaws = [] if self.table_is_complete else self._flaws(table, context)

        def look_up(records: pl.DataFrame) -> Outcome:
            records = require_fields(records, self.match, "match")
            _require_single_values(records, list(self.match), "the records")
            return self._outcome(records, table.clone(), index.find(records), flaws)

        return RowByRow(look_up)

    def _index(self, table: pl.DataFrame) -> KeyIndex | KeywordIndex:
        equal = {ours: theirs for ours, theirs in self.match.items() if isinstance(theirs, str)}
        for ours, theirs in self.match.items():
            if isinstance(theirs, Contains):
                return KeywordIndex(table, equal, ours, theirs.contains)
        return KeyIndex(table, equal, list(as_map(self.take).values()))

    def _table(self, context: StepContext) -> pl.DataFrame:
        table = context.named_input(self.table)
        keys = [_table_field(theirs) for theirs in self.match.values()]
        known = [*fields_of(table), *PLACE]
        lacking = [name for name in dict.fromkeys([*keys, *as_map(self.take).values()]) if name not in known]
        if lacking and table.height:
            raise StepError(f"the table `{self.table}` has no field `{lacking[0]}`; {nearest(lacking[0], known)}")
        table = table.with_columns(pl.Series(name, [], pl.String) for name in lacking).rechunk()
        _require_single_values(table, keys, f"the table `{self.table}`")
        return table

    def _flaws(self, table: pl.DataFrame, context: StepContext) -> list[str]:
        """Lists the reasons to think that the table lacks rows."""
        position = context.position.consulted[self.table]
        flaws = ["has no rows"] if table.is_empty() else []
        for step, count in context.refused_in([*position.upstream, self.table]).items():
            flaws.append(f"lacks {counted(count, 'record')} that `{step}` refused")
        if position.sourcing.only_new:
            flaws.append("has only this run's new files, as it is read with `only_new`")
        return flaws

    def _why_unmatched(self, flaws: list[str]) -> str:
        cause = f"not in the table `{self.table}`"
        if not flaws:
            return cause
        cause += f", which {', and '.join(flaws)}"
        if self.unmatched != "refuse":
            cause += f"; to {self.unmatched} the row even so, set `table_is_complete`"
        return cause

    def _outcome(self, records: pl.DataFrame, table: pl.DataFrame, found: pl.DataFrame, flaws: list[str]) -> Outcome:
        rows = self._with_taken(records, table, found[AT])
        passes = pl.repeat(True, records.height, eager=True)
        refused = []
        dropped = []
        if OTHER in found.columns and found[OTHER].count():
            has_two_answers = found[OTHER].is_not_null()
            fault_of_each = self._conflict_fault(table, found.filter(has_two_answers))
            refused.append(records.filter(has_two_answers).with_columns(fault_of_each))
            passes &= ~has_two_answers

        unmatched = "refuse" if flaws else self.unmatched
        is_missed = found[AT].is_null()
        if unmatched != "keep" and is_missed.any():
            cause = self._why_unmatched(flaws)
            if unmatched == "drop":
                dropped.append(identity_of(records).filter(is_missed).with_columns(pl.lit(f"being {cause}").alias(WHY)))
            else:
                refused.append(records.filter(is_missed).with_columns(self._fault(cause, pl.lit(""))))
            passes &= ~is_missed

        changed = list(as_map(self.take))
        if TYPED in rows.columns:
            changed.append(TYPED)
        return Outcome(
            rows if passes.all() else rows.filter(passes),
            refused,
            filtered=sum(part.height for part in dropped),
            dropped=dropped,
            selection=Selection(passes.arg_true(), changed),
            figures={"unmatched": found[AT].null_count()},
        )

    def _with_taken(self, records: pl.DataFrame, table: pl.DataFrame, at: pl.Series) -> pl.DataFrame:
        taken = as_map(self.take)
        new = renamed(table, taken).with_columns(pl.col(pl.Categorical).cast(pl.String))[at]
        replaced = [name for name in taken if name in records.columns]
        if self.unmatched == "keep" and replaced:  # a row without a match keeps its own values
            new, old = alike([new, renamed(records, {name: name for name in replaced})])
            new = new.with_columns(new[name].zip_with(at.is_not_null(), old[name]) for name in replaced)
        rows = records.with_columns(new)

        # A workbook's number cell is known to be one wherever it is taken to.
        typed_names: list[Any] = []
        if TYPED in records.columns:
            typed_names.append(pl.col(TYPED).list.set_difference(list(taken)).fill_null([]))
        if TYPED in table.columns:
            for name, table_field in taken.items():
                is_typed = table[TYPED].list.contains(table_field).gather(at)
                typed_names.append(pl.when(is_typed).then(pl.lit(name)))
        if not typed_names:
            return rows
        return rows.with_columns(pl.concat_list(*typed_names).list.drop_nulls().alias(TYPED))

    def _conflict_fault(self, table: pl.DataFrame, conflicts: pl.DataFrame) -> pl.Expr:
        where = pl.format(", in {} and {}", _places(table, conflicts[AT]), _places(table, conflicts[OTHER]))
        return self._fault(f"the table `{self.table}` has two different answers", where)

    def _fault(self, cause: str, where: pl.Expr) -> pl.Expr:
        key = pl.concat_str((quoted(column(name).cast(pl.String).fill_null("")) for name in self.match), separator=", ")
        errors = pl.concat_list(pl.struct(field=pl.lit(name), message=pl.lit(cause)) for name in self.match)
        return fault("invalid_record", pl.lit(f"{', '.join(self.match)}: {cause}"), key + where, errors=errors)


def _table_field(theirs: Contains | str) -> str:
    return theirs if isinstance(theirs, str) else theirs.contains


def _require_single_values(rows: pl.DataFrame, names: list[str], what: str) -> None:
    for name in names:
        if rows.schema[name].is_nested():
            raise StepError(f"`{name}` is a list in {what}, and `match` needs single values")


def _places(table: pl.DataFrame, at: pl.Series) -> pl.Expr:
    place = pl.coalesce(pl.format("{} line {}", FILE, LINE), pl.format("{} row {}", FILE, ROW), pl.lit("a row"))
    return pl.lit(table.select(PLACE)[at].select(place).to_series())
