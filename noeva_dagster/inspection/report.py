"""What `noeva inspect` prints: YAML to paste, with everything else as comments."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import polars as pl

from noeva_dagster.contracts.contract import apply_fields
from noeva_dagster.engine.reasons import RefusalCounter
from noeva_dagster.inspection.fields import Choice, Proposal, as_field
from noeva_dagster.inspection.findings import Findings
from noeva_dagster.inspection.formulas import Movement
from noeva_dagster.inspection.parsing import Parsing, pattern_of
from noeva_dagster.model.errors import counted, cut, printable
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import FILE, LINE, ORIGIN, ROW, fields_of
from noeva_dagster.model.yaml_file import flow
from noeva_dagster.rules.formulas import field_text


def as_steps(findings: Findings, shown: int) -> str:
    parse = ["action: parse"]
    if findings.members:
        parse.append(f"members: {flow(findings.members)}")
    parse += parse_options(findings.parsing)
    steps = ["- name: rows", *indented(parse)]
    if findings.fields:
        fields = field_lines(findings.fields, findings.open_fields)
        steps += ["- name: checked", *indented(["action: validate", "fields:", *indented(fields)])]
    if formulas := list(set_lines(findings.movement, {})):
        rule = ["- name: amounts", *indented(formulas)]
        steps += ["- name: computed", *indented(["action: rules", "rules:", *indented(rule)])]
    return "\n".join(map(printable, [*comments(findings, shown), *indented(steps)]))


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def comments(findings: Findings, shown: int) -> Iterator[str]:
    return (f"# {line}".rstrip() for line in _comment_lines(findings, shown))


def _comment_lines(findings: Findings, shown: int) -> Iterator[str]:
    found = findings.found
    yield f"{findings.name}: {counted(found.found - found.filtered, 'row')}"
    for line in findings.parsing.above[:8]:
        yield f"Above the table, line {line.number}: {cut(line.text, 100)}"
    if findings.parsing.above:
        yield "To take a field from such a line, see `preamble`."
    yield ""
    names = findings.parsing.options.get("columns", fields_of(findings.rows))
    yield from first_rows(findings.rows.head(shown), list(names))
    yield ""
    for warning in found.warnings:
        yield f"Note: {warning}"
    if found.problem:
        yield f"The file breaks at line {found.problem.line}: {found.problem}"
    for reason in RefusalCounter().add(_refused(findings)).commonest_reasons():
        yield f"This would refuse {reason.count:,}: {reason.cause} ({reason.examples[0]})"


def _refused(findings: Findings) -> list[pl.DataFrame]:
    """Returns the rows that the proposed steps would refuse, leaving aside the fields that are not settled."""
    place = {FILE: pl.lit(findings.name), ORIGIN: pl.lit("")}
    refused = [part.with_columns(**place) for part in findings.found.refused]
    settled = {name: as_field(proposal.options) for name, proposal in findings.fields.items() if not proposal.readings}
    if settled:
        rows = findings.rows.with_columns(**place)
        refused.append(apply_fields(rows, settled).refused(rows))
    return refused


def first_rows(rows: pl.DataFrame, names: list[str]) -> Iterator[str]:
    place = ROW if rows[LINE].has_nulls() else LINE
    columns = [_padded([place.lstrip("_"), *map(str, rows[place])])]
    for name in names:
        cells = [printable(cut(as_text(value), 32)) for value in rows[name].to_list()]
        columns.append(_padded([name, *cells]))
    return ("  ".join(row) for row in zip(*columns, strict=True))


def _padded(cells: list[str]) -> list[str]:
    width = max(map(len, cells))
    return [cell.ljust(width) for cell in cells]


def _noted(line: str, note: str | None) -> str:
    return f"{line}  # {note}" if note else line


def parse_options(parsing: Parsing) -> Iterator[str]:
    for option, value in parsing.options.items():
        note = parsing.notes.get(option)
        if option == "columns":
            yield _noted("columns:", note)
            for name, source in value.items():
                yield f"  {flow(name)}: {flow(source)}"
        elif option == "skip":
            yield _noted("skip:", note)
            for rule in value:
                yield _noted(f"  - {flow(rule)}", parsing.notes.get(pattern_of(rule)))
        else:
            yield _noted(f"{option}: {flow(value)}", note)


def field_lines(fields: Mapping[str, Proposal], open_fields: Collection[str]) -> Iterator[str]:
    for name, proposal in fields.items():
        if proposal.readings:
            yield f"# {name} is not settled, and is refused until you put the right line in place of the last:"
        for choice, meaning in proposal.readings:
            yield _noted(f"# {flow(name)}: {_field(choice)}", meaning)
        if name in open_fields and not proposal.readings:
            yield f"# {name} is refused until you choose its formula under `set`, and put this in place of the last:"
            yield f"# {flow(name)}: {_field(proposal.options)}"
        options = _refusing(proposal.options) if name in open_fields else proposal.options
        yield _noted(f"{flow(name)}: {_field(options)}", "; ".join(proposal.notes))


def _refusing(options: Choice) -> Choice:
    """Adds a limit that no value keeps, so that nothing is delivered while a question is open."""
    if "debit" in options:  # which takes no `pattern`
        return options | {"one_of": []}
    return options | {"pattern": "not settled; choose its reading"}


def set_lines(movement: Movement | None, names: Mapping[str, str]) -> Iterator[str]:
    """Yields the option `set`, if the amount or the balance must be worked out. `names` has new names of fields."""
    if movement is None:
        return
    if not movement.is_open:
        if formulas := movement.calculations[0].formulas(movement.amount, names):
            yield _noted(f"set: {flow(formulas)}", "; ".join(movement.notes))
        return
    amount = names.get(movement.amount, movement.amount)
    unchanged = {amount: field_text(amount)}
    yield f"# {amount} is not settled. Put the right line in place of the last:"
    for calculation in movement.calculations:
        formulas = unchanged | calculation.formulas(movement.amount, names)
        yield _noted(f"# set: {flow(formulas)}", movement.meaning(calculation))
    yield f"set: {flow(unchanged)}"


def _field(options: Choice) -> str:
    """Writes a field in its shortest form: without the default scale, and as its type alone if that is all."""
    written = dict(options)
    if written.get("scale") == 2:
        del written["scale"]
    return flow(written if len(written) > 1 else written["type"])
