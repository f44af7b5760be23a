"""A YAML file that remembers where each key stands."""

import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from noeva_dagster.model.documents import MAX_DEPTH, Numeral, json_text
from noeva_dagster.model.errors import DefinitionError, describe
from noeva_dagster.model.options import Location

_MAX_REPEATED = 100_000  # values that aliases add


class BoundedLoader(yaml.SafeLoader):
    """Aliases within aliases let a few lines stand for a billion values, so each node is counted as it would expand."""

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self._sizes: dict[int, int] = {}  # how many values each finished node stands for, by its id
        self._depth = 0
        self._count = 0  # the values so far
        self._repeated = 0  # how many of them came from aliases

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        count_before = self._count
        if self._depth == MAX_DEPTH:
            raise _mistake(f"nested over the limit of {MAX_DEPTH} levels", event.start_mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._count += 1
            self._sizes[id(node)] = self._count - count_before
            return node
        if id(node) not in self._sizes:
            raise _mistake(f"`*{event.anchor}` stands inside what it names", event.start_mark)
        self._count += self._sizes[id(node)]
        self._repeated += self._sizes[id(node)]
        if self._repeated > _MAX_REPEATED:
            raise _mistake(f"aliases repeat more than the limit of {_MAX_REPEATED:,} values", event.start_mark)
        return node


def _mistake(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(None, None, problem, mark)


class _Loader(BoundedLoader):
    """Reads `0042`, `NO`, `1.10` and `2026-01-01` as the text they are. The models give each option its type."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _mistake('a value that starts with {{ needs quotes: "{{…}}"', key.start_mark)
            if key.value in seen:
                raise _mistake(f"`{key.value}` is given twice", key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "0|-?[1-9][0-9]*",
    "float": r"-?(?:0|[1-9][0-9]*)\.[0-9]+",
    "null": "~|null|Null|NULL|",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None)
_Loader.add_constructor("tag:yaml.org,2002:float", lambda _, node: Numeral(node.value))


@dataclass(frozen=True)
class Document:
    path: Path
    data: Any
    root: yaml.Node | None

    @classmethod
    def read(cls, path: Path) -> "Document":
        try:
            return cls.of(path.read_bytes(), path)
        except OSError as error:
            raise DefinitionError(describe(error)) from None

    @classmethod
    def of(cls, content: bytes, path: Path) -> "Document":
        try:
            text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()  # which also turns CRLF into LF
        except UnicodeDecodeError:
            raise DefinitionError(f"{path}: not UTF-8 text; save it as UTF-8") from None
        return cls.parse(text, path)

    @classmethod
    def parse(cls, text: str, path: Path) -> "Document":
        try:
            loader = _Loader(text)
            root = loader.get_single_node()
            data = loader.construct_document(root) if root else None
            return cls(path, data, root)
        except yaml.MarkedYAMLError as error:
            raise DefinitionError(_in_words(error, path)) from None
        except yaml.YAMLError as error:
            raise DefinitionError(f"{path}: {str(error).splitlines()[0]}") from None

    def line_of(self, location: Location) -> int:
        """Returns the line of the last part of `location` that the file has."""
        node = self.root
        line = 0
        for part in location:
            if isinstance(node, yaml.MappingNode):
                entries = {key.value: (key, value) for key, value in node.value}
                if str(part) in entries:
                    key, node = entries[str(part)]
                    line = key.start_mark.line
            elif isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
                node = node.value[part]
                line = node.start_mark.line
        return line + 1


def _in_words(error: yaml.MarkedYAMLError, path: Path) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    problem = str(error.problem)
    if "character '\\t'" in problem:
        problem = "a tab cannot stand here; use spaces"
    if error.context_mark:
        problem += f" ({error.context} on line {error.context_mark.line + 1})"
    return f"{path}:{line}: {problem}"


def flow(value: Any) -> str:
    """Writes inline YAML. Text is quoted unless it is a simple word, so that it comes back as it is."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(flow, value))}]"
    if not isinstance(value, str) or isinstance(value, Numeral):
        return json_text(value)
    if re.fullmatch(r"[^\W\d][\w-]*( \w+)*", value) and yaml.safe_load(value) == value:
        return value
    style = "'" if re.search(r'[\\"]', value) and value.isprintable() else '"'
    return yaml.safe_dump(value, default_style=style, allow_unicode=True, width=10**6).strip()
