import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing
from decimal import Decimal
from pathlib import Path
from typing import ClassVar, Literal

import polars as pl
import sqlalchemy as sa
from pydantic import Field

from noeva_dagster.clients.database_options import DatabaseOptions
from noeva_dagster.clients.databases import parsed_url
from noeva_dagster.clients.tables.transaction import Transaction, require_supported
from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.onward import Keeping
from noeva_dagster.engine.position import StepPosition
from noeva_dagster.engine.protocols import Addressed, Asking, Delivery, Linked, StartsRecords, Stateful, Way
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import Inflow, Outcome, Step
from noeva_dagster.model.errors import OptionError, StepError
from noeva_dagster.model.field_references import DELIVERED_BY_NAME, Reference
from noeva_dagster.model.options import Count, Names, NamesOrMap, Text, as_map
from noeva_dagster.model.records import KEY, ORIGIN, Kind, Record, file_id_of, file_origin, same_record
from noeva_dagster.model.time_limit import TimeLimited
from noeva_dagster.state.batches import Batches
from noeva_dagster.state.manifest import Manifest, Output
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.steps.load.job import Job
from noeva_dagster.steps.load.ledger import LEDGER
from noeva_dagster.steps.load.load_input import LoadInput
from noeva_dagster.steps.load.outcomes import outcomes_of
from noeva_dagster.steps.load.plan import ADD, NEW_TOTALS, REPLACE
from noeva_dagster.steps.write.guards import ShrinkLimit, per_cent

_CHOICES = {NEW_TOTALS: (ADD, REPLACE)}
_PASSED_OVER = "passed_over"  # in its note: the files whose rows a later run's table stood in the way of
ONLY_NEW_ROWS = (
    "`replace` would leave the table with the new rows alone. Put a `merge` in between, or use another `mode`"
)


