"""The built-in layouts. Loading them all would take longer than most runs, so only those that may fit a file are."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl
import yaml

from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.yaml_file import Document
from noeva_dagster.state.kept_layouts import KeptLayouts, LayoutText
from noeva_dagster.steps.parse.fitting import Fit, fitting
from noeva_dagster.steps.parse.layouts import BUILTIN, LoadedLayout, load_layout

FOLDER = Path(__file__).parent / BUILTIN
_MONEY = pl.Decimal(38, 2)
# Rows have these fields and no others, whichever layouts a release has.
FIELDS: Mapping[str, pl.DataType] = {
    "account": pl.String(),
    "currency": pl.String(),
    "date": pl.Date(),
    "value_date": pl.Date(),
    "amount": _MONEY,
    "counterparty": pl.String(),
    "counterparty_account": pl.String(),
    "description": pl.String(),
    "reference": pl.String(),
    "id": pl.String(),
    "status": pl.String(),
    "balance": _MONEY,
    "opening": _MONEY,
    "closing": _MONEY,
}
_HEAD = 16_000  # bytes in which a header must lie


@cache
def builtin_texts() -> Sequence[LayoutText]:
    return [LayoutText(path.stem, path.read_text(encoding="utf-8")) for path in sorted(FOLDER.glob("*.yaml"))]


@cache
def written(layout: LayoutText) -> Mapping[str, Any]:
    """Returns the layout as plain data, unchecked. This loader is ten times as fast as that of definitions."""
    return dict(yaml.load(layout.text, yaml.CSafeLoader))


@cache
def loaded(layout: LayoutText) -> LoadedLayout:
    document = Document.parse(layout.text, Path(BUILTIN, f"{layout.name}.yaml"))
    return load_layout(layout.name, document).as_builtin(layout, FIELDS)


@cache
def _header_words(layout: LayoutText) -> Sequence[bytes]:
    """Returns the words that a CSV file must have to fit. They are ASCII, which the usual encodings write alike."""
    parse = written(layout)["parse"]
    if parse["format"] != "csv" or parse.get("header") is False:
        return []
    columns = parse.get("columns", [])
    sources = columns.values() if isinstance(columns, dict) else columns
    names = " ".join(source for source in sources if isinstance(source, str))
    return list(dict.fromkeys(re.findall(rb"[a-z0-9]+", names.encode().lower())))


class FileStart:
    """The start of a file, by which most layouts are ruled out before they are loaded."""

    def __init__(self, stream: BinaryIO) -> None:
        stream.seek(0)
        self._text = stream.read(_HEAD).replace(b"\0", b"").lower()  # which leaves the ASCII of UTF-16

    def candidates(self, layouts: Iterable[LayoutText]) -> list[LoadedLayout]:
        return [loaded(layout) for layout in layouts if all(word in self._text for word in _header_words(layout))]

    def near_misses(self, layouts: Iterable[LayoutText]) -> list[LoadedLayout]:
        """Returns the layouts of whose words the file has most, for the message that none fits."""
        near = []
        for layout in layouts:
            words = _header_words(layout)
            if sum(word in self._text for word in words) > 0.75 * len(words):
                near.append(loaded(layout))
        return near


class Library:
    """The built-in layouts as one step has them: its kept copies stand before those of this release."""

    def __init__(self, kept: KeptLayouts, own_names: Iterable[str]) -> None:
        self.kept = kept
        self._own_names = set(own_names)
        self._versions: dict[str, list[LayoutText]] = {}  # by name, oldest first
        for layout in dict.fromkeys([*kept.files_by_layout, *builtin_texts()]):
            if layout.name not in self._own_names:
                self._versions.setdefault(layout.name, []).append(layout)

    def in_turn(self, file: str) -> Iterator[list[LayoutText]]:
        """Yields the sets of layouts to try on the file with this content, one set after the other."""
        known = self.kept.by_file.get(file)
        if known and known.name not in self._own_names:
            yield [known]
        yield [versions[0] for versions in self._versions.values()]
        for versions in self._versions.values():  # for a bank that has changed its export since
            yield from ([later] for later in versions[1:])

    def versions_of(self, name: str) -> list[LoadedLayout]:
        return list(map(loaded, self._versions.get(name, [])))

    def newest(self) -> list[LayoutText]:
        return [versions[-1] for versions in self._versions.values()]


def fitting_builtin(stream: BinaryIO, name: str) -> Fit | None:
    """Returns the one layout of this release that fits the file, whose name is `name`. Gives None if there is none.

    The fit has `date_orders` if the file's dates leave their order open.
    """
    try:
        return fitting(FileStart(stream).candidates(builtin_texts()), stream, name)
    except UnreadableFile:
        return None
    finally:
        stream.seek(0)
