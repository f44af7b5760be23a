"""Changes some keys in a definition's text. Only the map that holds them goes through ruamel.yaml, which keeps its
comments; every other byte stays."""

import io
import json
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.emitter import RoundTripEmitter
from ruamel.yaml.error import YAMLError
from ruamel.yaml.representer import RoundTripRepresenter

from noeva_dagster.model.documents import Numeral, json_text
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.yaml_file import Document


class _Representer(RoundTripRepresenter):
    pass


class _Emitter(RoundTripEmitter):
    def expect_flow_mapping(self, single: bool | None = False, force_flow_indent: bool | None = False) -> None:
        """`[{var: price}]` keeps its braces."""
        super().expect_flow_mapping(False, force_flow_indent)


for _exact in (Numeral, Decimal):
    _Representer.add_representer(
        _exact, lambda own, number: own.represent_scalar("tag:yaml.org,2002:float", str(number))
    )


def with_step_changed(text: str, path: Path, position: int, changes: Mapping[str, Any]) -> str:
    """A value of None removes its key."""
    document = Document.parse(text, path)
    steps = list(document.data["steps"])
    old = steps[position]
    steps[position] = {key: value for key, value in {**old, **changes}.items() if value is not None}
    if json_text(old) == json_text(steps[position]):
        return text
    try:
        new = _spliced(text, _entry(document, "steps")[1].value[position], old, steps[position])
        is_exact = json_text(Document.parse(new, path).data) == json_text(document.data | {"steps": steps})
    except (YAMLError, NoevaError):
        is_exact = False
    if not is_exact:
        raise NoevaError(f"`{old['name']}` shares text with another step, by an anchor; edit {path.name} by hand")
    return new


def with_version(text: str, path: Path, version: int, change: str) -> str:
    for key in ("version", "changes"):
        document = Document.parse(text, path)
        if key not in document.data:
            at = _entry(document, "steps")[0].start_mark.index
            line = f"version: {version}" if key == "version" else f"changes:\n  {version}: {json.dumps(change)}"
            text = f"{text[:at]}{line}\n{text[at:]}"
        elif key == "version":
            node = _entry(document, key)[1]
            text = f"{text[: node.start_mark.index]}{version}{text[node.end_mark.index :]}"
        else:
            text = _spliced(text, _entry(document, key)[1], document.data[key], document.data[key] | {version: change})
    return text


def _entry(document: Document, key: str) -> tuple[yaml.Node, yaml.Node]:
    assert document.root
    return next((name, value) for name, value in document.root.value if name.value == key)


def _spliced(text: str, node: yaml.Node, old: Any, new: Any) -> str:
    last = node
    while isinstance(last, yaml.CollectionNode) and not last.flow_style:
        last = last.value[-1][1] if isinstance(last, yaml.MappingNode) else last.value[-1]
    start, column, end = node.start_mark.index, node.start_mark.column, len(text[: last.end_mark.index].rstrip())
    if last is not node:  # with the comment on its last line
        end += len(text[end:].partition("\n")[0])
    first, *others = text[start:end].split("\n")
    margin = " " * column
    editor, written = YAML(), io.StringIO()
    editor.Representer, editor.preserve_quotes, editor.width = _Representer, True, 10**6
    editor.Emitter = _Emitter
    editor.indent(mapping=2, sequence=4, offset=2)
    kept = editor.load("\n".join([first, *(line.removeprefix(margin) for line in others)]) + "\n")
    editor.dump(_merged(kept, old, new), written)
    first, *others = written.getvalue().rstrip("\n").split("\n")
    return text[:start] + "\n".join([first, *(line and margin + line for line in others)]) + text[end:]


def _merged(kept: Any, old: Any, new: Any) -> Any:
    """`kept` is `old` with its comments and style, and keeps them wherever `new` is the same."""
    if json_text(old) == json_text(new):
        return kept
    if isinstance(old, dict) and isinstance(new, dict) and isinstance(kept, CommentedMap):
        own = {str(key): key for key in kept}
        for key in old.keys() - new.keys():
            del kept[own.get(str(key), key)]
        for key, value in new.items():
            name = own.get(str(key), key)
            kept[name] = _merged(kept[name], old[key], value) if key in old and name in kept else _inline(value)
        return kept
    if isinstance(old, list) and isinstance(new, list) and isinstance(kept, CommentedSeq):
        places = {json_text(item): at for at, item in enumerate(old)}
        sources = [places.pop(json_text(item), None) for item in new]
        sources = [at if was is None and at in places.values() else was for at, was in enumerate(sources)]
        items = [
            _inline(item) if was is None else _merged(kept[was], old[was], item)
            for was, item in zip(sources, new, strict=True)
        ]
        comments = {at: kept.ca.items[was] for at, was in enumerate(sources) if was in kept.ca.items}
        list.__setitem__(kept, slice(None), items)
        kept.ca.items.clear()
        kept.ca.items.update(comments)
        return kept
    return _inline(new)


def _inline(value: Any) -> Any:
    if not isinstance(value, dict | list):
        return value
    made = CommentedMap(value) if isinstance(value, dict) else CommentedSeq(value)
    made.fa.set_flow_style()
    return made
