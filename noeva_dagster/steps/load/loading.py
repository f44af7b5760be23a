"""What every mode does: fits the rows to the table, keeps them, and brings the ledger up to date."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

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
        self.table, self.input, self.plan, self.copies = table, load_input, plan, copies
        self.context, self.target, self.key = context, target, key
        self.figures = Counter(dict.fromkeys(("inserted", "updated", "deleted", "unchanged"), 0))
        self.refused: Refusals = {}
        self.question: pl.DataFrame | None = None  # as a refused record; all rows wait for the answer
        self.dropped: dict[str, pl.Series] = {}  # by why, the positions of rows that another stands for

    def change_table(self) -> None:
        raise NotImplementedError

    def find_rivals(self) -> None:
        """Adds to the plan's `rivals`, where only the rows can show them."""

    def run(self) -> list[LoadEntry]:
        """The ledger's entries from now on."""
        self.find_rivals()
        if self.plan.rivals and not self._is_answered():
            return list(self.plan.others.values())
        if self.plan.left and len(left := self.positions_of(self.plan.left)):
            self.dropped[LATER] = left
        with ThreadPoolExecutor(1) as meanwhile:
            self._described = meanwhile.submit(self._describe)
            keeping = meanwhile.submit(self._keep)
            self.change_table()
            keeping.result()
        self._settle_unknown_loads()
        at = pl.Series(sorted(self.refused), dtype=pl.UInt32)
        refused = dict(self.input.index[at].group_by(SOURCE).agg(NTH).rows()) if len(at) else {}
        due = [replace(entry, refused=json.dumps(refused.get(source, []))) for source, entry in self.due.items()]
        return [*self.plan.others.values(), *due]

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
        """The plan's, with what their rows say. That is worked out while the first rows are sent."""
        return self._described.result()[0]

    def _describe(self) -> tuple[dict[str, LoadEntry], str]:
        prints, due = self.input.fingerprints(), dict(self.plan.due)
        new = []
        for source in sorted(due.keys() & prints.keys()):
            due[source] = replace(due[source], fingerprint=prints[source][0], row_count=prints[source][1])
            earlier = self.plan.earlier[source] if self.is_same(due[source]) else None
            if earlier and earlier.source == source and earlier.loaded and self.copies.has(earlier):
                due[source] = replace(due[source], kept=earlier.kept)
            else:
                new.append(source)
        name = digest(self.target, *(source + due[source].fingerprint for source in new))
        return due | {source: replace(due[source], kept=name) for source in new}, name

    def _keep(self) -> None:
        due, name = self._described.result()
        if sources := [source for source, entry in due.items() if entry.kept == name]:
            is_all = sum(due[source].row_count for source in sources) == self.input.height
            batches = (rows if is_all else rows.filter(pl.col(SOURCE).is_in(sources)) for rows in self.input.indexed())
            self.copies.save(name, (rows.drop(AT) for rows in batches))

    def is_same(self, entry: LoadEntry) -> bool:
        """Whether the file gave the same rows when it was last loaded."""
        return entry.source in self.plan.earlier and self.plan.earlier[entry.source].fingerprint == entry.fingerprint

    def positions_of(self, sources: Collection[str]) -> pl.Series:
        return self.input.index.filter(pl.col(SOURCE).is_in(list(sources)))[AT]

    def insert(self, rows: pl.DataFrame) -> None:
        self.refuse(rows, refused := self.table.insert(unmarked(rows)))
        self.figures["inserted"] += rows.height - len(refused)

    def refuse(self, rows: pl.DataFrame, refused: Refusals) -> None:
        self.refused.update(zip(rows[AT].gather(list(refused)), refused.values(), strict=True) if refused else ())

    def fitted(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The values of kept rows, as far as the table still has their columns."""
        named = ((values, self.table.column_for(values.name)) for values in unmarked(rows))
        return pl.DataFrame([values.alias(name) for values, name in named if name])


def files_of(entries: Sequence[LoadEntry]) -> str:
    return cut(", ".join(dict.fromkeys(entry.file or f"`{entry.reader}`" for entry in entries)), 300)


def home_is_older(table: str, entries: Sequence[LoadEntry], with_force: str) -> StepError:
    has_totals = any(not entry.file for entry in entries)
    by_hand = " If that does not help, the rows came out differently: delete the earlier ones by hand." * has_totals
    return StepError(
        f"{table} has rows from {files_of(entries)} that run {entries[0].run_id[:8]} loaded, and this home has no copy "
        "of them. It is older than the table, as after a restore, or was lost. Put back the input files that were "
        f"taken since, and make any fixes again.{by_hand} {with_force}, run once with --force"
    )
