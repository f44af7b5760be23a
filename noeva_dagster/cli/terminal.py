"""Printing for people. Users' text is never read as markup, and never reaches the terminal as control codes."""

from collections.abc import Collection, Iterable, Sequence

from rich import box
from rich.console import Console, JustifyMethod
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Column, Table
from rich.text import Text

from noeva_dagster.model.errors import printable

_BETWEEN_COLUMNS = "  "
_STYLES = {"ok": "green", "success": "green", "partial": "yellow", "error": "red", "failure": "red", "skipped": "dim"}


def console(*, stderr: bool = False) -> Console:
    output = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not output.is_terminal:
        output.width = 500  # a log has no right edge
    return output


def plain(value: object, style: str = "") -> Text:
    return Text(printable("" if value is None else str(value)), style)


def status(name: str) -> Text:
    return Text(name, _STYLES.get(name, "cyan"))


def duration(milliseconds: int | None) -> str:
    if milliseconds is None:
        return ""
    return f"{milliseconds} ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f} s"


def table(titles: Iterable[str], numbers: Iterable[str] = ()) -> Table:
    right_aligned = set(numbers)
    columns = []
    for title in titles:
        justify: JustifyMethod = "right" if title in right_aligned else "left"
        columns.append(Column(plain(title), justify=justify, overflow="fold"))
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)


def print_long_table(
    output: Console, titles: Sequence[str], rows: Iterable[Sequence[Text]], numbers: Collection[str] = ()
) -> None:
    """Prints what looks like `table`, but folds no cell to fit the terminal, which takes over a millisecond a row."""
    rule = "-" if output.options.ascii_only else "─"
    heading = [plain(title, "bold") for title in titles]
    lines = [heading, *rows]
    widths = [max(cell.cell_len for cell in cells) for cells in zip(*lines, strict=True)]
    segments = []
    for cells in lines:
        for position, (title, cell, width) in enumerate(zip(titles, cells, widths, strict=True), 1):
            padding = " " * (width - cell.cell_len)
            text = padding + cell.plain if title in numbers else cell.plain + padding
            text = text.rstrip() if position == len(titles) else text + _BETWEEN_COLUMNS
            segments.append(Segment(text, Style.parse(str(cell.style))))
        segments.append(Segment.line())
        if cells is heading:
            width = sum(widths) + len(_BETWEEN_COLUMNS) * (len(widths) - 1)
            segments += [Segment(rule * width), Segment.line()]
    output.print(Segments(segments), soft_wrap=True)
