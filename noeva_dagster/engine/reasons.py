"""Refusals, put briefly: each cause once, with its count and a few examples."""

from collections.abc import Sequence
from itertools import islice

import polars as pl

from noeva_dagster.model.records import FAULT, FILE, LINE, ORIGIN, ROW
from noeva_dagster.state.dead_letters import UNREADABLE
from noeva_dagster.state.summary import Reason

_REASONS, _EXAMPLES, _FILES = 10, 3, 20
_CAUSES_KEPT = 1000  # of one batch
_PLACE = pl.concat_str(pl.col(FILE).cast(pl.String), LINE, separator=", line ", ignore_nulls=True)


class RefusalCounter:
    def __init__(self) -> None:
        self.count = 0
        self._first = ""
        self._reasons: dict[tuple[str, str], Reason] = {}
        self._files: dict[str, str] = {}  # by origin, of which a row was refused
        self._passed: set[str] = set()

    def add(self, refused: Sequence[pl.DataFrame]) -> "RefusalCounter":
        if not any(part.height for part in refused):
            return self
        fault = pl.col(FAULT).struct.field("code", "cause", "found", "message")
        faults = pl.concat(part.lazy().select(FILE, ROW, LINE, ORIGIN, fault) for part in refused).collect()
        place, row, message = faults.head(1).select(_PLACE.alias("place"), ROW, "message").row(0)
        self._first = self._first or f"{place}{f' (row {row})' if row else ''}: {message}"
        self.count += faults.height
        rows = faults.lazy().filter(pl.col(ROW).is_not_null(), pl.col("code") != UNREADABLE)
        self._files |= dict(rows.select(ORIGIN, FILE).unique(maintain_order=True).collect().iter_rows())

        groups = faults.with_row_index().group_by("code", "cause", maintain_order=True)
        causes = groups.agg(pl.len(), pl.col("index").head(_EXAMPLES))
        ranked = causes.sort(pl.col("code") == UNREADABLE, "len", descending=True, maintain_order=True)
        example = pl.concat_str(_PLACE, "found", separator=": ", ignore_nulls=True)
        kept = ranked.head(_CAUSES_KEPT)
        examples = iter(faults[kept["index"].explode()].select(example).to_series())
        for code, cause, count, first in kept.iter_rows():
            reason = self._reasons.setdefault((code, cause), Reason(code=code, cause=cause, count=0, examples=[]))
            reason.count += count
            reason.examples = [*reason.examples, *islice(examples, len(first))][:_EXAMPLES]
        return self

    def add_passed(self, records: pl.DataFrame) -> None:
        self._passed.update(records[ORIGIN].unique())

    def commonest_reasons(self) -> list[Reason]:
        """A whole file matters more than any number of rows."""
        return sorted(self._reasons.values(), key=lambda each: (each.code != UNREADABLE, -each.count))[:_REASONS]

    def files_wholly_refused(self) -> list[str]:
        return [name for origin, name in self._files.items() if origin not in self._passed][:_FILES]

    def in_one_line(self) -> str:
        """For a step that fails on a bad record."""
        return self._first + (f"; and {self.count - 1:,} more refused" if self.count > 1 else "")
