"""Printing for people. Users' text is never read as markup, and never reaches the terminal as control codes."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from noeva_dagster.model.errors import printable

_STYLES = {"ok": "green", "success": "green", "partial": "yellow", "error": "red", "failure": "red", "skipped": "dim"}


def console(*, stderr: bool = False) -> Console:
    plain = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not plain.is_terminal:
        plain.width = 500  # a log has no right edge
    return plain


def plain(value: object, style: str = "") -> Text:
    return Text(printable("" if value is None else str(value)), style)


def status(name: str) -> Text:
    return Text(name, _STYLES.get(name, "cyan"))


def duration(milliseconds: int | None) -> str:
    if milliseconds is None:
        return ""
    return f"{milliseconds} ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f} s"


def table(titles: Iterable[str], numbers: Iterable[str] = ()) -> Table:
    right = set(numbers)
    columns = (Column(plain(title), justify="right" if title in right else "left", overflow="fold") for title in titles)
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
