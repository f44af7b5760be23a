"""The ways in which a sample's columns could be read, such as day first or month first, as questions to the visitor."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from noeva_dagster.console.mapping.layout_form import sources_of
from noeva_dagster.console.mapping.mapped_field import MappedField
from noeva_dagster.console.mapping.proposing import NUMBER_MARKS
from noeva_dagster.console.mapping.samples import Sample
from noeva_dagster.formats.lines import plain_name
from noeva_dagster.inspection.layout_file import proposed_layout
from noeva_dagster.model.errors import OptionError, UnreadableFile

_READING_OPTIONS = ("format", "locale", "timezone", "debit_signed", *NUMBER_MARKS)
_SIGN_CONTROLS = {"origin", "debit", "credit", "sign", "out_marks", "in_marks"}


@dataclass(frozen=True)
class _PossibleReading:
    field: MappedField
    meaning: str


@dataclass(frozen=True)
class _ProposedColumn:
    field: MappedField
    open_readings: list[_PossibleReading]  # empty if the sample leaves no doubt


@dataclass(frozen=True)
class AnswerButton:
    meaning: str
    controls: dict[str, Any]  # what it sets in the field's form


@dataclass(frozen=True)
class ColumnReadings:
    columns: Sequence[_ProposedColumn] = ()

    @classmethod
    def of(cls, sample: Sample, options: Mapping[str, str]) -> "ColumnReadings":
        columns = []
        with suppress(UnreadableFile, OptionError):  # the preview says why
            layout = proposed_layout(sample.findings(options), [])
            sources = sources_of({"parse": layout.parse})
            for name, proposal in layout.fields.items():
                readings = [
                    _PossibleReading(MappedField.of(name, entry, layout.parse, sources), meaning)
                    for entry, meaning in proposal.readings
                ]
                columns.append(_ProposedColumn(MappedField.of(name, proposal.options, layout.parse, sources), readings))
        return cls(columns)

    def unused(self, fields: Sequence[MappedField], with_types: bool) -> list[MappedField]:
        """Returns a new field for each column that none of `fields` is read from."""
        used = set()
        for field in fields:
            used |= {*_source_names(field), plain_name(field.sign)}
        as_new = {"was": ""} if with_types else {"was": "", "type": ""}
        proposed = [column.field for column in self.columns if column.field.column]
        return [field.model_copy(update=as_new) for field in proposed if plain_name(field.column) not in used]

    def answers(self, field: MappedField, is_failing: bool) -> list[AnswerButton]:
        """Returns the readings to choose from, if the field's own is still open or refuses rows."""
        column = next((column for column in self.columns if _is_read_alike(column.field, field)), None)
        if column is None:
            return []
        if column.open_readings and _has_same_reading(field, column.field):
            return [_button(field, reading) for reading in column.open_readings]
        if not is_failing:
            return []
        as_proposed = _PossibleReading(column.field, f"as this file seems to have it: {column.field.type_in_words}")
        readings = column.open_readings or [as_proposed]
        return [_button(field, reading) for reading in readings if not _has_same_reading(field, reading.field)]


def _is_read_alike(proposed: MappedField, field: MappedField) -> bool:
    """Says whether both read the same columns as the same kind of value."""
    if not field.origin_text or "text" in (proposed.type, field.type):
        return False
    return proposed.is_number == field.is_number and _source_names(proposed) == _source_names(field)


def _source_names(field: MappedField) -> list[str]:
    if field.origin == "columns":
        return [plain_name(field.column)]
    if field.origin == "debit":
        return [plain_name(field.debit), plain_name(field.credit)]
    return [plain_name(field.name), "", ""]  # the padding keeps it from being equal to any columns


def _has_same_reading(one: MappedField, other: MappedField) -> bool:
    has_same_signs = one.model_dump(include=_SIGN_CONTROLS) == other.model_dump(include=_SIGN_CONTROLS)
    return has_same_signs and _reading_options(one) == _reading_options(other)


def _reading_options(field: MappedField) -> dict[str, str]:
    return {name: field.options[name] for name in _READING_OPTIONS if field.options.get(name)}


def _button(field: MappedField, reading: _PossibleReading) -> AnswerButton:
    other_options = {name: text for name, text in field.options.items() if name not in _READING_OPTIONS}
    controls = reading.field.model_dump(include=_SIGN_CONTROLS)
    controls["options"] = other_options | _reading_options(reading.field)
    return AnswerButton(reading.meaning, controls)
