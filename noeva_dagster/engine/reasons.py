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
        if self.count == 0:
            self._first = _first_in_words(faults)
        self.count += faults.height
        of_rows = faults.filter(pl.col(ROW).is_not_null(), pl.col("code") != UNREADABLE)
        self._files |= dict(of_rows.select(ORIGIN, FILE).unique(maintain_order=True).iter_rows())
        self._count_causes(faults)
        return self

    def _count_causes(self, faults: pl.DataFrame) -> None:
        groups = faults.with_row_index().group_by("code", "cause", maintain_order=True)
        causes = groups.agg(pl.len(), pl.col("index").head(_EXAMPLES))
        ranked = causes.sort(pl.col("code") == UNREADABLE, "len", descending=True, maintain_order=True)
        commonest = ranked.head(_CAUSES_KEPT)
        example = pl.concat_str(_PLACE, "found", separator=": ", ignore_nulls=True)
        examples = iter(faults[commonest["index"].explode()].select(example).to_series())
        for code, cause, count, positions in commonest.iter_rows():
            reason = self._reasons.setdefault((code, cause), Reason(code=code, cause=cause, count=0, examples=[]))
            reason.count += count
            new_examples = islice(examples, len(positions))
            reason.examples = [*reason.examples, *new_examples][:_EXAMPLES]

    def add_passed(self, records: pl.DataFrame) -> None:
        self._passed.update(records[ORIGIN].unique())

    def commonest_reasons(self) -> list[Reason]:
        """A whole file matters more than any number of rows."""
        return sorted(self._reasons.values(), key=lambda each: (each.code != UNREADABLE, -each.count))[:_REASONS]

    def files_wholly_refused(self) -> list[str]:
        return [name for origin, name in self._files.items() if origin not in self._passed][:_FILES]

    def in_one_line(self) -> str:
        """Words the error of a step that fails on a bad record."""
        if self.count == 1:
            return self._first
        return f"{self._first}; and {self.count - 1:,} more refused"


def _first_in_words(faults: pl.DataFrame) -> str:
    place, row, message = faults.head(1).select(_PLACE.alias("place"), ROW, "message").row(0)
    if row:
        place += f" (row {row})"
    return f"{place}: {message}"
