"""Holds rows to a contract of fields."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from noeva_dagster.contracts.columns import read_column
from noeva_dagster.contracts.field import Field
from noeva_dagster.contracts.reading import AT, CAUSE, FAULTS, VALUE, faultless
from noeva_dagster.model.records import TYPED, identity_of, pick, take
from noeva_dagster.model.refusals import fault, quoted, with_found
from noeva_dagster.model.threads import map_ahead

_SLICE = 500_000  # rows
_MANY_FIELDS = 30
FIELD = "field"
FIELD_FAULTS = pl.Schema({**FAULTS, FIELD: pl.String()})


@dataclass(frozen=True)
class ValidationResult:
    values: pl.DataFrame  # the contract's fields, for the rows at `passed`
    passed: pl.Series
    faults: pl.DataFrame  # a row for each failing field
    untouched: Sequence[str] = ()  # fields that are exactly as they came

    @classmethod
    def of_checks(
        cls, height: int, checks: Iterable[tuple[str, pl.Series, str, pl.Series | None]]
    ) -> "ValidationResult":
        """Each check is a field, the positions of the rows that fail, why, and perhaps their values."""
        failures = (
            at.to_frame(AT).with_columns(
                pl.lit(cause).alias(CAUSE), pl.lit(values, pl.String).alias(VALUE), pl.lit(name).alias(FIELD)
            )
            for name, at, cause, values in checks
            if len(at)
        )
        faults = pl.concat([pl.DataFrame(schema=FIELD_FAULTS), *failures])
        return cls(pl.DataFrame(), faultless(height, faults).arg_true(), faults)

    def rows(self, rows: pl.DataFrame, other_fields: Sequence[str] = ()) -> pl.DataFrame:
        """Returns the passing rows, typed. They keep their identity, and `other_fields` as they are."""
        unchecked = pick(rows, [*other_fields, *identity_of(rows).columns])
        return self.values.hstack(take(unchecked, self.passed))

    def refused(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Returns the failing rows as they arrived, each with one fault that lists all its failing fields."""
        found = quoted(pl.col(VALUE))
        worded = self.faults.lazy().select(
            AT,
            FIELD,
            found=found,
            cause=pl.format("{}: {}", FIELD, CAUSE),
            message=with_found(pl.col(CAUSE), found),
        )
        by_row = (
            worded.sort(AT, maintain_order=True)
            .group_by(AT, maintain_order=True)
            .agg(
                pl.col("cause", "found").str.join(". "),
                message=pl.format("{}: {}", FIELD, "message").str.join(". "),
                errors=pl.struct(FIELD, "message"),
            )
            .select(
                AT,
                fault(
                    "invalid_record",
                    pl.col("cause"),
                    pl.col("found").replace("", None),
                    message=pl.col("message"),
                    errors=pl.col("errors"),
                ),
            )
            .collect()
        )
        return take(rows, by_row[AT]).hstack(by_row.drop(AT))


def apply_fields(rows: pl.DataFrame, fields: Mapping[str, Field]) -> ValidationResult:
    if rows.height < 2 * _SLICE:
        return _validate(rows, fields)
    # Slices keep every core busy.
    starts = range(0, rows.height, _SLICE)
    slices = (rows.slice(start, _SLICE) for start in starts)
    parts = list(map_ahead(lambda part: _validate(part, fields), slices))
    passed = []
    faults = []
    for part, start in zip(parts, starts, strict=True):
        passed.append(part.passed + start)
        faults.append(part.faults.with_columns(pl.col(AT) + start))
    values = pl.concat((part.values for part in parts), how="vertical_relaxed")
    untouched = [name for name in parts[0].untouched if all(name in part.untouched for part in parts)]
    return ValidationResult(values, pl.concat(passed), pl.concat(faults), untouched)


def _validate(rows: pl.DataFrame, fields: Mapping[str, Field]) -> ValidationResult:
    values, faults = read_fields(rows, fields)
    is_passing = faultless(rows.height, faults)
    types = rows.schema
    texts = [name for name, field in fields.items() if field.type == "text" and types.get(name) == pl.String]
    untouched = [name for name in texts if values[name].equals(rows[name])]
    if faults.height:
        # Column by column, since a frame's filter first copies them all into equal chunks.
        values = pl.DataFrame([column.filter(is_passing) for column in values])
    return ValidationResult(values, is_passing.arg_true(), faults, untouched)


def read_fields(rows: pl.DataFrame, fields: Mapping[str, Field]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns the values of every row, and a fault for each value that is refused."""
    columns = {}
    faults = [pl.DataFrame(schema=FIELD_FAULTS)]
    for names in _read_together(rows, fields):
        first = names[0]
        if len(names) == 1:
            reading = read_column(rows, first, fields[first])
            columns[first] = reading.values
            faults.append(reading.faults.with_columns(pl.lit(first).alias(FIELD)))
            continue
        stacked = pl.concat([rows[name].alias(VALUE) for name in names], rechunk=True).to_frame()
        reading = read_column(stacked, VALUE, fields[first])
        for position, name in enumerate(names):
            columns[name] = reading.values.slice(position * rows.height, rows.height)
        faulty_fields = pl.Series(FIELD, names).gather(reading.faults[AT] // rows.height)
        faults.append(reading.faults.with_columns(pl.col(AT) % rows.height, faulty_fields))
    values = pl.DataFrame([columns[name].alias(name) for name in fields])
    place_in_contract = pl.col(FIELD).cast(pl.Enum(list(fields)))
    return values, pl.concat(faults).sort(place_in_contract, maintain_order=True)


def _read_together(rows: pl.DataFrame, fields: Mapping[str, Field]) -> list[list[str]]:
    """Groups the fields that are read as one long column.

    With few rows and many fields, the calls to polars cost most, so fields with the same options share them.
    """
    types = rows.schema
    is_worth_it = len(fields) > _MANY_FIELDS and 0 < rows.height < _SLICE // 10 and TYPED not in types
    if not is_worth_it:
        return [[name] for name in fields]
    alone = []
    by_options: dict[str, list[str]] = {}
    for name, field in fields.items():
        if field.sources(name) == [name] and types.get(name) == pl.String:
            by_options.setdefault(repr(field), []).append(name)
        else:
            alone.append([name])
    return [*alone, *by_options.values()]


def as_far_as_typed(rows: pl.DataFrame, fields: Mapping[str, Field]) -> pl.DataFrame:
    """Types the fields that the rows have, and refuses nothing: a value that would be refused becomes missing."""
    columns = set(rows.columns)
    present = {name: field for name, field in fields.items() if columns.issuperset(field.sources(name))}
    values, _ = read_fields(rows, present)
    return rows.with_columns(values.get_columns())
