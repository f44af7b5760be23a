"""Placeholders in a URL and in JavaScript."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from noeva_dagster.model.placeholders import PLACEHOLDER, as_text, fill

_STRING = r"""'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*"|`(?:\\.|[^`\\])*`"""
_JAVASCRIPT = re.compile(rf"(?s)(?P<comment>//[^\n]*|/\*.*?\*/)|(?P<string>{_STRING})|{PLACEHOLDER.pattern}")


def filled_url(template: str, values: Mapping[str, object]) -> str:
    """A placeholder at the very start is the address itself. Any other stays within its part of the URL."""

    def encoded(found: re.Match[str]) -> str:
        text = as_text(values[found[1]])
        if found.start() == 0:
            return text
        if text in (".", ".."):
            return "%2E" * len(text)
        is_host = template[: found.start()].endswith("://")  # which may come with its port
        return quote(text, safe=":" if is_host else "")

    return PLACEHOLDER.sub(encoded, template)


def filled_javascript(template: str, values: Mapping[str, object]) -> str:
    """Every character of a value is an escape, so none can end a string, whichever quotes are around it."""

    def filled(token: re.Match[str]) -> str:
        if token["comment"]:
            return token[0]
        text = fill(token[0], values, _escapes)
        return text if token["string"] else f'"{text}"'

    return _JAVASCRIPT.sub(filled, template)


def _escapes(text: str) -> str:
    return "".join(f"\\u{{{ord(character):x}}}" for character in text)
