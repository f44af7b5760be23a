"""Unsaved changes to a definition, its layouts and its rules files."""

import codecs
import difflib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from noeva_dagster.console.editing.rules_file import with_rules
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
_DIFF_HEADER = 3  # lines: the two names, and the first range


class Draft:
    """Holds the text of each file with the changes so far. Nothing is written before `save`."""

    def __init__(self, pipeline: Pipeline) -> None:
        if pipeline.is_sealed or pipeline.file is None:
            raise NoevaError("This definition is sealed, so it can be neither shown nor changed here.")
        self.file = pipeline.file
        self.folder = pipeline.folder
        text = _read_text(self.file)
        self.saved = checked(Document.parse(text, self.file))  # the pipeline without the changes
        self._saved_texts = {self.file: text} | {path: _read_text(path) for path in self._attachments()}
        self.saved_digest = digest(*self._saved_texts.values())
        self.texts = dict(self._saved_texts)
        self.next_version: int | None = None  # only a locked plan needs one
        locked_versions = Lock.of(self.saved).plans
        if self.saved.version in locked_versions:
            self.next_version = max(locked_versions) + 1

    def _attachments(self) -> Iterator[Path]:
        for step in self.saved.steps:
            if isinstance(step, Parse) and step.layouts:
                yield from layout_files(step.layout_folders, self.folder).values()
            elif path := self._rules_file(step.name):
                yield path

    def require_unchanged_since(self, saved_digest: str) -> None:
        if saved_digest != self.saved_digest:
            raise NoevaError(CHANGED_MEANWHILE)

    def data(self, path: Path) -> Any:
        return Document.parse(self.texts[path], path).data

    def write(self, path: Path, data: dict[str, Any]) -> None:
        if path in self.texts:
            self.texts[path] = rewritten(self.texts[path], path, data)
        else:
            self.texts[path] = as_yaml(data)

    def step_options(self, name: str) -> dict[str, Any]:
        position = self.saved.graph.position(name)
        return dict(self.data(self.file)["steps"][position])

    def change_step(self, name: str, changes: Mapping[str, Any]) -> None:
        """Sets options of the step. A value of None removes its option."""
        data = self.data(self.file)
        steps = list(data["steps"])
        position = self.saved.graph.position(name)
        old = steps[position]
        new = {option: value for option, value in {**old, **changes}.items() if value is not None}
        if json_text(plain(new)) != json_text(old):
            steps[position] = new
            self.write(self.file, data | {"steps": steps})

    def rules(self, step: str) -> list[dict[str, Any]]:
        path = self._rules_file(step)
        document = read_json(self.texts[path]) if path else self.step_options(step)
        return list(document["rules"] if isinstance(document, dict) else document)

    def change_rules(self, step: str, rules: list[Any]) -> None:
        path = self._rules_file(step)
        if path is None:
            self.change_step(step, {"rules": rules})
        elif json_text(plain(rules)) != json_text(self.rules(step)):
            self.texts[path] = with_rules(self.texts[path], plain(rules))

    def _rules_file(self, name: str) -> Path | None:
        step = self.saved.graph.steps[name]
        if isinstance(step, Rules) and step.rules_file:
            return self.folder / Path(step.rules_file).expanduser()
        return None

    def pipeline(self) -> Pipeline:
        """Returns the changed pipeline with its default params, and raises if it is not valid.

        Layouts and rules files that are read later have their changes only inside `with_unsaved`.
        """
        with with_unsaved(self.texts):
            return Pipeline.from_document(Document.parse(self.texts[self.file], self.file)).bind()

    def difference(self) -> Iterator[str]:
        """Yields a unified diff, in which `@name` starts a file and `…` stands for lines that are left out."""
        for path, text in self.texts.items():
            old_lines = self._saved_texts.get(path, "").splitlines()
            diff = list(difflib.unified_diff(old_lines, text.splitlines(), lineterm="", n=2))
            if diff:
                yield f"@{path.name}"
            for line in diff[_DIFF_HEADER:]:
                yield "…" if line.startswith("@") else line

    def save(self, change_note: str) -> None:
        """Writes the changed files, unless someone else has changed any of them meanwhile."""
        if self.next_version:
            if not change_note.strip():
                raise NoevaError(f"The plan is locked. Say what changed, to make this version {self.next_version}.")
            self._add_version(change_note.strip())
        self.pipeline()  # raises if the draft is not valid
        with locked_if_free(self.saved.home, self.saved.name) as is_free:
            if not is_free:
                raise NoevaError("The pipeline is running. Save again once it has ended.")
            self.require_unchanged_since(Draft(self.saved).saved_digest)
            for path, text in reversed(self.texts.items()):  # the definition last, since it names the others
                if text != self._saved_texts.get(path):
                    _replace_file(path.resolve(), text)
            if self.next_version:
                Lock.of(load_pipeline(self.file)).record()

    def _add_version(self, change_note: str) -> None:
        data = self.data(self.file)
        changes = data.get("changes", {}) | {self.next_version: change_note}
        versioned = data | {"version": self.next_version, "changes": changes}
        # Keys that are new go just above the steps.
        keys = list(data)
        steps_at = keys.index("steps")
        new_keys = [key for key in versioned if key not in data]
        order = [*keys[:steps_at], *new_keys, *keys[steps_at:]]
        self.write(self.file, {key: versioned[key] for key in order})


def _read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")


def _replace_file(path: Path, text: str) -> None:
    """Keeps the old file's byte order mark, line ends and permissions."""
    old = path.read_bytes() if path.exists() else b""
    encoding = "utf-8-sig" if old.startswith(codecs.BOM_UTF8) else "utf-8"
    newline = "\r\n" if b"\r\n" in old else "\n"
    with staged(path) as file:
        file.write_text(text, encoding, newline=newline)
        if old:
            shutil.copymode(path, file)
