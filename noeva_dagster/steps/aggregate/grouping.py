"""Works out the subtotals of each group of rows, adds those of several batches up, and makes the totals."""

from collections.abc import Sequence

import polars as pl

from noeva_dagster.model.keys import is_missing
from noeva_dagster.model.records import KEY, ORIGIN, PLACE, column, pick, require_fields
from noeva_dagster.steps.aggregate.totals import NamedTotal, addable, check_type, finished, too_large

KEY_OF_ALL = "all"  # the key of the one group that there is without `by`
_FIRST = "first row"
_ONE_GROUP = "key"  # a column with one value, to group by where there is no `by`


class GroupTotals:
    """Works out the totals of one `aggregate` step.

    Its tables have a row for each group: its `by` values, its subtotals, and the place of its first row.
    """

    def __init__(self, by: Sequence[str], totals: Sequence[NamedTotal]) -> None:
        self._by = by
        self._totals = totals
        self._field_by_key = {f"key {number}": name for number, name in enumerate(by)}
        self._keys = list(self._field_by_key) or [_ONE_GROUP]

    def subtotals_of(self, records: pl.DataFrame) -> pl.DataFrame:
        records = require_fields(records, self._by, "by")
        records = require_fields(records, (total.field for total in self._totals if total.field), "fields")
        columns = {key: records[name] for key, name in self._field_by_key.items()}
        for total in self._totals:
            if total.field:
                values = records[total.field]
                check_type(total.name, total.kind, values)
                columns |= dict.fromkeys(total.subtotals, _with_empty_as_null(values))
        # The position of each group's first row is cheaper to keep than its place.
        columns[_FIRST] = pl.int_range(records.height, dtype=pl.UInt32, eager=True)
        groups = self._grouped(pl.DataFrame(columns), has_subtotals=False)
        return _with_places(groups, records)

    def added_up(self, parts: Sequence[pl.DataFrame]) -> pl.DataFrame:
        subtotals = pl.concat(parts, how="vertical_relaxed")
        groups = self._grouped(subtotals.with_row_index(_FIRST), has_subtotals=True)
        return _with_places(groups, subtotals)

    def _grouped(self, table: pl.DataFrame, has_subtotals: bool) -> pl.DataFrame:
        """`table` has either the values of rows, or subtotals of them."""
        if not self._by:
            table = table.with_columns(pl.col(_FIRST).is_null().alias(_ONE_GROUP))
        aggregations = [pl.col(_FIRST).min()]
        for total in self._totals:
            for name, subtotal in total.subtotals.items():
                if subtotal.adds:
                    table = self._with_room_for_sums(table, name, total)
                if has_subtotals:
                    aggregation = subtotal.of_parts(column(name))
                elif total.field:
                    aggregation = subtotal.of_values(column(name))
                else:
                    aggregation = pl.len().cast(pl.Int64)
                aggregations.append(aggregation.alias(name))
        groups = table.lazy().group_by(self._keys).agg(aggregations).sort(_FIRST).collect()
        return groups.drop(_ONE_GROUP, strict=False)

    def _with_room_for_sums(self, table: pl.DataFrame, name: str, total: NamedTotal) -> pl.DataFrame:
        """Widens this column's type, and raises if a group's sum may not fit even the widest."""
        widened = addable(table[name])
        table = table.with_columns(widened.values)
        if widened.may_overflow:
            size = column(name).to_physical().cast(pl.Float64).abs().sum()
            sizes = table.lazy().group_by(self._keys).agg(size).collect()[name]
            if (sizes >= 0.999e38).any():
                raise too_large(total.name)
        return table

    def records_of(self, groups: pl.DataFrame, origin: str) -> pl.DataFrame:
        """Makes the step's records. A trace relies on the `by` fields coming first, and on the key being JSON."""
        columns = [groups[key].alias(name) for key, name in self._field_by_key.items()]
        for total in self._totals:
            subtotals = [groups[name] for name in total.subtotals]
            columns.append(finished(total.name, total.kind, subtotals).alias(total.name))
        key = pl.struct(self._keys).struct.json_encode() if self._by else pl.lit(KEY_OF_ALL)
        identity = groups.with_columns(key.alias(KEY), pl.lit(origin, pl.Categorical).alias(ORIGIN))
        places = [name for name in PLACE if name not in self._by]
        return pl.DataFrame([*columns, *identity.select(*places, ORIGIN, KEY)])


def _with_empty_as_null(values: pl.Series) -> pl.Series:
    if values.dtype not in (pl.String, pl.List):
        return values
    return values.zip_with(~is_missing(values), values.clear(len(values)))


def _with_places(groups: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Gives each group the place of its first row, for the position that it has."""
    return groups.drop(_FIRST).hstack(pick(rows, PLACE)[groups[_FIRST]])
