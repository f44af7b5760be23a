"""What every mode does: fits the rows to the table, stores a copy, and brings the ledger up to date."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from noeva_dagster.clients.tables.columns import Refusals
from noeva_dagster.clients.tables.table import DatabaseTable
from noeva_dagster.engine.context import StepContext
from noeva_dagster.model.errors import StepError, cut
from noeva_dagster.model.records import ORIGIN, digest
from noeva_dagster.steps.load.copies import LoadCopies
from noeva_dagster.steps.load.ledger import LoadEntry
from noeva_dagster.steps.load.load_input import AT, NTH, SOURCE, LoadInput, unmarked
from noeva_dagster.steps.load.plan import LoadPlan

LATER = "a later run's delivery"


class _Described(NamedTuple):
    entries: dict[str, LoadEntry]  # those that are due, by source
    copy_name: str  # for the rows of which the store has no copy yet


class Loading:
    def __init__(
        self,
        table: DatabaseTable,
        load_input: LoadInput,
        plan: LoadPlan,
        copies: LoadCopies,
        context: StepContext,
        target: str,
        key: Sequence[str],
    ) -> None:
        """`target` tells the table from those of other databases."""
        self.table = table
        self.input = load_input
        self.plan = plan
        self.copies = copies
        self.context = context
        self.target = target
        self.key = key
        self.figures = Counter(dict.fromkeys(("inserted", "updated", "deleted", "unchanged"), 0))
        self.refused: Refusals = {}
        self.question: pl.DataFrame | None = None  # as a refused record; all rows wait for the answer
        self.dropped: dict[str, pl.Series] = {}  # by why, the positions of rows that another stands for

    def change_table(self) -> None:
        raise NotImplementedError

    def find_rivals(self) -> None:
        """Adds to the plan's `rivals`, where only the rows can show them."""

    def run(self) -> list[LoadEntry]:
        """Changes the table, and returns the entries that the ledger should have from now on."""
        self.find_rivals()
        if self.plan.rivals and not self._is_answered():
            return list(self.plan.others.values())
        if self.plan.left:
            left = self.positions_of(self.plan.left)
            if len(left):
                self.dropped[LATER] = left
        with ThreadPoolExecutor(1) as meanwhile:
            self._described = meanwhile.submit(self._describe)
            copying = meanwhile.submit(self._store_copy)
            self.change_table()
            copying.result()
        self._settle_unknown_loads()
        refused = self._refused_by_source()
        due = [replace(entry, refused=json.dumps(refused.get(source, []))) for source, entry in self.due.items()]
        return [*self.plan.others.values(), *due]

    def _refused_by_source(self) -> dict[str, list[int]]:
        if not self.refused:
            return {}
        positions = pl.Series(sorted(self.refused), dtype=pl.UInt32)
        return dict(self.input.index[positions].group_by(SOURCE).agg(NTH).rows())

    def _settle_unknown_loads(self) -> None:
        """A pass leaves them to its run, which may bring their files."""
        run = self.context.run
        if run.rerun.is_pass:
            return
        newer = self.plan.newer_than_home()
        if newer and not run.options.force:
            raise home_is_older(self.table.name, newer, "To go on without their dead letters and corrections")
        self.plan.accept_unknown()

    def _is_answered(self) -> bool:
        question = self.plan.question()
        first = next(records for _, records in self.input.records() if records.height).head(1)
        # The question stays with these files' totals, whatever files a later run has.
        waiting = first.with_columns(pl.lit(question.about, pl.Categorical).alias(ORIGIN))
        choice = self.context.answers.to(question, waiting.row(0, named=True))
        self.plan.settle(choice)
        if choice is None:
            self.question = question.as_refused(waiting)
        return choice is not None

    @property
    def due(self) -> dict[str, LoadEntry]:
        """Gives the plan's due entries with their fingerprints, which are worked out while the first rows are sent."""
        return self._described.result().entries

    def _describe(self) -> _Described:
        fingerprints = self.input.fingerprints()
        due = dict(self.plan.due)
        without_copy = []
        for source in sorted(due.keys() & fingerprints.keys()):
            found = fingerprints[source]
            entry = replace(due[source], fingerprint=found.digest, row_count=found.row_count)
            earlier = self._earlier_with_same_rows(entry)
            if earlier and earlier.source == source and earlier.loaded and self.copies.has(earlier):
                entry = replace(entry, kept=earlier.kept)
            else:
                without_copy.append(source)
            due[source] = entry
        copy_name = digest(self.target, *(source + due[source].fingerprint for source in without_copy))
        for source in without_copy:
            due[source] = replace(due[source], kept=copy_name)
        return _Described(due, copy_name)

    def _store_copy(self) -> None:
        due, copy_name = self._described.result()
        sources = [source for source, entry in due.items() if entry.kept == copy_name]
        if not sources:
            return
        batches = self.input.indexed()
        if sum(due[source].row_count for source in sources) != self.input.height:
            batches = (rows.filter(pl.col(SOURCE).is_in(sources)) for rows in batches)
        self.copies.save(copy_name, (rows.drop(AT) for rows in batches))

    def is_unchanged(self, source: str) -> bool:
        """Says whether the file is due, and gave the same rows when it was last loaded."""
        return source in self.due and self._earlier_with_same_rows(self.due[source]) is not None

    def _earlier_with_same_rows(self, entry: LoadEntry) -> LoadEntry | None:
        earlier = self.plan.earlier.get(entry.source)
        return earlier if earlier and earlier.fingerprint == entry.fingerprint else None

    def positions_of(self, sources: Collection[str]) -> pl.Series:
        return self.input.index.filter(pl.col(SOURCE).is_in(list(sources)))[AT]

    def insert(self, rows: pl.DataFrame) -> None:
        refused = self.table.insert(unmarked(rows))
        self.refuse(rows, refused)
        self.figures["inserted"] += rows.height - len(refused)

    def refuse(self, rows: pl.DataFrame, refused: Refusals) -> None:
        """Notes refusals, which come by position in `rows`, by position in the whole input."""
        if refused:
            positions = rows[AT].gather(list(refused))
            self.refused.update(zip(positions, refused.values(), strict=True))

    def drop(self, positions: pl.Series, why: str) -> None:
        if why in self.dropped:
            positions = pl.concat([self.dropped[why], positions])
        self.dropped[why] = positions

    def fitted(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Returns the values of copied rows, as far as the table still has their columns."""
        named = ((values, self.table.column_for(values.name)) for values in unmarked(rows))
        return pl.DataFrame([values.alias(name) for values, name in named if name])


def files_of(entries: Sequence[LoadEntry]) -> str:
    return cut(", ".join(dict.fromkeys(entry.file or f"`{entry.reader}`" for entry in entries)), 300)


def home_is_older(table: str, entries: Sequence[LoadEntry], with_force: str) -> StepError:
    has_totals = any(not entry.file for entry in entries)
    by_hand = ""
    if has_totals:
        by_hand = " If that does not help, the rows came out differently: delete the earlier ones by hand."
    return StepError(
        f"{table} has rows from {files_of(entries)} that run {entries[0].run_id[:8]} loaded, and this home has no copy "
        "of them. It is older than the table, as after a restore, or was lost. Put back the input files that were "
        f"taken since, and make any fixes again.{by_hand} {with_force}, run once with --force"
    )
