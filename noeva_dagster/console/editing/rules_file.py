"""Writing a JSON file of rules, which is a list of them or a map with the key `rules`."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

from noeva_dagster.model.documents import json_text, read_json


def with_rules(text: str, rules: list[Any]) -> str:
    """Returns the file's text with these rules, one a line. In a list, an unchanged rule keeps its text."""
    as_written = {json_text(read_json(rule_text)): rule_text for rule_text in _rule_texts(text)}
    lines = [f"  {as_written.get(rule_text, rule_text)}" for rule_text in map(json_text, rules)]
    rule_list = "[\n" + ",\n".join(lines) + "\n]"
    document = read_json(text)
    if not isinstance(document, dict):
        return rule_list + "\n"
    entries = []
    for key, value in document.items():
        value_text = rule_list if key == "rules" else json_text(value)
        entries.append(f"{json_text(key)}: {value_text}")
    return "{\n" + textwrap.indent(",\n".join(entries), "  ") + "\n}\n"


def _rule_texts(text: str) -> Iterator[str]:
    """Yields the text of each rule, if the file is a list."""
    if not text.lstrip().startswith("["):
        return
    start = text.find("{")
    while start >= 0:
        _, end = json.JSONDecoder().raw_decode(text, start)
        yield text[start:end]
        start = text.find("{", end)
