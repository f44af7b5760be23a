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
from noeva_dagster.inspection.amounts import follow_settled_marks, settle_amounts
from noeva_dagster.inspection.column_types import propose_fields
from noeva_dagster.inspection.dates import follow_settled_dates, main_date, settle_dates
from noeva_dagster.inspection.fields import Proposal, as_field, values_of
from noeva_dagster.inspection.other_lines import OtherLines
from noeva_dagster.inspection.parsing import Parsing, propose_parsing
from noeva_dagster.inspection.table_rows import table_rows
from noeva_dagster.inspection.words import language_of, role_of
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.records import FAULT, IDENTITY, ROW, TEXT, alike, fields_of

_EVIDENCE = 5_000  # rows


@dataclass
class Findings:
    name: str  # of the file, or of the archive's member
    parsing: Parsing
    fields: dict[str, Proposal]
    found: Rows
    rows: pl.DataFrame
    members: str | None = None  # which of an archive's files are like this one, if some are not

    def settle(self, ask: Callable[[str, list[str]], int | None]) -> None:
        """`ask` gets a field and what each reading would mean, and gives the position of the right one."""
        for name, proposal in self.fields.items():
            if proposal.readings and (chosen := ask(name, [meaning for _, meaning in proposal.readings])) is not None:
                proposal.options, proposal.readings = proposal.readings[chosen][0], []
                proposal.notes.append("your answer")
                follow_settled_dates(self.fields)
                follow_settled_marks(self.fields)


def inspect_file(path: Path, encoding: str | None = None, sheet: str | None = None) -> Findings:
    """Of an archive, its largest file that holds records."""
    found: list[Findings] = []
    problems, names = list[UnreadableFile](), list[str]()
    with path.open("rb") as stream:
        for member, inner in Unpacking("2GB", None, Path(tempfile.gettempdir())).members(stream, path.name):
            names.append(member)
            try:
                found = [max([*found, inspect_stream(path.name + member, inner, encoding, sheet)], key=_fullness)]
            except UnreadableFile as problem:
                problems.append(problem)
    if not found:
        raise problems[0]
    suffix = PurePosixPath(found[0].name).suffix
    if len(names) > 1 and not all(name.lower().endswith(suffix.lower()) for name in names):
        found[0].members = f"(?i){re.escape(suffix)}$"
    return found[0]


def _fullness(findings: Findings) -> int:
    return findings.rows.height * (len(fields_of(findings.rows)) - 1)


def inspect_stream(name: str, stream: BinaryIO, encoding: str | None, sheet: str | None) -> Findings:
    parsing = propose_parsing(stream, encoding, sheet)
    found, rows = _read(parsing, stream)
    if parsing.is_typed:
        return Findings(name, parsing, {}, found, rows)
    columns, fields = _propose(rows, parsing)
    around, records = [line.text for line in parsing.above], rows
    if parsing.table:
        ragged = (part.filter(pl.col(FAULT).struct.field("code") == "ragged_row").drop(FAULT) for part in found.refused)
        every = list(table_rows(pl.concat([rows, *ragged], how="diagonal").sort(ROW), columns, fields))
        if odd := OtherLines(every, columns, parsing).odd:
            around += [" ".join(row.cells.values()) for row in every if row.number in odd][:100]
            found, rows = _read(parsing, stream)
            _, fields = _propose(records := rows.filter(~pl.col(ROW).is_in(odd)), parsing)
    fields |= {field: Proposal({"type": "text"}, role="id") for field in parsing.options.get("preamble", ())}
    settle_dates(records.head(_EVIDENCE), fields, around, language_of(parsing.headings.values()))
    _mark_optional(records, fields)
    return Findings(name, parsing, fields, found, rows)


def _propose(rows: pl.DataFrame, parsing: Parsing) -> tuple[dict[str, Proposal], dict[str, Proposal]]:
    """Each column by itself, and the fields that they give together."""
    roles = {field: role_of(heading) for field, heading in parsing.headings.items()}
    columns = propose_fields(rows, roles, language_of(parsing.headings.values()))
    first, *others = columns
    is_key = roles[first] is None and not main_date(columns) and any(columns[each].is_number for each in others)
    if is_key and columns[first].is_number and rows[first].dtype == pl.String and not rows[first].is_duplicated().any():
        columns[first] = Proposal({"type": "text"}, notes=["the first column, different in each row: an identifier"])
    fields = deepcopy(columns)
    settle_amounts(rows.head(_EVIDENCE), fields, has_date=main_date(fields) is not None)
    return columns, fields


def _read(parsing: Parsing, stream: BinaryIO) -> tuple[Rows, pl.DataFrame]:
    found = parsing.read(stream)
    if found.problem and not found.found:
        raise found.problem
    names = [*parsing.options.get("columns", ("account", "date", "amount")), *parsing.options.get("preamble", ())]
    empty = pl.DataFrame(schema={**dict.fromkeys(names, pl.String), **IDENTITY})
    return found, pl.concat(alike([empty, *found.passed]), how="diagonal").drop(TEXT, strict=False)


def _mark_optional(records: pl.DataFrame, fields: dict[str, Proposal]) -> None:
    """A movement needs its date and its amount: a row that lacks one is more likely something else."""
    date = main_date(fields)
    amount = next((name for name, each in fields.items() if each.role == "amount" and each.is_number), None)
    is_statement = date is not None and (amount is not None or date == next(iter(fields)))
    for name, proposal in fields.items():
        if (is_statement and name in (date, amount)) or name not in as_field(proposal.choices[0]).sources(name):
            continue
        as_text = {"type": "list" if records[name].dtype == pl.List else "text"}
        may_be_empty = is_statement and proposal.options["type"] == "text"  # if not here, then in the next file
        if may_be_empty or records.is_empty() or values_of(records, name, as_text).has_nulls():
            for options in (proposal.options, *proposal.choices):
                options["required"] = False
