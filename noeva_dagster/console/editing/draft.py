"""Unsaved changes to a definition, its layouts and its rules files. They are saved only over their own text."""

import codecs
import difflib
import json
import shutil
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from noeva_dagster.definition.loading import checked, load_pipeline
from noeva_dagster.definition.lock import Lock
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.definition.rewriting import as_yaml, plain, rewritten
from noeva_dagster.model.documents import json_text, read_json
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import digest
from noeva_dagster.model.yaml_file import Document
from noeva_dagster.runs.lock import locked_if_free
from noeva_dagster.security.sealed_files import with_unsaved
from noeva_dagster.state.staging import staged
from noeva_dagster.steps.parse.layouts import layout_files
from noeva_dagster.steps.parse.step import Parse
from noeva_dagster.steps.rules import Rules

CHANGED_MEANWHILE = "Someone has changed the pipeline since this page was opened. Reload it, and edit again."


class Draft:
    def __init__(self, pipeline: Pipeline) -> None:
        if pipeline.is_sealed or pipeline.file is None:
            raise NoevaError("This definition is sealed, so it can be neither shown nor changed here.")
        self.file, self.folder = pipeline.file, pipeline.folder
        self.written = checked(Document.parse(text := _text(self.file), self.file))
        self._old = {self.file: text} | {path: _text(path) for path in self._attached()}
        self.texts = dict(self._old)
        self.seen = digest(*self._old.values())
        plans = Lock.of(self.written).plans
        self.next_version = max(*plans, self.written.version) + 1 if self.written.version in plans else None

    def _attached(self) -> Iterator[Path]:
        for step in self.written.steps:
            if isinstance(step, Parse) and step.layouts:
                yield from layout_files(step.layouts, self.folder).values()
            elif path := self._rules_file(step.name):
                yield path

    def require_unchanged_since(self, seen: str) -> None:
        if seen != self.seen:
            raise NoevaError(CHANGED_MEANWHILE)

    def data(self, path: Path) -> Any:
        return Document.parse(self.texts[path], path).data

    def write(self, path: Path, data: dict[str, Any]) -> None:
        self.texts[path] = rewritten(self.texts[path], path, data) if path in self.texts else as_yaml(data)

    def step(self, name: str) -> dict[str, Any]:
        return dict(self.data(self.file)["steps"][self.written.graph.position(name)])

    def change(self, name: str, changes: Mapping[str, Any]) -> None:
        """A value of None removes its key."""
        data, at = self.data(self.file), self.written.graph.position(name)
        step = {key: value for key, value in {**data["steps"][at], **changes}.items() if value is not None}
        if json_text(plain(step)) != json_text(data["steps"][at]):
            self.write(self.file, data | {"steps": [*data["steps"][:at], step, *data["steps"][at + 1 :]]})

    def rules(self, step: str) -> list[dict[str, Any]]:
        document = read_json(self.texts[path]) if (path := self._rules_file(step)) else self.step(step)
        return list(document["rules"] if isinstance(document, dict) else document)

    def change_rules(self, step: str, rules: list[Any]) -> None:
        if (path := self._rules_file(step)) is None:
            self.change(step, {"rules": rules})
        elif json_text(plain(rules)) != json_text(self.rules(step)):
            self.texts[path] = _with_rules(self.texts[path], plain(rules))

    def _rules_file(self, name: str) -> Path | None:
        step = self.written.graph.steps[name]
        return self.folder / Path(step.rules_file).expanduser() if isinstance(step, Rules) and step.rules_file else None

    def pipeline(self) -> Pipeline:
        """With its default params. Its attachments have their changes only inside `with_unsaved`."""
        with with_unsaved(self.texts):
            return Pipeline.from_document(Document.parse(self.texts[self.file], self.file)).bind()

    def difference(self) -> Iterator[str]:
        for path, text in self.texts.items():
            old = self._old.get(path, "").splitlines()
            if lines := list(difflib.unified_diff(old, text.splitlines(), lineterm="", n=2)):
                yield from (f"@{path.name}", *("…" if line.startswith("@") else line for line in lines[3:]))

    def save(self, change: str) -> None:
        if self.next_version:
            if not change.strip():
                raise NoevaError(f"The plan is locked. Say what changed, to make this version {self.next_version}.")
            self._count_up(change.strip())
        self.pipeline()
        with locked_if_free(self.written.home, self.written.name) as is_free:
            if not is_free:
                raise NoevaError("The pipeline is running. Save again once it has ended.")
            self.require_unchanged_since(Draft(self.written).seen)
            for path, text in reversed(self.texts.items()):  # the definition last, since it names the others
                if text != self._old.get(path):
                    _replace(path.resolve(), text)
            if self.next_version:
                Lock.of(load_pipeline(self.file)).record()

    def _count_up(self, change: str) -> None:
        data = self.data(self.file)
        new = {"version": self.next_version, "changes": data.get("changes", {}) | {self.next_version: change}}
        before_steps = dict.fromkeys(list(data)[: list(data).index("steps")])
        self.write(self.file, before_steps | {key: None for key in new if key not in data} | data | new)


def _with_rules(text: str, rules: list[Any]) -> str:
    """A rule a line; one that was there already keeps its text."""
    old, document = {json_text(read_json(each)): each for each in _rule_texts(text)}, read_json(text)
    listed = "[\n" + ",\n".join(f"  {old.get(each, each)}" for each in map(json_text, rules)) + "\n]"
    if not isinstance(document, dict):
        return listed + "\n"
    entries = (f"{json_text(key)}: {listed if key == 'rules' else json_text(document[key])}" for key in document)
    return "{\n" + textwrap.indent(",\n".join(entries), "  ") + "\n}\n"


def _rule_texts(text: str) -> Iterator[str]:
    """Of a file that is a list."""
    end = 0
    while text.lstrip().startswith("[") and (start := text.find("{", end)) >= 0:
        end = json.JSONDecoder().raw_decode(text, start)[1]
        yield text[start:end]


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")


def _replace(path: Path, text: str) -> None:
    old = path.read_bytes() if path.exists() else b""
    encoding = "utf-8-sig" if old.startswith(codecs.BOM_UTF8) else "utf-8"
    with staged(path) as file:
        file.write_text(text, encoding, newline="\r\n" if b"\r\n" in old else "\n")
        if old:
            shutil.copymode(path, file)
