"""What `noeva inspect --layout` writes: the findings as a layout, under the names that its neighbours use."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from noeva_dagster.formats.archives import Unpacking
from noeva_dagster.formats.banks.statements import is_pending
from noeva_dagster.inspection.dates import main_date
from noeva_dagster.inspection.fields import Alternative, Choice, Proposal, first_number
from noeva_dagster.inspection.findings import Findings
from noeva_dagster.inspection.patterns import escaped, generalised
from noeva_dagster.inspection.report import field_lines, indented, parse_options, set_lines
from noeva_dagster.inspection.table import field_names
from noeva_dagster.inspection.words import role_of
from noeva_dagster.model.errors import NoevaError, OptionError, UnreadableFile, printable
from noeva_dagster.model.yaml_file import flow
from noeva_dagster.steps.parse.fitting import fitting
from noeva_dagster.steps.parse.layouts import Layouts, load_layouts, schema_of

_COMMON = ("date", "description", "amount", "balance", "price", "quantity")
_OF_THE_PROOF = ("opening", "closing", "account", "currency")  # `reconcile` knows these by their names alone


def write_copy(text: str, target: Path) -> None:
    """Writes a built-in layout as the user's own."""
    _make_room(target)
    target.write_text(text, encoding="utf-8")


def _make_room(target: Path) -> None:
    if target.suffix.lower() not in (".yaml", ".yml"):
        raise NoevaError(f"{target}: a layout's name ends in .yaml")
    if target.exists():
        raise NoevaError(f"{target} exists; remove it, or give another name")
    target.parent.mkdir(parents=True, exist_ok=True)


def write_layout(findings: Findings, target: Path) -> None:
    _make_room(target)
    try:
        neighbours = _layouts_beside(target)
    except OptionError:
        neighbours = {}  # `remarks` says what is wrong with them
    target.write_text("".join(f"{printable(line)}\n" for line in _lines(findings, neighbours)), encoding="utf-8")


def remarks(findings: Findings, source: Path, target: Path) -> Iterator[str]:
    """Yields what still stands between this layout and the file's rows."""
    if findings.open_fields:
        yield f"Choose the reading of {', '.join(findings.open_fields)} in it. Until then it delivers nothing."
    if main_date(findings.fields) and findings.movement is None:
        yield "No column was taken for an amount of money."
    if findings.members:
        yield f"For this archive, give the `parse` step `members: {flow(findings.members)}`."
    yield from conflicts(source, target, findings.members)


def conflicts(source: Path, target: Path, members: str | None = None) -> Iterator[str]:
    """Yields why the folder of layouts, with the new one in it, would not read the file."""
    try:
        with source.open("rb") as stream:
            for member, inner in Unpacking("2GB", members, target.parent).members(stream, source.name):
                fitting(_layouts_beside(target).values(), inner, source.name + member)
    except (OptionError, UnreadableFile) as problem:
        yield f"With the other files in its folder: {problem}"


def _layouts_beside(target: Path) -> Layouts:
    return load_layouts(str(target.parent), Path.cwd())


class ProposedLayout(NamedTuple):
    parse: dict[str, Any]
    fields: dict[str, Proposal]
    match: str | None
    names: dict[str, str]  # the new name of each field that has one


def proposed_layout(findings: Findings, in_use: Sequence[str]) -> ProposedLayout:
    """`in_use` has the fields of the other layouts."""
    if findings.parsing.is_typed:
        return ProposedLayout(findings.parsing.options, {}, None, {})
    names = _new_names(findings, in_use)
    options = _renamed_options(findings.parsing.options, names)
    has_amount = any(proposal.role == "amount" for proposal in findings.fields.values())
    day = main_date(findings.fields) if has_amount else None
    fields = {}
    for name, proposal in findings.fields.items():
        fields[names.get(name, name)] = _field(proposal, names, is_day=name == day)
    has_headings = any(isinstance(source, str) for source in options["columns"].values())
    return ProposedLayout(options, fields, None if has_headings else _name_pattern(findings.name), names)


def _renamed_options(options: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    renamed = dict(options)
    for option in options.keys() & {"columns", "facts", "preamble"}:
        renamed[option] = {names.get(name, name): source for name, source in options[option].items()}
    if "skip" in options:
        renamed["skip"] = [_renamed(rule, names, "column") for rule in options["skip"]]
    if "continued" in options:
        renamed["continued"] = [names.get(name, name) for name in options["continued"]]
    return renamed


def _name_pattern(path: str) -> str:
    """Returns a pattern for files of this name with any other digits and months."""
    name = PurePosixPath(path)
    return f"(?:^|/){generalised(name.stem)}{escaped(name.suffix)}$"


def _lines(findings: Findings, neighbours: Layouts) -> Iterator[str]:
    layout = proposed_layout(findings, list(schema_of(neighbours)))
    if layout.match:
        yield f"match: {flow(layout.match)}  # with no header, only the name tells these files from others"
    yield "parse:"
    yield from indented(parse_options(replace(findings.parsing, options=layout.parse)))
    if layout.fields:
        yield "fields:"
        open_fields = [layout.names.get(name, name) for name in findings.open_fields]
        yield from indented(field_lines(layout.fields, open_fields))
    yield from set_lines(findings.movement, layout.names)


def _field(proposal: Proposal, names: dict[str, str], is_day: bool) -> Proposal:
    def changed(choice: Choice) -> Choice:
        # Most banks give no time of day, and a field has one type in all layouts.
        as_day = {"type": "date"} if is_day and "format" in proposal.choices[0] else {}
        return _renamed(choice, names, "sign", "debit", "credit") | as_day

    readings = [Alternative(changed(choice), meaning) for choice, meaning in proposal.readings]
    return replace(proposal, options=changed(proposal.options), readings=readings)


def _renamed(options: dict[str, Any], names: dict[str, str], *keys: str) -> dict[str, Any]:
    """Gives the new names to the fields that these options refer to."""
    return options | {key: names.get(options[key], options[key]) for key in keys if key in options}


def _new_names(findings: Findings, in_use: Sequence[str]) -> dict[str, str]:
    """Gives the common names to the fields that have their roles. A field that only has such a heading makes way."""
    fields = findings.fields
    names = {}
    for role in (*_COMMON, *_OF_THE_PROOF):
        if name := _first_field(fields, role):
            names[name] = _common_name(role, in_use)
    taken = set(names.values())
    if "status" in fields and is_pending(findings.rows).any():  # the balance shows that these rows are booked
        taken.add("status")
    others = {*fields, *findings.parsing.options["columns"]} - names.keys()
    for name in others & taken:
        names[name] = field_names([*sorted({*others, *taken}), f"other {name}"])[-1]
    return names


def _common_name(role: str, in_use: Sequence[str]) -> str:
    """Names a role as the other layouts do, or else in English."""
    if role in in_use or role in _OF_THE_PROOF:
        return role
    return next((used for used in in_use if role_of(used) == role), role)


def _first_field(fields: dict[str, Proposal], role: str) -> str | None:
    if role == "date":
        return main_date(fields)
    if role in ("description", "account", "currency"):
        return next((name for name, proposal in fields.items() if proposal.role == role), None)
    if role == "price" and first_number(fields, "amount"):  # it may be a fee, or the amount before one
        return None
    return first_number(fields, role)
