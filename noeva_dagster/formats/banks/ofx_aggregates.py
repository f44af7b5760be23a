"""Reads the tags of OFX, in SGML or XML. An aggregate is what OFX calls an element that holds others."""

import html
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from noeva_dagster.model.errors import UnreadableFile

STATEMENTS = ("STMTRS", "CCSTMTRS")
ENTRIES = ("STMTTRN", "STMTTRNP")
# The aggregates that matter. The elements of any other count as its parent's.
_WANTED = (*STATEMENTS, *ENTRIES, "STATUS", "LEDGERBAL", "AVAILBAL", "BALLIST", "CURRENCY", "ORIGCURRENCY")
_ENTRY_OF_LIST = {"BANKTRANLIST": "STMTTRN", "BANKTRANLISTP": "STMTTRNP"}
_NOT_READ = {"INVSTMTRS": "an investment", "LOANSTMTRS": "a loan"}

_COMMENT = r"<!--.*?(?:-->|\Z)"
_CDATA = r"<!\[CDATA\[.*?(?:\]\]>|\Z)"
_STRAY_BRACKET = r"<(?!/?[A-Za-z][\w.]*\s*/?>)"
_TAG = re.compile(
    r"<(?P<end>/?)(?P<name>[A-Za-z][\w.]*)\s*(?P<empty>/?)>"
    rf"(?P<text>(?:[^<]++|{_CDATA}|{_COMMENT}|{_STRAY_BRACKET})*+)",
    re.DOTALL,
)
_MARKUP = re.compile(rf"<!\[CDATA\[(?P<literal>.*?)(?:\]\]>|\Z)|{_COMMENT}|(?P<entity>&#?\w+;)", re.DOTALL)


@dataclass
class OfxAggregate:
    name: str
    line: int
    values: dict[str, str] = field(default_factory=dict)  # the first of each element within it


def aggregates(text: str) -> Iterator[tuple[OfxAggregate, OfxAggregate]]:
    """Yields each aggregate once it has ended, with the one around it."""
    root = OfxAggregate("", line=1)
    stack = [root]
    lines = _LineCounter(text)
    for tag in _TAG.finditer(text):
        name = tag["name"].upper()
        if name in _NOT_READ:
            raise UnreadableFile(f"the file holds {_NOT_READ[name]} statement; only bank and card statements are read")
        # An aggregate ends at its end tag. Where a bank leaves that out, it ends with the next one or with their list.
        ended = _ENTRY_OF_LIST.get(name, name)
        while ended in _WANTED and _is_open(stack, [ended]):
            innermost = stack.pop()
            yield innermost, stack[-1]
        if tag["end"] or tag["empty"]:
            continue
        if name in ENTRIES and not _is_open(stack, STATEMENTS):
            raise UnreadableFile("an entry stands outside any statement", lines.line_at(tag.start()))
        if name in _WANTED:
            stack.append(OfxAggregate(name, lines.line_at(tag.start())))
        else:
            _note_value(stack[-1], name, tag["text"])
    if len(stack) > 1 or not re.search(r"(?i)</OFX\s*>", text[-1000:]):
        raise UnreadableFile("the file is cut short: it lacks its end")


def _is_open(stack: list[OfxAggregate], names: Collection[str]) -> bool:
    return not {aggregate.name for aggregate in stack}.isdisjoint(names)


def _note_value(aggregate: OfxAggregate, name: str, written: str) -> None:
    has_markup = "&" in written or "<" in written  # far cheaper than the pattern
    text = _MARKUP.sub(_text_of_markup, written) if has_markup else written
    value = text.strip()
    if value:
        aggregate.values.setdefault(name, value)


def _text_of_markup(markup: re.Match[str]) -> str:
    if markup["entity"]:
        return html.unescape(markup["entity"])
    return markup["literal"] or ""


class _LineCounter:
    """Counts on from the position that it was last asked about, so those must rise."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0
        self._line = 1

    def line_at(self, position: int) -> int:
        self._line += self._text.count("\n", self._position, position)
        self._position = position
        return self._line
