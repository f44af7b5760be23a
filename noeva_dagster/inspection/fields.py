"""The options proposed for a field, and the values that they give."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from noeva_dagster.contracts.contract import read_fields
from noeva_dagster.contracts.field import Field
from noeva_dagster.model.options import FILLED

Choice = dict[str, Any]


@dataclass
class Proposal:
    options: Choice
    readings: list[tuple[Choice, str]] = field(default_factory=list)  # left to the user, each with what it would mean
    notes: list[str] = field(default_factory=list)  # what the options rest on
    role: str | None = None

    @property
    def choices(self) -> list[Choice]:
        return [choice for choice, _ in self.readings] or [self.options]

    @property
    def is_date(self) -> bool:
        return self.options["type"] in ("date", "datetime")

    @property
    def is_number(self) -> bool:
        return self.options["type"] in ("decimal", "integer")

    def add(self, options: Choice, *why: str) -> None:
        self.options = self.options | options
        self.readings = [(choice | options, meaning) for choice, meaning in self.readings]
        self.notes += why

    def narrow(self, kept: Sequence[Choice], why: str) -> None:
        """To these of its readings, if that rules out some but not all."""
        if 0 < len(left := [each for each in self.readings if each[0] in kept]) < len(self.readings):
            self.options, self.readings = (self.options, left) if left[1:] else (left[0][0], [])
            self.notes.append(why)


def as_field(options: Choice) -> Field:
    return Field.model_validate(options, context=FILLED)


def values_of(rows: pl.DataFrame, name: str, options: Choice) -> pl.Series:
    """Null where a row would be refused."""
    return read_fields(rows, {name: as_field(options)})[0][name]
