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
    """Returns the first `{{…}}` that holds something other than a name."""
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
    """Puts each value, escaped, in place of its placeholder. Those of `verbatim` come first and are not escaped."""

    def value(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        if verbatim and name in verbatim:
            return verbatim[name]
        return escape(as_text(values[name]))

    return PLACEHOLDER.sub(value, template)


def escape_file_name(text: str) -> str:
    return _UNSAFE_IN_NAME.sub(lambda found: f"%{ord(found[0]):02X}", text)
