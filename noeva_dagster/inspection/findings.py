"""All that `noeva inspect` finds in one file: how to parse it, its fields, and the rows that this gives."""

import re
import tempfile
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import polars as pl

from noeva_dagster.formats.archives import Unpacking
from noeva_dagster.formats.rows import Rows
from noeva_dagster.inspection.accounts import settle_account
from noeva_dagster.inspection.amounts import settle_amounts
from noeva_dagster.inspection.column_types import propose_fields
from noeva_dagster.inspection.dates import follow_settled_dates, main_date, settle_dates
from noeva_dagster.inspection.descriptions import settle_description
from noeva_dagster.inspection.fields import Proposal, Proposals, as_field, first_number, values_of
from noeva_dagster.inspection.formulas import Movement
from noeva_dagster.inspection.holds import find_states, refuse_unknown_states, skip_unbooked
from noeva_dagster.inspection.number_marks import follow_settled_marks
from noeva_dagster.inspection.other_lines import find_other_lines
from noeva_dagster.inspection.parsing import Parsing, propose_parsing
from noeva_dagster.inspection.stated_balances import find_stated_balances, prove_by_stated_balances
from noeva_dagster.inspection.table_kind import TableKind, kind_of
from noeva_dagster.inspection.table_rows import TableRow, table_rows
from noeva_dagster.inspection.unknown_language import ask_if_language_is_unknown
from noeva_dagster.inspection.unseen_fees import refuse_unseen_fees
from noeva_dagster.inspection.unseen_totals import guard_against_totals
from noeva_dagster.inspection.words import languages_of
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.records import FAULT, IDENTITY, ROW, TEXT, alike, fields_of

_EVIDENCE = 5_000  # rows


@dataclass
class Findings:
    name: str  # of the file, or of the archive's member
    parsing: Parsing
    fields: dict[str, Proposal]
    found: Rows  # all that `parse` would give
    rows: pl.DataFrame  # those that it would pass
    members: str | None = None  # which of an archive's files are like this one, if some are not
    movement: Movement | None = None  # how the amount is worked out, if the table has one

    @property
    def open_fields(self) -> list[str]:
        """Lists the fields about which there is a question."""
        names = [name for name, proposal in self.fields.items() if proposal.readings]
        if self.movement and self.movement.is_open and self.movement.amount not in names:
            names.append(self.movement.amount)
        return names

    def settle(self, ask: Callable[[str, list[str]], int | None]) -> None:
        """`ask` gets a field and what each reading would mean, and gives the position of the right one."""
        for name, proposal in self.fields.items():
            if not proposal.readings:
                continue
            chosen = ask(name, [reading.meaning for reading in proposal.readings])
            if chosen is not None:
                proposal.settle_on(proposal.readings[chosen], "your answer")
                follow_settled_dates(self.fields)
                follow_settled_marks(self.fields)
        movement = self.movement
        if movement and movement.is_open:
            chosen = ask(movement.amount, list(map(movement.meaning, movement.calculations)))
            if chosen is not None:
                movement.calculations = [movement.calculations[chosen]]
                movement.notes.append("your answer")


def inspect_file(path: Path, encoding: str | None = None, sheet: str | None = None) -> Findings:
    """Inspects a file or, of an archive, the largest member that holds records."""
    best: Findings | None = None
    problems = []
    names = []
    with path.open("rb") as stream:
        for member, inner in Unpacking("2GB", None, Path(tempfile.gettempdir())).members(stream, path.name):
            names.append(member)
            try:
                findings = inspect_stream(path.name + member, inner, encoding, sheet)
            except UnreadableFile as problem:
                problems.append(problem)
                continue
            if best is None or _fullness(findings) > _fullness(best):
                best = findings
    if best is None:
        raise problems[0]
    suffix = PurePosixPath(best.name).suffix
    if len(names) > 1 and not all(name.lower().endswith(suffix.lower()) for name in names):
        best.members = f"(?i){re.escape(suffix)}$"
    return best


def _fullness(findings: Findings) -> int:
    return findings.rows.height * (len(fields_of(findings.rows)) - 1)


