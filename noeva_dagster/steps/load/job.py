"""One load, from looking at the table to the last entry of the ledger."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from decimal import Decimal

from noeva_dagster.clients.tables.table import DatabaseTable
from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.planner import Cause, DeliveryMark
from noeva_dagster.model.errors import StepError, nearest, printable
from noeva_dagster.model.records import file_id_of
from noeva_dagster.state.manifest import Manifest, Output, Presence
from noeva_dagster.state.summary import Change
from noeva_dagster.steps.load.append import Append, Replace
from noeva_dagster.steps.load.copies import LoadCopies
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
        self.input, self._mode, self._key, self._shrink_limit = load_input, mode, key, shrink_limit
        self._target, self._context, self.copies = target, context, LoadCopies(context)
        self._manifest = manifest
        self._noted: list[Output] = []  # what the home's manifest said before
        self.is_passed_over = False  # a later run has replaced the table, and its rows stay
        self._outputs: list[Output] = []  # what the table holds once the transaction is committed
        self.needless: set[str] = set()  # the kept files that no entry names any more

    def load(self, table: DatabaseTable) -> Loading:
        context, run, given = self._context, self._context.run, self.input
        ledger = LoadLedger(table, run.pipeline, run.home.profile, context.key)
        noted = [output for output in self._manifest.outputs() if output.step == context.key]
        plan = LoadPlan(self._entries(ledger, table), noted, {*given.files.values()}, self._mode, context)
        if plan.later and self._mode == "replace" and not run.rerun.leaves_later:
            raise StepError(
                f"these records would replace a later delivery: {table.name}, by run {plan.later.run_id}. Replay "
                "that run or start a new one; or, to go back all the same, give --force"
            )
        given.assign(plan.sources)
        self._is_new = not table.columns
        key = self._fit(table)
        loading = self._loading = _MODES[self._mode](table, given, plan, self.copies, context, self._target, key)
        self._names = list(given.fields if given.height else table.columns)
        is_watched = run.is_dry and table.columns and (run.options.wants_diff or self._mode == "replace")
        with ExitStack() as stack:
            self._changes = stack.enter_context(table.watching(self._names)) if is_watched else []
            entries = loading.run()
        self._refuse_to_shrink(table.name, plan, loading)
        self._noted = noted
        self._outputs = [plan.as_output(entry) for entry in entries if entry.arrival != ORIGINALS]
        self.is_passed_over = self._mode == "replace" and plan.later is not None
        ledger.save(entries)
        table.check_deferred()
        self.needless = {entry.kept for entry in ledger.entries.values()} - {entry.kept for entry in entries}
        return loading

    def _refuse_to_shrink(self, table: str, plan: LoadPlan, loading: Loading) -> None:
        """An append is guarded where rows go only because a newer snapshot, or a merge, no longer has them."""
        counts = []
        if self._mode == "replace":
            counts.append((table, loading.figures["deleted"], loading.figures["inserted"]))
        for source, old in plan.earlier.items():
            is_whole_state = self._context.position.sourcing.is_cumulative and not old.file and plan.is_known(old)
            if self._mode == "append" and (is_whole_state or plan.causes.get(source) is Cause.SUPERSEDED):
                successors = (
                    new
                    for new in loading.due.values()
                    if file_id_of(new.source) == file_id_of(source) or new.file == old.file
                )
                what = f"the rows of {old.file or f'`{old.reader}`'} in {table}"
                counts.append((what, old.loaded, sum(new.row_count for new in successors)))
        for what, before, now in counts:
            if self._shrink_limit is not None and shrinks(before, now, self._shrink_limit):
                raise StepError(
                    f"{what} would shrink from {before:,} rows to {now:,}, and `max_shrink` is {self._shrink_limit}%. "
                    "The table is left as it was. If this is right, run once with --allow-shrink"
                )

    @contextmanager
    def noted(self) -> Iterator[None]:
        """Around the commit, so that the home knows of a load whatever fails afterwards."""
        before, after = set(self._noted), set(self._outputs)
        names = {output.name for output in before}
        intended = [output._replace(presence=Presence.INTENDED) for output in after if output.name not in names]
        figures = self._loading.figures
        if intended or figures.total() > figures["unchanged"]:
            DeliveryMark(self._context).set()
        if intended:
            self._manifest.update((), intended)
        yield
        if before != after:
            self._manifest.update([*before, *intended], self._outputs)

    def _entries(self, ledger: LoadLedger, table: DatabaseTable) -> Mapping[str, LoadEntry]:
        """With `only_new`, an empty table may be one that others take rows from, and must not get them twice."""
        context, run = self._context, self._context.run
        loaders = {entry.run_id for entry in ledger.entries.values() if entry.loaded}
        if not (loaders and table.is_empty()):
            return ledger.entries
        is_drained = (
            table.columns and self._mode == "append" and context.position.sourcing.only_new and not run.options.force
        )
        if is_drained and loaders <= {*run.home.operations.run_ids(run.pipeline)}:
            if run.rerun.is_replay:
                context.warn(f"{table.name} was emptied, and gets no row a second time unless you give --force")
            return ledger.entries
        how = "emptied" if table.columns else "dropped"
        context.warn(f"{table.name} was {how} since the last load, so it starts again with this run's rows")
        return {}

    def _fit(self, table: DatabaseTable) -> list[str]:
        """Makes the table, or gives the columns the names that it has for them. Returns those of the key."""
        given = self.input
        if not given.height:
            given.fields = {}
            return [table.column_for(name) or name for name in self._key]
        for name in (name for name in self._key if name not in given.fields):
            raise StepError(
                f"`key` names `{name}`, which is not among the columns to load; {nearest(name, given.fields)}"
            )
        if not table.columns:
            table.create(given.types, self._key)
        fields: dict[str, str] = {}
        for name, field in given.fields.items():
            if (column := table.column_for(name)) is None:
                raise StepError(
                    f"{table.name} has no column `{printable(name)}`. Add it, or choose the fields to load with "
                    f"`columns`; {nearest(name, table.columns)}"
                )
            if column in fields:
                raise StepError(f"`{fields[column]}` and `{field}` would both go into the column `{column}`")
            fields[column] = field
        given.fields, key = fields, [table.column_for(name) or name for name in self._key]
        if key and {*key} not in table.unique_keys:
            raise StepError(f"`upsert` needs a primary key or a unique index of {table.name} on just {', '.join(key)}")
        return key

    def tell(self, name: str) -> None:
        """What a dry run would have done."""
        figures = self._loading.figures
        is_changed = self._changes if self._mode == "replace" else figures.total() > figures["unchanged"]
        records = self.input.height - len(self._loading.refused) - sum(map(len, self._loading.dropped.values()))
        change: Change = "unchanged" if not is_changed else "new" if self._is_new else "changed"
        self._context.would_deliver(name, change, records, self._diff)

    def _diff(self) -> Iterator[str]:
        yield f" {_line(self._names)}"
        for times, row in self._changes:
            yield from [("-" if times < 0 else "+") + _line(row)] * abs(times)


def _line(values: Sequence[str | None]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="").writerow(values)
    return printable(text.getvalue())
