"""A draft of a definition: checked, shown as a difference, and saved only over the text that it was made from."""

import codecs
import difflib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from noeva_dagster.console.page_request import PageRequest
from noeva_dagster.definition.loading import checked, load_pipeline
from noeva_dagster.definition.lock import Lock
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.definition.rewriting import with_step_changed, with_version
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import digest
from noeva_dagster.model.yaml_file import Document
from noeva_dagster.orchestration.serving import reload_dagster
from noeva_dagster.runs.lock import locked_if_free
from noeva_dagster.state.home import Home
from noeva_dagster.state.staging import staged

# All that the console may change. None of it is a command, a program, code or a place.
_CHANGEABLE = {
    "parse": {"columns", "delimiter", "encoding", "sheet", "header"},
    "validate": {"fields"},
    "rules": {"rules"},
}


class Draft:
    def __init__(self, pipeline: Pipeline, *attachments: str) -> None:
        if pipeline.is_sealed or pipeline.file is None:
            raise NoevaError("This definition is sealed, so it can be neither shown nor changed here.")
        self.file, self._folder = pipeline.file, pipeline.folder
        self._old = {path: _text(path) for path in (self.file, *(self._folder / name for name in attachments))}
        self.texts = dict(self._old)
        self.seen = digest(*self._old.values())
        self.written = checked(Document.parse(self._old[self.file], self.file))
        plans = Lock.of(self.written).plans
        self.next_version = max(*plans, self.written.version) + 1 if self.written.version in plans else None

    def require_unchanged_since(self, seen: str) -> None:
        if seen != self.seen:
            raise NoevaError("The definition has changed since this page was opened. Reload it, and edit again.")

    def step(self, name: str) -> dict[str, Any]:
        """As written."""
        assert self.written.document
        return dict(self.written.document.data["steps"][self.written.graph.position(name)])

    def change(self, name: str, changes: Mapping[str, Any]) -> None:
        graph = self.written.graph
        assert changes.keys() <= _CHANGEABLE[graph.steps[name].action]
        self.texts[self.file] = with_step_changed(self.texts[self.file], self.file, graph.position(name), changes)

    def pipeline(self) -> Pipeline:
        """With the changes to its own file, and its default params."""
        return Pipeline.from_document(Document.parse(self.texts[self.file], self.file)).bind()

    def difference(self) -> Iterator[str]:
        for path, text in self.texts.items():
            if lines := list(difflib.unified_diff(self._old[path].split("\n"), text.split("\n"), lineterm="", n=2)):
                yield from (f"@{path.name}", *("…" if line.startswith("@") else line for line in lines[3:]))

    def save(self, change: str) -> None:
        if self.next_version:
            if not change.strip():
                raise NoevaError(f"The plan is locked. Say what changed, to make this version {self.next_version}.")
            self.texts[self.file] = with_version(self.texts[self.file], self.file, self.next_version, change.strip())
        self.pipeline()
        with locked_if_free(Home.of(self._folder), self.written.name) as is_free:
            if not is_free:
                raise NoevaError("The pipeline is running. Save again once it has ended.")
            self.require_unchanged_since(digest(*map(_text, self._old)))
            for path, text in self.texts.items():
                if text != self._old[path]:
                    _replace(path.resolve(), text)
            if self.next_version:
                Lock.of(load_pipeline(self.file)).record()


def reviewed(request: PageRequest, draft: Draft) -> dict[str, Any]:
    """What `review.html` shows of a draft that is valid. It is saved if the visitor asked for that."""
    difference, problem = list(draft.difference()), None
    shown = digest(*difference)
    if request.form.get("do") == "save" and difference:
        try:
            if request.form.get("shown") != shown:
                raise NoevaError("This is the difference as it now stands. Look at it, and save again.")
            draft.save(request.form.get("change", ""))
            return {"saved": "reloaded" if reload_dagster(request.workspace.dagster) else "saved"}
        except NoevaError as error:
            problem = str(error)
    return {"difference": difference, "shown": shown, "version": draft.next_version, "problem": problem}


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")


def _replace(path: Path, text: str) -> None:
    old = path.read_bytes()
    encoding = "utf-8-sig" if old.startswith(codecs.BOM_UTF8) else "utf-8"
    with staged(path) as file:
        file.write_text(text, encoding, newline="\r\n" if b"\r\n" in old else "\n")
        shutil.copymode(path, file)
