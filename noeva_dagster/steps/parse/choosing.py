"""Chooses a file's layout for a step: one of the user's own, or else one of the library."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import BinaryIO

from noeva_dagster.formats.rows import Rows
from noeva_dagster.model.errors import UnreadableFile
from noeva_dagster.model.records import DIALECT, ORIGIN, Record, content_of, without_table
from noeva_dagster.steps.parse.fitting import Fit, NoneFits, fitting
from noeva_dagster.steps.parse.layouts import Layouts, LoadedLayout, type_clash
from noeva_dagster.steps.parse.library import FileStart, Library


def content_name(file: Record) -> str:
    """Names a file, or a member of an archive, by its bytes alone."""
    return content_of(without_table(file[ORIGIN]))


class LayoutChoice:
    def __init__(self, own: Layouts, library: Library | None) -> None:
        self.own = own
        self.library = library

    def fit(self, file: Record, stream: BinaryIO, new_rows: Callable[[], Rows] = Rows) -> Fit:
        """Raises `UnreadableFile` unless one layout fits the file best."""

        def fit_among(layouts: Iterable[LoadedLayout]) -> Fit:
            in_dialect = [layout.with_dialect(file.get(DIALECT)) for layout in layouts]
            return fitting(in_dialect, stream, file["name"], new_rows)

        if self.library is None:
            return fit_among(self.own.values())
        with suppress(NoneFits):
            return fit_among(self.own.values())
        start = FileStart(stream)
        for layouts in self.library.in_turn(content_name(file)):
            with suppress(NoneFits):
                return self._with_types_checked(fit_among(start.candidates(layouts)))
        # This try says what the closest layout lacks.
        return self._with_types_checked(fit_among([*self.own.values(), *start.near_misses(self.library.newest())]))

    def _with_types_checked(self, fit: Fit) -> Fit:
        clash = type_clash(fit.layout, self.own)
        if clash:
            field, problem = clash
            raise UnreadableFile(f"the built-in layout `{fit.layout.name}` fits, but `{field}` {problem}")
        return fit

    def versions_of(self, name: str) -> list[LoadedLayout]:
        """Returns each way in which the layout of this name may have typed a row."""
        layouts = self.library.versions_of(name) if self.library else []
        if name in self.own:
            layouts = [self.own[name]]
        return [variant for layout in layouts for variant in layout.date_variants or [layout]]
