"""`{{name}}` in a definition. Filling is one pass, so a value is never read as a placeholder itself."""

import re
from collections.abc import Callable, Mapping

PLACEHOLDER = re.compile(r"\{\{\s*\.?([^\W\d][\w-]*)\s*\}\}")
BUILT_IN = ("run_id", "run_date")

_BRACES = re.compile(r"\{\{(?!\{).*?\}\}")
# What a path treats specially on any system, and `%` so that different values stay different.
_UNSAFE_IN_NAME = re.compile(r'[%/\\:*?"<>|\x00-\x1f\x7f]|\A\.(?=\.?\Z)|(?<=\A\.)\.\Z')


def names_in(template: str) -> list[str]:
    return PLACEHOLDER.findall(template)


def expression_in(template: str) -> str | None:
    """The first `{{…}}` that holds something other than a name."""
    return next((found for found in _BRACES.findall(template) if not PLACEHOLDER.fullmatch(found)), None)


def as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def fill(template: str, values: Mapping[str, object], escape: Callable[[str], str] = str) -> str:
    return PLACEHOLDER.sub(lambda found: escape(as_text(values[found[1]])), template)


def escape_file_name(text: str) -> str:
    return _UNSAFE_IN_NAME.sub(lambda found: f"%{ord(found[0]):02X}", text)
