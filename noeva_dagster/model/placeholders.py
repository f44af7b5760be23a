"""`{{name}}` in a definition. Filling is one pass, so a value is never read as a placeholder itself."""

import re
from collections.abc import Callable, Mapping

from noeva_dagster.model.documents import json_text

PLACEHOLDER = re.compile(r"\{\{\s*\.?([^\W\d][\w-]*)\s*\}\}")
BUILT_IN = ("run_id", "run_date", "pipeline_dir")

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
    if isinstance(value, list | dict):
        return json_text(value)
    return "" if value is None else str(value)


def fill(
    template: str,
    values: Mapping[str, object],
    escape: Callable[[str], str] = str,
    verbatim: Mapping[str, str] | None = None,
) -> str:
    def value(found: re.Match[str]) -> str:
        return verbatim[found[1]] if verbatim and found[1] in verbatim else escape(as_text(values[found[1]]))

    return PLACEHOLDER.sub(value, template)


def escape_file_name(text: str) -> str:
    return _UNSAFE_IN_NAME.sub(lambda found: f"%{ord(found[0]):02X}", text)
