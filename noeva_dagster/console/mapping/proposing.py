"""What the mapping page proposes for a sample: a whole layout, and the readings that a field may have."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import permutations
from typing import Any, NamedTuple

import polars as pl

from noeva_dagster.console.mapping.layout_form import LayoutForm, sources_of
from noeva_dagster.console.mapping.mapped_field import MappedField
from noeva_dagster.console.mapping.samples import Sample, SampleTable
from noeva_dagster.formats.lines import plain_name
from noeva_dagster.inspection.fields import values_of
from noeva_dagster.inspection.findings import Findings
from noeva_dagster.inspection.layout_file import proposed_layout
from noeva_dagster.model.errors import OptionError, UnreadableFile
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.state.dead_letters import field_for

_ACCOUNT = re.compile(r"(?i)iban|account|konto|conto|compte|cuenta|conta|rekening")
_MARKS = ("decimal_mark", "thousands_mark", "currency")
_READING = ("format", "locale", "timezone", "debit_signed", *_MARKS)
_SIGNS = {"origin", "debit", "credit", "sign", "out_marks", "in_marks"}


class Neighbours(NamedTuple):
    """What the pipeline's other files give."""

    types: Mapping[str, pl.DataType]
    usual: Collection[str]  # the fields that all of them give
    proof: Mapping[str, str]  # the fields of a proof that follows, by what they hold


def proposed_form(sample: Sample, neighbours: Neighbours) -> LayoutForm:
    """With the fields that the pipeline knows. Those that the sample does not show are left for the visitor."""
    findings = sample.findings({})
    layout, known = proposed_layout(findings, list(neighbours.types)), neighbours.types
    fields = {name: each.options for name, each in layout.fields.items()}
    form = LayoutForm.of({"parse": layout.parse, "fields": fields, "match": layout.match or ""})
    if findings.parsing.is_typed:
        return form
    for field in form.fields:
        taken = {each.name for each in form.fields}
        twins = (name for name in known if name not in taken and _is_same(name, field.column or field.name))
        field.name = field.name if field.name in known else next(twins, field.name)
    form.fields = [each for each in form.fields if each.name in known or not known or each.origin == "preamble"]
    form.fields += _from_lines(form, findings, sample.table(form.options), neighbours)
    given = {each.name for each in form.fields}
    form.fields += [MappedField(name=name, required=True) for name in neighbours.usual if name not in given]
    for field in form.fields:
        field.was = ""
        if field.options.get("scale") == "2":
            del field.options["scale"]
        _give_type(field, known.get(field.name))
    continued = (name for name in form.options.get("continued", "").split(", ") if name in given)
    form.options["continued"] = ", ".join(continued)
    return form


def _is_same(name: str, heading: str) -> bool:
    return plain_name(name) == plain_name(heading) or bool(_ACCOUNT.search(name) and _ACCOUNT.search(heading))


def _give_type(field: MappedField, dtype: pl.DataType | None) -> None:
    """A field has one type in all layouts."""
    if dtype is not None:
        options = field_for(dtype) or {"type": "list" if dtype == pl.List else "text"}
        field.type = str(options.pop("type"))
        field.options.pop("scale", None)
        field.options |= {key: as_text(value) for key, value in options.items() if (key, value) != ("scale", 2)}


def _from_lines(
    form: LayoutForm, findings: Findings, table: SampleTable, neighbours: Neighbours
) -> Iterator[MappedField]:
    given, proof = {field.name: field for field in form.fields}, neighbours.proof
    for name in (name for name in neighbours.types if _ACCOUNT.search(name) and name not in given):
        if name in neighbours.usual and (
            line := next((each for each in table.facts if _ACCOUNT.search(each.label)), None)
        ):
            yield MappedField(name=name, origin="facts", line=line.pattern, type="text", required=True)
    amount = given.get(proof.get("amount", ""))
    if amount and amount.is_number and given.keys().isdisjoint((proof["opening"], proof["closing"])):
        marks = {key: amount.options[key] for key in _MARKS if key in amount.options}
        for end, pattern in zip(("opening", "closing"), _balances(findings, table, marks), strict=False):
            yield MappedField(
                name=proof[end], origin="facts", line=pattern, type="decimal", required=True, options=marks
            )


def _balances(findings: Findings, table: SampleTable, marks: dict[str, Any]) -> list[str]:
    """The patterns of two amounts that the movements lead from and to, or else of the two that are called balances."""
    texts = pl.DataFrame({"value": [line.value for line in table.facts]}, {"value": pl.String})
    values = zip(table.facts, values_of(texts, "value", {"type": "decimal", **marks}), strict=True)
    amounts = {line: value for line, value in values if value is not None}
    movements = ((name, each) for name, each in findings.fields.items() if each.role == "amount" and each.is_number)
    totals = [values_of(findings.rows, name, each.options).sum() for name, each in movements]
    fitting = (pair for pair in permutations(amounts, 2) if amounts[pair[1]] - amounts[pair[0]] in totals)
    named = [line for line in amounts if line.is_balance]
    return [line.pattern for line in next(fitting, named if len(named) == 2 else ())]


class Readings:
    """Of each column of a sample."""

    def __init__(self, sample: Sample | None, options: Mapping[str, str]) -> None:
        self.fields: list[MappedField] = []  # as they would be proposed
        self._choices: list[list[tuple[MappedField, str]]] = []
        if sample is None:
            return
        with suppress(UnreadableFile, OptionError):
            layout = proposed_layout(sample.findings(options), [])
            for name, each in layout.fields.items():
                sources = sources_of({"parse": layout.parse})
                ways = [(MappedField.of(name, way, layout.parse, sources), words) for way, words in each.readings]
                self.fields.append(MappedField.of(name, each.options, layout.parse, sources))
                self._choices.append(ways)

    def unused(self, fields: Sequence[MappedField], with_types: bool) -> list[MappedField]:
        """The columns that none of these is read from, each as a new field."""
        used = {plain_name(column) for each in fields for column in (*_columns(each), each.sign)}
        new = {"was": ""} | ({} if with_types else {"type": ""})
        return [
            each.model_copy(update=new) for each in self.fields if each.column and plain_name(each.column) not in used
        ]

    def answers(self, field: MappedField, is_failing: bool) -> list[tuple[str, dict[str, Any]]]:
        """Where its reading is open, or refuses rows: what each other one would mean, and what it would set."""
        for proposed, choices in zip(self.fields, self._choices, strict=True):
            is_same_kind = proposed.is_number == field.is_number and proposed.type != "text" != field.type
            if is_same_kind and _columns(proposed) == _columns(field) and field.given:
                is_open = choices and _reading(field) == _reading(proposed)
                ways = choices or [(proposed, f"as this file seems to have it: {proposed.type_in_words}")]
                others = {key: text for key, text in field.options.items() if key not in _READING}
                return [
                    (meaning, _reading(way) | {"options": others | _reading(way)["options"]})
                    for way, meaning in ways
                    if is_open or (is_failing and _reading(way) != _reading(field))
                ]
        return []


def _columns(field: MappedField) -> list[str]:
    sources = {"columns": [field.column], "debit": [field.debit, field.credit]}.get(field.origin, [field.name, "", ""])
    return list(map(plain_name, sources))


def _reading(field: MappedField) -> dict[str, Any]:
    options = {key: text for key in _READING if (text := field.options.get(key))}
    return field.model_dump(include=_SIGNS) | {"options": options}
