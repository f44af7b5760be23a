"""The layout that the mapping page proposes for a sample."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

import polars as pl

from noeva_dagster.console.mapping.fact_lines import FactLine
from noeva_dagster.console.mapping.layout_form import FormulaForm, LayoutForm
from noeva_dagster.console.mapping.mapped_field import MappedField
from noeva_dagster.console.mapping.samples import Sample
from noeva_dagster.formats.lines import plain_name
from noeva_dagster.inspection.fields import values_of
from noeva_dagster.inspection.findings import Findings
from noeva_dagster.inspection.formulas import Movement
from noeva_dagster.inspection.layout_file import proposed_layout
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.state.dead_letters import field_for

_ACCOUNT = re.compile(r"(?i)iban|account|konto|conto|compte|cuenta|conta|rekening")
NUMBER_MARKS = ("decimal_mark", "thousands_mark", "currency")
_DEFAULT_SCALE = 2


@dataclass(frozen=True)
class KnownFields:
    """Describes the fields that the step's other files give."""

    types: Mapping[str, pl.DataType]
    common: Collection[str]  # those that all of them give
    of_proof: Mapping[str, str]  # those that a later `reconcile` reads, by what they hold


def proposed_form(sample: Sample, known: KnownFields) -> LayoutForm:
    """Proposes a layout with the fields that the pipeline knows. The visitor fills in those that the sample lacks."""
    findings = sample.findings({})
    layout = proposed_layout(findings, list(known.types))
    contract = {name: proposal.options for name, proposal in layout.fields.items()}
    form = LayoutForm.of({"parse": layout.parse, "fields": contract, "match": layout.match or ""})
    if findings.parsing.is_typed:
        return form

    needed = _needed_by_formulas(findings.movement, form.fields, layout.names)
    fields = _with_known_names(form.fields, known.types, list(needed.values()))
    if findings.movement and needed:
        form.formulas = _formulas(findings.movement, needed)
    table = sample.table(form.options)
    fields += [*_account_fields(fields, table.facts, known), *_balance_fields(fields, findings, table.facts, known)]
    found = {field.name for field in fields}
    fields += [MappedField(name=name, required=True) for name in known.common if name not in found]
    for field in fields:
        field.was = ""
        _settle_type(field, known.types.get(field.name))
    form.fields = fields
    continued = form.options.get("continued", "").split(", ")
    form.options["continued"] = ", ".join(name for name in continued if name in found)
    return form


def _needed_by_formulas(
    movement: Movement | None, fields: Sequence[MappedField], names: Mapping[str, str]
) -> dict[str, MappedField]:
    """Returns the fields that formulas read or set, by their names in the findings."""
    if movement is None:
        return {}
    by_name = {field.name: field for field in fields}
    return {name: by_name[names.get(name, name)] for name in movement.fields}


def _formulas(movement: Movement, fields: Mapping[str, MappedField]) -> list[FormulaForm]:
    """An amount that the sample leaves open gets an empty formula, which the visitor must fill in or remove."""
    names = {name: field.name for name, field in fields.items()}
    if movement.is_open:
        return [FormulaForm(field=names[movement.amount])]
    formulas = movement.calculations[0].formulas(movement.amount, names)
    return [FormulaForm(field=field, text=text) for field, text in formulas.items()]


def _with_known_names(
    fields: list[MappedField], known: Collection[str], needed: list[MappedField]
) -> list[MappedField]:
    """Gives each field the known name that its heading stands for, and leaves out the columns that have none."""
    if not known:
        return list(fields)
    for field in fields:
        if field.name not in known:
            taken = {other.name for other in fields}
            heading = field.column or field.name
            field.name = next((name for name in known if name not in taken and _means(heading, name)), field.name)
    return [field for field in fields if _is_kept(field, known, needed)]


def _is_kept(field: MappedField, known: Collection[str], needed: list[MappedField]) -> bool:
    return field.name in known or field.origin == "preamble" or field in needed


def _means(heading: str, name: str) -> bool:
    are_both_accounts = bool(_ACCOUNT.search(name) and _ACCOUNT.search(heading))
    return are_both_accounts or plain_name(name) == plain_name(heading)


def _settle_type(field: MappedField, known_type: pl.DataType | None) -> None:
    """Gives the field the type that it has in the other layouts, since it must have one type in all."""
    if known_type is not None:
        options = field_for(known_type) or {"type": "list" if known_type == pl.List else "text"}
        field.type = str(options.pop("type"))
        field.options.pop("scale", None)
        field.options |= {name: as_text(value) for name, value in options.items()}
    if field.options.get("scale") == str(_DEFAULT_SCALE):
        del field.options["scale"]


def _account_fields(fields: Sequence[MappedField], facts: Sequence[FactLine], known: KnownFields) -> list[MappedField]:
    """Reads the account from a line of its own, if the other files have one and no column gives it."""
    line = next((fact for fact in facts if _ACCOUNT.search(fact.label)), None)
    if line is None:
        return []
    found = {field.name for field in fields}
    names = [name for name in known.types if _ACCOUNT.search(name) and name in known.common and name not in found]
    return [MappedField(name=name, origin="facts", line=line.pattern, type="text", required=True) for name in names]


def _balance_fields(
    fields: Sequence[MappedField], findings: Findings, facts: Sequence[FactLine], known: KnownFields
) -> list[MappedField]:
    """Reads the opening and closing balances from lines of their own, if a proof follows and no column has them."""
    by_name = {field.name: field for field in fields}
    amount = by_name.get(known.of_proof.get("amount", ""))
    if amount is None or not amount.is_number:
        return []
    names = [known.of_proof["opening"], known.of_proof["closing"]]
    if any(name in by_name for name in names):
        return []
    marks = {option: amount.options[option] for option in NUMBER_MARKS if option in amount.options}
    lines = _balance_lines(findings, facts, marks)
    return [
        MappedField(name=name, origin="facts", line=line.pattern, type="decimal", required=True, options=marks)
        for name, line in zip(names, lines, strict=False)
    ]


def _balance_lines(findings: Findings, facts: Sequence[FactLine], marks: Mapping[str, str]) -> list[FactLine]:
    """Returns two amounts that the movements lead from and to, or else the two that are called balances, or none."""
    texts = pl.DataFrame({"value": [fact.value for fact in facts]}, {"value": pl.String})
    values = values_of(texts, "value", {"type": "decimal", **marks})
    amounts = {fact: value for fact, value in zip(facts, values, strict=True) if value is not None}
    totals = []
    for name, proposal in findings.fields.items():
        if proposal.role == "amount" and proposal.is_number:
            totals.append(values_of(findings.rows, name, proposal.options).sum())
    for opening, closing in permutations(amounts, 2):
        if amounts[closing] - amounts[opening] in totals:
            return [opening, closing]
    called_balances = [fact for fact in amounts if fact.is_balance]
    return called_balances if len(called_balances) == 2 else []
