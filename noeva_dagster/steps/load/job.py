"""One load, from looking at the table to the last entry of the ledger."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal

from noeva_dagster.clients.tables.table import DatabaseTable, RowChange
from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.planner import Cause, DeliveryMark
from noeva_dagster.model.errors import StepError, printable
from noeva_dagster.model.records import file_id_of
from noeva_dagster.state.manifest import Manifest, Output, Presence
from noeva_dagster.state.summary import Change
from noeva_dagster.steps.load.append import Append, Replace
from noeva_dagster.steps.load.copies import LoadCopies
from noeva_dagster.steps.load.fitting import fit
from noeva_dagster.steps.load.ledger import LoadEntry, LoadLedger
from noeva_dagster.steps.load.load_input import LoadInput
from noeva_dagster.steps.load.loading import Loading
from noeva_dagster.steps.load.plan import ORIGINALS, LoadPlan
from noeva_dagster.steps.load.upsert import Upsert
from noeva_dagster.steps.write.guards import shrinks

_MODES: dict[str, type[Loading]] = {"append": Append, "upsert": Upsert, "replace": Replace}


class Job:
    def __init__(
        self,
        load_input: LoadInput,
        mode: str,
        key: Sequence[str],
        shrink_limit: Decimal | None,
        target: str,
        manifest: Manifest,
        context: StepContext,
    ) -> None:
        self._input = load_input
        self._mode = mode
        self._key = key
        self._shrink_limit = shrink_limit
        self._target = target
        self._manifest = manifest
        self._context = context
        self.copies = LoadCopies(context)
        self._noted: list[Output] = []  # what the home's manifest said before
        self._outputs: list[Output] = []  # what the table holds once the transaction is committed
        self._changes: list[RowChange] = []  # only a dry run looks for them
        self.is_passed_over = False  # a later run has replaced the table, and its rows stay
        self.needless: set[str] = set()  # the copies that no entry names any more

    def load(self, table: DatabaseTable) -> Loading:
        context = self._context
        ledger = LoadLedger(table, context.run.pipeline, context.run.home.profile, context.key)
        self._noted = [output for output in self._manifest.outputs() if output.step == context.key]
        plan = LoadPlan(self._entries(ledger, table), self._noted, set(self._input.files.values()), self._mode, context)
        if plan.later and self._mode == "replace":
            if not context.run.rerun.leaves_later:
                raise StepError(
                    f"these records would replace a later delivery: {table.name}, by run {plan.later.run_id}. Replay "
                    "that run or start a new one; or, to go back all the same, give --force"
                )
            self.is_passed_over = True
        self._input.assign(plan.sources)
        self._is_new = not table.columns
        key = fit(self._input, table, self._key)
        self._loading = _MODES[self._mode](table, self._input, plan, self.copies, context, self._target, key)
        entries = self._change(table)
        self._refuse_to_shrink(table.name, plan)
        self._outputs = [plan.as_output(entry) for entry in entries if entry.arrival != ORIGINALS]
        ledger.save(entries)
        table.check_deferred()
        self.needless = {entry.kept for entry in ledger.entries.values()} - {entry.kept for entry in entries}
        return self._loading

    def _change(self, table: DatabaseTable) -> list[LoadEntry]:
        """Changes the table, and returns the ledger's new entries. A dry run may watch which rows go and come."""
        run = self._context.run
        self._names = list(self._input.fields if self._input.height else table.columns)
        needs_changes = run.is_dry and (run.options.wants_diff or self._mode == "replace")
        if not (needs_changes and table.columns):
            return self._loading.run()
        with table.watching(self._names) as self._changes:
            return self._loading.run()

    def _refuse_to_shrink(self, table: str, plan: LoadPlan) -> None:
        figures = self._loading.figures
        if self._mode == "replace":
            self._require_enough(table, figures["deleted"], figures["inserted"])
        if self._mode != "append":
            return
        # An append is guarded where rows go only because a newer snapshot, or a merge, no longer has them.
        for source, old in plan.earlier.items():
            is_whole_state = self._context.position.sourcing.is_cumulative and not old.file and plan.is_known(old)
            if is_whole_state or plan.causes.get(source) is Cause.SUPERSEDED:
                name = old.file or f"`{old.reader}`"
                self._require_enough(f"the rows of {name} in {table}", old.loaded, self._rows_in_place_of(source, old))

    def _rows_in_place_of(self, source: str, old: LoadEntry) -> int:
        due = self._loading.due.values()
        return sum(new.row_count for new in due if file_id_of(new.source) == file_id_of(source) or new.file == old.file)

    def _require_enough(self, what: str, before: int, now: int) -> None:
        if self._shrink_limit is not None and shrinks(before, now, self._shrink_limit):
            raise StepError(
                f"{what} would shrink from {before:,} rows to {now:,}, and `max_shrink` is {self._shrink_limit}%. "
                "The table is left as it was. If this is right, run once with --allow-shrink"
            )

    @property
    def _has_touched_rows(self) -> bool:
        figures = self._loading.figures
        return figures.total() > figures["unchanged"]

    @contextmanager
    def noted(self) -> Iterator[None]:
        """Surrounds the commit, so that the home knows of a load whatever fails afterwards."""
        before = set(self._noted)
        after = set(self._outputs)
        names = {output.name for output in before}
        intended = [output._replace(presence=Presence.INTENDED) for output in after if output.name not in names]
        if intended or self._has_touched_rows:
            DeliveryMark(self._context).set()
        if intended:
            self._manifest.update((), intended)
        yield
        if before != after:
            self._manifest.update([*before, *intended], self._outputs)

    def _entries(self, ledger: LoadLedger, table: DatabaseTable) -> Mapping[str, LoadEntry]:
        """With `only_new`, an empty table may be one that others take rows from, and must not get them twice."""
        context = self._context
        run = self._context.run
        loaders = {entry.run_id for entry in ledger.entries.values() if entry.loaded}
        if not (loaders and table.is_empty()):
            return ledger.entries
        appends_new_files = self._mode == "append" and context.position.sourcing.only_new
        is_drained = table.columns and appends_new_files and not run.options.force
        if is_drained and loaders <= {*run.home.operations.run_ids(run.pipeline)}:
            if run.rerun.is_replay:
                context.warn(f"{table.name} was emptied, and gets no row a second time unless you give --force")
            return ledger.entries
        how = "emptied" if table.columns else "dropped"
        context.warn(f"{table.name} was {how} since the last load, so it starts again with this run's rows")
        return {}

    def report_dry_run(self, name: str) -> None:
        loading = self._loading
        is_changed = bool(self._changes) if self._mode == "replace" else self._has_touched_rows
        change: Change = "unchanged"
        if is_changed:
            change = "new" if self._is_new else "changed"
        dropped = sum(map(len, loading.dropped.values()))
        self._context.would_deliver(name, change, self._input.height - len(loading.refused) - dropped, self._diff)

    def _diff(self) -> Iterator[str]:
        yield f" {_line(self._names)}"
        for change in self._changes:
            sign = "-" if change.times < 0 else "+"
            yield from [sign + _line(change.values)] * abs(change.times)


def _line(values: Sequence[str | None]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(values)
    return printable(text.getvalue())
