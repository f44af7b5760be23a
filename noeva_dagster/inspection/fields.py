"""The options proposed for a field, and the values that they give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from noeva_dagster.contracts.contract import read_fields
from noeva_dagster.contracts.field import Field
from noeva_dagster.model.options import FILLED

Choice = dict[str, Any]  # the options of a field, as they would be written


class Alternative(NamedTuple):
    """Holds one way to read a field that the file leaves open."""

    choice: Choice
    meaning: str  # what it would make of a value, for the user to choose by


@dataclass
class Proposal:
    options: Choice
    readings: list[Alternative] = field(default_factory=list)  # left to the user; none once the field is settled
    notes: list[str] = field(default_factory=list)  # what the options rest on
    role: str | None = None  # what it holds, such as "amount" or "date"
    heading: str = ""

    @property
    def choices(self) -> list[Choice]:
        return [reading.choice for reading in self.readings] or [self.options]

    @property
    def is_date(self) -> bool:
        return self.options["type"] in ("date", "datetime")

    @property
    def is_number(self) -> bool:
        return self.options["type"] in ("decimal", "integer")

    def add(self, options: Choice, *why: str) -> None:
        self.options = self.options | options
        self.readings = [Alternative(choice | options, meaning) for choice, meaning in self.readings]
        self.notes += why

    def narrow(self, possible: Sequence[Choice], why: str) -> None:
        """Keeps only these of its readings, if that rules out some but not all."""
        remaining = [reading for reading in self.readings if reading.choice in possible]
        if not remaining or len(remaining) == len(self.readings):
            return
        if len(remaining) == 1:
            self.settle_on(remaining[0], why)
        else:
            self.readings = remaining
            self.notes.append(why)

    def leave_open(self, ways: Sequence[Alternative]) -> None:
        """Combines each of these ways with each reading that it has so far."""
        readings = self.readings or [Alternative(self.options, "")]
        self.readings = []
        for way in ways:
            for reading in readings:
                meaning = "; ".join(filter(None, (reading.meaning, way.meaning)))
                self.readings.append(Alternative(reading.choice | way.choice, meaning))

    def settle_on(self, reading: Alternative, why: str) -> None:
        self.options = reading.choice
        self.readings = []
        self.notes.append(why)


Proposals = dict[str, Proposal]


def numbers_with_role(proposals: Mapping[str, Proposal], role: str | None) -> list[str]:
    return [name for name, proposal in proposals.items() if proposal.is_number and proposal.role == role]


def first_number(proposals: Mapping[str, Proposal], role: str) -> str | None:
    return next(iter(numbers_with_role(proposals, role)), None)


def as_field(options: Choice) -> Field:
    return Field.model_validate(options, context=FILLED)


def values_of(rows: pl.DataFrame, name: str, options: Choice) -> pl.Series:
    """Reads a field with these options. A value that would be refused is null."""
    values, _ = read_fields(rows, {name: as_field(options)})
    return values[name]