def inspect_stream(name: str, stream: BinaryIO, encoding: str | None, sheet: str | None) -> Findings:
    parsing = propose_parsing(stream, encoding, sheet)
    found, rows = _read(parsing, stream)
    if parsing.is_typed:
        return Findings(name, parsing, {}, found, rows)
    columns = _propose_columns(rows, parsing)
    other_texts = [line.text for line in parsing.above]
    kind = kind_of(columns, other_texts)
    states = list(find_states(rows, columns)) if kind.is_statement else []
    stated_balances = find_stated_balances(rows, columns, parsing)
    skip_unbooked(states, parsing)
    if "skip" in parsing.options:
        found, rows = _read(parsing, stream)
        columns = _propose_columns(rows, parsing)

    fields, movement = _propose_fields(rows, columns, kind)
    records = rows
    if parsing.table:
        every_row = list(table_rows(_with_ragged(rows, found), columns, fields))
        if no_records := find_other_lines(every_row, columns, parsing):
            # Such rows mislead, so the file is read again with the new options, and the fields are proposed anew.
            other_texts += _texts_of(every_row, no_records)
            found, rows = _read(parsing, stream)
            records = rows.filter(~pl.col(ROW).is_in(no_records))
            fields, movement = _propose_fields(records, _propose_columns(records, parsing), kind)
    for preamble_field in parsing.options.get("preamble", ()):
        fields[preamble_field] = Proposal({"type": "text"}, role="id")
    refuse_unknown_states(states, fields)
    settle_dates(records.head(_EVIDENCE), fields, other_texts, languages_of(parsing.headings.values()))
    settle_description(records.head(_EVIDENCE), fields)
    if movement and stated_balances:
        prove_by_stated_balances(stated_balances, records, fields, movement, parsing)
        found, rows = _read(parsing, stream)
        records = rows.filter(pl.col(ROW).is_in(records[ROW].implode()))
    if movement and kind.is_statement:
        settle_account(records.head(_EVIDENCE), fields, movement)
        refuse_unseen_fees(records.head(_EVIDENCE), fields, movement)
        ask_if_language_is_unknown(records.head(_EVIDENCE), fields, movement, parsing)
        guard_against_totals(records, fields, parsing)
    _mark_optional(records, fields)
    return Findings(name, parsing, fields, found, rows, movement=movement)


def _texts_of(rows: list[TableRow], numbers: set[int]) -> list[str]:
    return [" ".join(row.cells.values()) for row in rows if row.number in numbers][:100]


def _with_ragged(rows: pl.DataFrame, found: Rows) -> pl.DataFrame:
    """Puts back, in their places, the rows that were refused for their number of cells."""
    is_ragged = pl.col(FAULT).struct.field("code") == "ragged_row"
    ragged = [part.filter(is_ragged).drop(FAULT) for part in found.refused]
    return pl.concat([rows, *ragged], how="diagonal").sort(ROW)


def _propose_columns(rows: pl.DataFrame, parsing: Parsing) -> dict[str, Proposal]:
    """Proposes a type for each column by itself."""
    columns = propose_fields(rows, parsing.headings)
    first = next(iter(columns))
    if _starts_with_a_key(rows, columns):
        columns[first] = Proposal({"type": "text"}, notes=["the first column, different in each row: an identifier"])
    return columns


def _starts_with_a_key(rows: pl.DataFrame, columns: dict[str, Proposal]) -> bool:
    """In a table with no dates and other numbers, a first column of unique numbers is rather their identifier."""
    first, *others = columns
    if columns[first].role is not None or not columns[first].is_number or main_date(columns):
        return False
    has_other_numbers = any(columns[name].is_number for name in others)
    return has_other_numbers and rows[first].dtype == pl.String and not rows[first].is_duplicated().any()


def _propose_fields(rows: pl.DataFrame, columns: Proposals, kind: TableKind) -> tuple[Proposals, Movement | None]:
    """Proposes the fields that the columns give together, and how the amount is worked out from them."""
    fields = deepcopy(columns)
    movement = settle_amounts(rows.head(_EVIDENCE), fields, kind)
    return fields, movement


def _read(parsing: Parsing, stream: BinaryIO) -> tuple[Rows, pl.DataFrame]:
    """Returns all that `parse` would give, and the rows that pass as one frame."""
    found = parsing.read(stream)
    if found.problem and not found.found:
        raise found.problem
    names = [*parsing.options.get("columns", ("account", "date", "amount")), *parsing.options.get("preamble", ())]
    empty = pl.DataFrame(schema={**dict.fromkeys(names, pl.String), **IDENTITY})
    return found, pl.concat(alike([empty, *found.passed]), how="diagonal").drop(TEXT, strict=False)


def _mark_optional(records: pl.DataFrame, fields: dict[str, Proposal]) -> None:
    """A movement needs its date and its amount: a row that lacks one is more likely something else."""
    date = main_date(fields)
    amount = first_number(fields, "amount")
    is_statement = date is not None and (amount is not None or date == next(iter(fields)))
    for name, proposal in fields.items():
        is_needed = is_statement and name in (date, amount)
        has_own_column = name in as_field(proposal.choices[0]).sources(name)
        if is_needed or not has_own_column:
            continue
        may_be_empty = is_statement and proposal.options["type"] == "text"  # if not here, then in the next file
        if may_be_empty or _lacks_values(records, name):
            for options in (proposal.options, *proposal.choices):
                options["required"] = False


def _lacks_values(records: pl.DataFrame, name: str) -> bool:
    as_text = {"type": "list" if records[name].dtype == pl.List else "text"}
    return records.is_empty() or values_of(records, name, as_text).has_nulls()
