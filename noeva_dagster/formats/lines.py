"""A table's first lines, before it is known which is the header."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

_DATE_OR_AMOUNT = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}\b.*|\W{0,3}\d[\d.,]*[.,]\d+\W{0,3}|(19|20)\d{6}|-\d+")


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    readings: dict[str, list[str]]  # its cells, by each delimiter that might apply
    typed: Sequence[str] = ()  # those that are a workbook's numbers or dates

    @property
    def is_blank(self) -> bool:
        return not all(map(filled_width, self.readings.values()))


def filled_width(cells: Sequence[str]) -> int:
    """Returns the number of cells up to the last that holds something."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def filled_count(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def plainly_quoted(cells: Sequence[str], delimiter: str) -> str:
    """Returns the line as it is usually written: with quotes only around a cell that holds the delimiter."""
    written = []
    for cell in cells[: filled_width(cells)]:
        written.append(f'"{cell}"' if delimiter in cell else cell)
    return delimiter.join(written)


def looks_like_data(cell: str) -> bool:
    """Says whether this is a date or an amount, which a column's name rarely is."""
    return len(cell) < 200 and _DATE_OR_AMOUNT.fullmatch(cell.strip()) is not None


def plain_name(name: str) -> str:
    """Returns the form in which names of columns are compared, whatever their case and padding."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").casefold().split())
