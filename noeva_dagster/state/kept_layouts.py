"""A copy of each built-in layout that has read a file, so that a later release reads that file in the same way."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from noeva_dagster.model.errors import NoevaError
from noeva_dagster.state.home import Home
from noeva_dagster.state.staging import staged


class LayoutText(NamedTuple):
    name: str
    text: str


class KeptLayouts:
    """The copies of one step, in one file that lists with each the files that it has read."""

    def __init__(self, home: Home, pipeline: str, step_key: str) -> None:
        self._path = home.store / "layouts" / pipeline / f"{step_key}.json"

    @cached_property
    def files_by_layout(self) -> dict[LayoutText, list[str]]:
        """Holds the layouts in the order of their first use. A file is named by its content."""
        if not self._path.exists():
            return {}
        try:
            entries = json.loads(self._path.read_bytes())
            return {LayoutText(entry["name"], entry["text"]): entry["files"] for entry in entries}
        except (ValueError, KeyError, TypeError):
            advice = "restore it from a backup, or remove it to read every file by this release's layouts"
            raise NoevaError(f"{self._path} is damaged; {advice}") from None

    @cached_property
    def by_file(self) -> dict[str, LayoutText]:
        return {file: layout for layout, files in self.files_by_layout.items() for file in files}

    def add(self, by_file: Mapping[str, LayoutText]) -> None:
        new = {file: layout for file, layout in by_file.items() if file not in self.by_file}
        if not new:
            return
        self.by_file.update(new)
        for file, layout in new.items():
            self.files_by_layout.setdefault(layout, []).append(file)
        entries = [layout._asdict() | {"files": files} for layout, files in self.files_by_layout.items()]
        with staged(self._path) as path:
            path.write_text(json.dumps(entries), encoding="utf-8")
