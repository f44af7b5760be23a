"""Holds rows to a contract of fields."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from noeva_dagster.contracts.columns import read_column
from noeva_dagster.contracts.field import Field
from noeva_dagster.contracts.reading import AT, CAUSE, FAULTS, VALUE, faultless
from noeva_dagster.model.records import TYPED, identity_of, pick, take
from noeva_dagster.model.refusals import fault, quoted, with_found
from noeva_dagster.model.threads import map_ahead

_SLICE, _MANY_FIELDS = 500_000, 30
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
        found = (
            at.to_frame(AT).with_columns(
                pl.lit(cause).alias(CAUSE), pl.lit(values, pl.String).alias(VALUE), pl.lit(name).alias(FIELD)
            )
            for name, at, cause, values in checks
            if len(at)
        )
        faults = pl.concat([pl.DataFrame(schema=FIELD_FAULTS), *found])
        return cls(pl.DataFrame(), faultless(height, faults).arg_true(), faults)

    def rows(self, rows: pl.DataFrame, kept: Sequence[str] = ()) -> pl.DataFrame:
        """The passing rows, typed. They keep their identity, and the fields in `kept`."""
        return self.values.hstack(take(pick(rows, [*kept, *identity_of(rows).columns]), self.passed))

    def refused(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The failing rows as they arrived, each with one fault that lists all its failing fields."""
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
        return _applied(rows, fields)
    # Slices keep every core busy.
    starts = range(0, rows.height, _SLICE)
    parts = list(map_ahead(lambda part: _applied(part, fields), (rows.slice(start, _SLICE) for start in starts)))
    return ValidationResult(
        pl.concat((part.values for part in parts), how="vertical_relaxed"),
        pl.concat(part.passed + start for part, start in zip(parts, starts, strict=True)),
        pl.concat(part.faults.with_columns(pl.col(AT) + start) for part, start in zip(parts, starts, strict=True)),
        [name for name in parts[0].untouched if all(name in part.untouched for part in parts)],
    )


def _applied(rows: pl.DataFrame, fields: Mapping[str, Field]) -> ValidationResult:
    values, faults = read_fields(rows, fields)
    passing, types = faultless(rows.height, faults), rows.schema
    texts = [name for name, field in fields.items() if field.type == "text" and types.get(name) == pl.String]
    untouched = [name for name in texts if values[name].equals(rows[name])]
    # Column by column, since a frame's filter first copies them all into equal chunks.
    passed = pl.DataFrame([column.filter(passing) for column in values]) if faults.height else values
    return ValidationResult(passed, passing.arg_true(), faults, untouched)


def read_fields(rows: pl.DataFrame, fields: Mapping[str, Field]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Every row's values, and the faults."""
    columns, faults = {}, [pl.DataFrame(schema=FIELD_FAULTS)]
    for names in _alike(rows, fields):
        if len(names) == 1:
            columns[names[0]], found = read_column(rows, names[0], fields[names[0]])
            faults.append(found.with_columns(pl.lit(names[0]).alias(FIELD)))
            continue
        stacked = pl.concat([rows[name].alias(VALUE) for name in names], rechunk=True).to_frame()
        values, found = read_column(stacked, VALUE, fields[names[0]])
        columns |= {name: values.slice(at * rows.height, rows.height) for at, name in enumerate(names)}
        whose = pl.Series(FIELD, names).gather(found[AT] // rows.height)
        faults.append(found.with_columns(pl.col(AT) % rows.height, whose))
    in_order = pl.concat(faults).sort(pl.col(FIELD).cast(pl.Enum(list(fields))), maintain_order=True)
    return pl.DataFrame([columns[name].alias(name) for name in fields]), in_order


def _alike(rows: pl.DataFrame, fields: Mapping[str, Field]) -> Iterator[list[str]]:
    """With few rows and many fields, calls to polars cost most, so fields of one kind are read as one column."""
    groups, types = defaultdict[object, list[str]](list), rows.schema
    is_worth_it = len(fields) > _MANY_FIELDS and 0 < rows.height < _SLICE // 10 and TYPED not in types
    for name, field in fields.items():
        is_alone = not is_worth_it or field.sources(name) != [name] or types.get(name) != pl.String
        groups[name if is_alone else (repr(field),)].append(name)
    return iter(groups.values())


def as_far_as_typed(rows: pl.DataFrame, fields: Mapping[str, Field]) -> pl.DataFrame:
    """Refuses nothing. It types the fields that the rows have, and a value that would be refused becomes missing."""
    present = {name: field for name, field in fields.items() if {*field.sources(name)} <= {*rows.columns}}
    return rows.with_columns(read_fields(rows, present)[0].get_columns())
