"""What `noeva inspect` prints: YAML to paste, with everything else as comments."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
import yaml

from noeva_dagster.contracts.contract import apply_fields
from noeva_dagster.contracts.field import Field
from noeva_dagster.engine.reasons import RefusalCounter
from noeva_dagster.formats.registry import ParseOptions
from noeva_dagster.inspection.fields import Proposal, propose_fields
from noeva_dagster.inspection.layout import Layout, propose_layout
from noeva_dagster.model.errors import cut, printable
from noeva_dagster.model.records import FILE, LINE, ORIGIN


def inspect_file(path: Path, encoding: str | None = None, sheet: str | None = None, shown: int = 5) -> str:
    with path.open("rb") as stream:
        layout = propose_layout(stream, encoding, sheet)
        stream.seek(0)
        found = ParseOptions(**layout.options, emit="partial").read_rows(stream)
    if found.problem and not found.found:
        raise found.problem
    place = {FILE: pl.lit(path.name), ORIGIN: pl.lit("")}
    rows, names = pl.concat(found.passed).with_columns(**place), list(layout.options["columns"])
    proposals, hints = propose_fields(rows, names)

    settled = {name: Field(**proposal.options) for name, proposal in proposals.items() if not proposal.readings}
    refused = [part.with_columns(**place) for part in found.refused]
    refused += [apply_fields(rows, settled).refused(rows)] if settled else []
    comments = [
        f"{path.name}: {found.found:,} rows",
        *(f"Above the table, line {line.number}: {cut(line.text, 100)}" for line in layout.above[:8]),
        *(["To take a field from such a line, see `preamble`."] if layout.above else []),
        "",
        *_first_rows(rows.head(shown), names),
        "",
        *hints,
        *([f"The file breaks at line {found.problem.line}: {found.problem}"] if found.problem else []),
        *(
            f"These steps would refuse {reason.count:,}: {reason.cause} ({reason.examples[0]})"
            for reason in RefusalCounter().add(refused).commonest_reasons()
        ),
    ]
    lines = [f"# {comment}".rstrip() for comment in comments]
    return "\n".join(map(printable, [*lines, *_parse_step(layout), *_validate_step(proposals)]))


def _first_rows(rows: pl.DataFrame, names: list[str]) -> Iterator[str]:
    columns = [
        ["line", *map(str, rows[LINE])],
        *([name, *(printable(cut(v, 32)) for v in rows[name])] for name in names),
    ]
    padded = ([cell.ljust(max(map(len, column))) for cell in column] for column in columns)
    return ("  ".join(row) for row in zip(*padded, strict=True))


def _flow(value: Any) -> str:
    """Inline YAML. Text is quoted unless it is a simple word, so that it comes back as it is."""
    if isinstance(value, dict):
        return f"{{{_pairs(value)}}}"
    if isinstance(value, str) and not (re.fullmatch(r"[^\W\d][\w-]*( \w+)*", value) and yaml.safe_load(value) == value):
        return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=10**6).strip()
    return str(value).lower() if isinstance(value, bool) else str(value)


def _pairs(options: dict[str, Any]) -> str:
    return ", ".join(f"{_flow(key)}: {_flow(value)}" for key, value in options.items())


def _parse_step(layout: Layout) -> Iterator[str]:
    yield from ("  - name: rows", "    action: parse")
    for option, value in layout.options.items():
        if option != "columns":
            yield f"    {option}: {_flow(value)}" + (f"  # {layout.notes[option]}" if option in layout.notes else "")
    yield "    columns:"
    yield from (f"      {_flow(name)}: {_flow(source)}" for name, source in layout.options["columns"].items())


def _validate_step(proposals: dict[str, Proposal]) -> Iterator[str]:
    yield from ("  - name: checked", "    action: validate", "    fields:")
    for name, proposal in proposals.items():
        options = proposal.options if len(proposal.options) > 1 else proposal.options["type"]
        if proposal.readings:
            yield f"      # {name} has more than one reading. Put the right line in place of the last:"
            for choice, meaning in proposal.readings:
                yield f"      # {_flow(name)}: {_flow(proposal.options | choice)}  # {meaning}"
        yield f"      {_flow(name)}: {_flow(options)}" + (f"  # {proposal.note}" if proposal.note else "")
