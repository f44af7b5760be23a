"""Gives the text that a browser would show for some HTML."""

from collections.abc import Iterator
from typing import Any

from lxml import etree

_INLINE = {"a", "abbr", "b", "code", "em", "font", "i", "mark", "s", "small", "span", "strong", "sub", "sup", "u"}


def without_tags(markup: str) -> str:
    if "<" in markup or "&" in markup:
        parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
        root = etree.fromstring(f"<div>{markup}".encode(), parser)
        etree.strip_elements(root, "script", "style", "title", with_tail=False)
        markup = "".join(_shown(root))
    return " ".join(markup.split())


def _shown(root: Any) -> Iterator[str]:
    for event, element in etree.iterwalk(root, events=("start", "end")):
        yield "" if element.tag in _INLINE else " "
        yield (element.text if event == "start" else element.tail) or ""
