"""Finds where each value of a YAML text stands, and which comments belong to it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

_VALUE_EVENTS = yaml.NodeEvent | yaml.CollectionEndEvent
_BLOCK_GAP = re.compile(r"(?:\s|#.*)*")  # what may stand between two items
_FLOW_GAP = re.compile(r"(?:\s|#.*|,)*")
_COMMENT_BESIDE_FLOW_ITEM = re.compile(r"[ \t]*,?([ \t]+#.*)")


@dataclass
class YamlSpan:
    """The place of a value in the text. A block list or map includes the comments of its first and last item."""

    start: int
    end: int
    anchors: set[str] = field(default_factory=set)  # its own, and those inside it
    aliases: set[str] = field(default_factory=set)
    items: list["YamlItem"] = field(default_factory=list)  # none for a scalar or an alias
    is_flow: bool = False  # written in brackets or braces
    text: str = ""  # of a scalar


@dataclass
class YamlItem:
    """An item of a list or a map, with the comments around it."""

    key: YamlSpan | None  # None in a list
    value: YamlSpan
    head: int  # where its dash or its key starts
    above: str = ""  # the text from the end of the item before it up to `head`
    beside: str = ""  # the rest of its last line, and any comments that are indented under it


def spans_of(text: str) -> YamlSpan:
    """Returns the span of the whole document, which holds the spans of all that is in it."""
    events = (event for event in yaml.parse(text, yaml.SafeLoader) if isinstance(event, _VALUE_EVENTS))
    return _span(text, next(events), events, is_root=True)


def column_of(text: str, position: int) -> int:
    return position - _line_start(text, position)


def line_before(text: str, position: int) -> str:
    """Returns what stands before this position on its line."""
    return text[_line_start(text, position) : position]


def _line_start(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1


def _span(text: str, event: Any, events: Iterator[Any], is_root: bool = False) -> YamlSpan:
    """Reads the value that starts with `event`, and takes the rest of it from `events`."""
    start = event.start_mark.index
    end = event.end_mark.index
    anchor = {event.anchor} if event.anchor else set()
    if isinstance(event, yaml.AliasEvent):
        return YamlSpan(start, end, aliases=anchor)
    if isinstance(event, yaml.ScalarEvent):
        written = text[start:end].rstrip()  # a `|` text ends with the blank lines after it
        return YamlSpan(start, start + len(written), anchors=anchor, text=event.value)

    span = YamlSpan(start, end, anchors=anchor, is_flow=event.flow_style)
    children = []
    following = next(events)
    while not isinstance(following, yaml.CollectionEndEvent):
        child = _span(text, following, events)
        children.append(child)
        span.anchors |= child.anchors
        span.aliases |= child.aliases
        following = next(events)
    assert following.end_mark
    span.end = following.end_mark.index
    span.items = _items(children, is_map=isinstance(event, yaml.MappingStartEvent))

    if not span.is_flow:
        first_key = span.items[0].key
        first_head = first_key.start if first_key else text.rfind("-", 0, end + 1)
        _find_block_comments(text, span, first_head, is_root)
    elif end > start and text[end - 1] in "[{":
        _find_flow_comments(text, span, bracket=end - 1)
    else:
        # A map without braces, as in `[a: b]`, can only be replaced as a whole.
        span.end = children[-1].end
        span.items = []
    return span


def _items(children: list[YamlSpan], is_map: bool) -> list[YamlItem]:
    if not is_map:
        return [YamlItem(None, value, value.start) for value in children]
    keys = children[::2]
    values = children[1::2]
    return [YamlItem(key, value, key.start) for key, value in zip(keys, values, strict=True)]


def _find_block_comments(text: str, span: YamlSpan, first_head: int, is_root: bool) -> None:
    """Gives each item of a block list or map its comments, and widens the span to hold them."""
    starts_its_line = not line_before(text, first_head).strip()
    if starts_its_line and not is_root:  # the comments at the top of a file are the file's, and not its first key's
        span.start = _end_of_content_above(text, first_head)
    else:
        span.start = first_head

    deeper = column_of(text, first_head) + 1
    comments_beside_and_under = re.compile(rf".*(?:\n {{{deeper},}}#.*)*")
    position = span.start
    for item in span.items:
        item.head = _skip(_BLOCK_GAP, text, position)
        item.above = text[position : item.head]
        position = _skip(comments_beside_and_under, text, item.value.end)
        item.beside = text[item.value.end : position]
    span.end = position


def _end_of_content_above(text: str, position: int) -> int:
    """Returns the end of the nearest line above this position that is neither blank nor a comment."""
    line_end = _line_start(text, position) - 1
    while _is_blank_or_comment(line_before(text, line_end)):
        line_end = _line_start(text, line_end) - 1
    return line_end


def _is_blank_or_comment(line: str) -> bool:
    content = line.strip()
    return not content or content.startswith("#")


def _find_flow_comments(text: str, span: YamlSpan, bracket: int) -> None:
    """Gives each item in brackets or braces its comments. The span starts at the bracket, after any anchor."""
    span.start = bracket
    position = bracket + 1
    for item in span.items:
        item.head = _skip(_FLOW_GAP, text, position)
        item.above = text[position : item.head]
        position = item.value.end
        comment = _COMMENT_BESIDE_FLOW_ITEM.match(text, position, span.end)
        if comment:
            item.beside = comment[1]


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    """Returns the position after what the pattern matches at `start`. It must match the empty text too."""
    found = pattern.match(text, start)
    assert found
    return found.end()