class Load(DatabaseOptions, TimeLimited, Delivery, Addressed, Linked, Stateful, Asking):
    """Puts rows into a table of SQLite or PostgreSQL, in one transaction, and makes the table if need be.

    Each record arrives once, however often it is run or replayed: the table `noeva_loads` beside it says what each file
    gave. A row that a constraint refuses, or whose number a column would round, is refused, and the others go in. The
    step reports how many rows were `inserted`, `updated`, `deleted` and `unchanged`.
    """

    action: Literal["load"] = "load"
    table: Text
    """Its name as the database has it. In PostgreSQL, `schema.table` names the schema too."""
    mode: Literal["append", "upsert", "replace"] = "append"
    """`append` adds rows, and touches none that others put there. `upsert` updates the row with the same `key`, or adds
    one. `replace` leaves the table with these rows alone."""
    key: Names = Field(default_factory=list)
    """For `upsert`: the columns of the primary key, or of a unique index. A row that lacks one, or repeats a key within
    its file, is refused. Between files the later wins."""
    columns: NamesOrMap | None = None
    """The fields to load, or a map from column to field. By default all, under their own names."""
    max_shrink: ShrinkLimit = "50%"
    """Refuses to leave this share fewer rows, or fewer still; or `off`. For `replace` that is the table's rows, and for
    `append` those of a snapshot or a `merge`. `noeva run --allow-shrink` overrides it once."""
    timeout_ms: Count = 3_600_000
    """For each attempt, waiting for locks included; 0 for none. A timeout is a failed step."""

    takes, gives, refuses = Kind.ROWS, Kind.ROWS, Kind.ROWS
    rehearses = True
    questions = _CHOICES
    example = "{name: stored, action: load, url: 'sqlite:///books.db', table: movements, mode: upsert, key: [id]}"
    field_references: ClassVar = {"columns": Reference.TITLES}

    def why_name_is_fixed(self, field_name: str) -> str | None:
        return None if self.columns else DELIVERED_BY_NAME

    def check_inflow(self, inflow: Inflow) -> None:
        if self.mode == "replace" and inflow.why_only_new:
            raise OptionError(f"{inflow.why_only_new}, so {ONLY_NEW_ROWS}", "mode")

    def check(self) -> None:
        super().check()
        if not self.is_in_vault:
            require_supported(parsed_url(self.url))
        if self.table.rpartition(".")[2].lower() in (LEDGER, ""):
            raise OptionError(f"expected a name, other than Noeva's own `{LEDGER}`", "table")
        if self.key and self.mode != "upsert":
            raise OptionError("is only for `mode: upsert`", "key")
        if self.mode == "upsert" and not self.key:
            raise OptionError("`upsert` needs a `key`", "mode")
        if len(set(self.key)) < len(self.key):
            raise OptionError("names a column twice", "key")
        if self.mode == "upsert" and "max_shrink" in self.model_fields_set:
            raise OptionError("is not for `mode: upsert`, where a key that a file lacks stays", "max_shrink")

    def places(self, working_dir: Path) -> dict[str, str]:
        is_known = not self.placeholders("url", "table")
        return {"destination": f"{self.address(working_dir)}#{self.table}"} if is_known else {}

    def keeping(self, way: Way) -> Keeping:
        return Keeping.BESIDE if self.mode == "append" else Keeping.LATEST

    def absorbs_copies(self, path: Sequence[Step]) -> bool:
        makes_totals = any(isinstance(step, StartsRecords) and step.gives is Kind.ROWS for step in path)
        return self.mode == "upsert" and not makes_totals

    def can_take_back(self, origin: str, position: StepPosition, run: RunContext) -> bool:
        """Totals of several new files can be made again only from all of them."""
        if not (position.sourcing.only_new and position.sourcing.has_totals):
            return True
        behind = (output.sources or () for output in self._manifest(run).outputs())
        return (origin,) in behind

    def holds(self, record: Record, outputs: Sequence[Output]) -> bool:
        """Totals are known by their step, and any other row by its file."""
        start = file_id_of(record[ORIGIN]) if record.get(KEY) else file_origin(record[ORIGIN])
        return any(output.name.startswith(start) for output in outputs)

    def passed_over(self, folder: RunFolder, since: RunFolder) -> Collection[str]:
        return list(folder.note(self.name).get(_PASSED_OVER, ()))

    def _manifest(self, run: RunContext) -> Manifest:
        return Manifest(run.home, run.pipeline, f"{self.url}#{self.table}", is_table=True)

    def successors(self, record: Record, folder: RunFolder) -> Iterator[tuple[str, pl.DataFrame]]:
        yield self.name, same_record(folder.scan(self.name), record)

    def passage(self, successor: Record) -> str:
        return f"loaded into {self.table}"

    def outcomes(self, batches: Batches, context: StepContext) -> Iterator[Outcome]:
        """The transaction stays open until the refusals are known not to fail the step."""
        run = context.run
        if self.mode == "replace" and context.position.sourcing.only_new:  # which a param may have chosen
            raise StepError(f"its input is only what is new, so {ONLY_NEW_ROWS}")
        url = self._supported_url(run)
        target = f"{self.url}#{self.table}"
        with ExitStack() as stack:
            load_input = LoadInput(batches, as_map(self.columns or []), context, stack)
            job = Job(load_input, self.mode, self.key, self._shrink_limit(run), target, self._manifest(run), context)
            undoing = stack.enter_context(ExitStack())
            undoing.callback(job.copies.undo)
            makes_file = load_input.height > 0 and not run.is_dry
            transaction = stack.enter_context(closing(Transaction(url, self.table, self.limit_ms, makes_file)))
            loading = transaction.do(job.load)

            confirmed = threading.Event()
            yield from outcomes_of(loading, self.places(run.paths.working) | loading.figures, confirmed.set)
            if job.is_passed_over:
                run.folder.save_note(self.name, {_PASSED_OVER: list(context.source_files)})
            if not confirmed.is_set():
                return
            if run.is_dry:
                job.report_dry_run(self.table)
                return
            run.require_lock()
            undoing.pop_all()  # a commit that fails may yet have been made
            with job.noted():
                transaction.commit()
            job.copies.remove(job.needless)

    def _supported_url(self, run: RunContext) -> sa.URL:
        """`check` cannot look at a URL that is in the vault."""
        try:
            url = self.revealed_url(run.secrets, run.paths.working)
            require_supported(url)
        except OptionError as error:
            raise StepError(f"the vault's `{self.url}`: {error}") from None
        return url

    def _shrink_limit(self, run: RunContext) -> Decimal | None:
        return None if run.options.allow_shrink else per_cent(self.max_shrink)
