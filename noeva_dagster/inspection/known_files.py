"""Tries the library of layouts on a file, before anything is inferred from it."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl

from noeva_dagster.inspection.report import first_rows, indented
from noeva_dagster.model.errors import counted, printable
from noeva_dagster.model.records import LINE, ROW, alike
from noeva_dagster.steps.parse.library import fitting_builtin


class KnownFile(NamedTuple):
    """Describes a file that a built-in layout reads."""

    name: str
    layout: str
    text: str  # of the layout
    rows: pl.DataFrame  # those that pass, typed
    refused: int
    is_date_order_open: bool

    def comments(self, shown: int) -> Iterator[str]:
        lines = [f"{self.name}: {counted(self.rows.height, 'row')}, by the built-in layout `{self.layout}`", ""]
        if self.is_date_order_open:
            lines.append("Its dates do not show whether the day or the month is first, so a run will ask.")
        else:
            names = [name for name in ("date", "description", "amount", "balance", "status") if name in self.rows]
            lines += [*first_rows(self.rows.head(shown), names), ""]
        if self.refused:
            lines.append(f"This would refuse {self.refused:,}.")
        lines.append("For a proposal from the file alone, give --no-library.")
        return (printable(f"# {line}".rstrip()) for line in lines)

    def as_steps(self, shown: int) -> str:
        step = ["- name: rows", *indented(["action: parse", "layouts: [builtin]"])]
        return "\n".join([*self.comments(shown), *indented(step)])


def known_file(path: Path) -> KnownFile | None:
    """Gives None unless a built-in layout fits the header and reads most rows. Another bank may have its headings."""
    with path.open("rb") as stream:
        fit = fitting_builtin(stream, path.name)
        if fit is None or fit.layout.builtin is None:
            return None
        layout = next(iter(fit.date_orders.values())) if fit.date_orders else fit.layout
        found = layout.parse.read_rows(stream)
    if found.problem or not found.passed:
        return None
    texts = pl.concat(alike(found.passed), how="diagonal")
    verdict = layout.verdict(texts)
    rows = verdict.values.hstack(texts.select(ROW, LINE)[verdict.passed])
    refused = found.found - found.filtered - rows.height
    if refused >= rows.height:
        return None
    return KnownFile(path.name, layout.name, fit.layout.builtin.text, rows, refused, bool(fit.date_orders))
