"""Placeholders in SQL become bound parameters. Also where one statement ends and the next begins."""

import re
import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from noeva_dagster.model.errors import OptionError, StepError
from noeva_dagster.model.placeholders import PLACEHOLDER, names_in

_COMMENT = r"--[^\n]*|/\*.*?\*/"
_TOKEN = re.compile(
    rf"""(?sx) (?P<comment> {_COMMENT} )
    | (?P<special> \$(?P<tag>\w*)\$.*?\$(?P=tag)\$ | \b[eE]'(?:\\.|''|[^'\\])*' | (?:\b[xXbBnN]|&)'[^']*' )
    | (?P<literal> '(?:''|[^'])*' ) | (?P<name> "[^"]*" | `[^`]*` ) | {PLACEHOLDER.pattern} | ;"""
)


class Parameter(NamedTuple):
    template: str
    is_bare: bool  # one placeholder, with no quotes around it


def with_parameters(sql: str) -> tuple[str, dict[str, Parameter]]:
    """Returns the text for SQLAlchemy, and its parameters. A literal that holds a placeholder is bound whole."""
    templates: dict[str, Parameter] = {}

    def rewritten(token: re.Match[str]) -> str:
        names = names_in(token[0])
        if token["comment"] or not names:
            return re.sub(r"(?<![:\w\\]):(?=\w)", r"\\:", token[0])  # SQLAlchemy sees `:name` even in a literal
        if token["special"] or token["name"]:
            raise OptionError(
                f"{{{{{names[0]}}}}} cannot be a bound parameter inside a quoted name or a special literal. Write it "
                "bare or in single quotes, or give it to a `command` as an environment variable"
            )
        name = f"noeva_{len(templates)}"
        if token["literal"]:
            unquoted = token[0][1:-1].replace("''", "'")
            templates[name] = Parameter(unquoted, is_bare=False)
        else:
            templates[name] = Parameter(token[0], is_bare=True)
        return f" :{name} "

    return _TOKEN.sub(rewritten, sql), templates


def identifier(name: str) -> str:
    """Quotes any text as the name of a table or a column, for SQLite and for PostgreSQL."""
    if "\0" in name:
        raise StepError(f"a table or a column cannot be named {name!r}")
    return '"' + name.replace('"', '""') + '"'


def statements(sql: str) -> Iterator[str]:
    """Splits a script into its statements, and leaves out those that are empty."""
    for statement in _split_at_semicolons(sql):
        if without_comments(statement).strip(";"):
            yield statement.strip()


def _split_at_semicolons(sql: str) -> Iterator[str]:
    start = 0
    for token in _TOKEN.finditer(sql):
        if token[0] == ";" and not _has_open_body(sql[start : token.end()]):
            yield sql[start : token.end()]
            start = token.end()
    yield sql[start:]


def _has_open_body(statement: str) -> bool:
    """The body of a SQLite trigger, or of PostgreSQL's BEGIN ATOMIC, holds semicolons that end no statement."""
    bare = without_comments(statement)
    if re.match(r"(?is)CREATE\s+(TEMP\w*\s+)?TRIGGER\b.*\bBEGIN\b", bare):
        return not sqlite3.complete_statement(bare)
    if re.search(r"(?i)\bBEGIN\s+ATOMIC\b", bare):
        return not re.search(r"(?i);\s*END\s*;\Z", bare)
    return False


def without_comments(sql: str) -> str:
    return _TOKEN.sub(lambda token: " " if token["comment"] else token[0], sql).strip()
