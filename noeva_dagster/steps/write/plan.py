"""What a delivery would change at its destination, given what is known to be there."""

from collections.abc import Collection, Iterator

import polars as pl

from noeva_dagster.engine.context import RunContext, StepPosition
from noeva_dagster.model.records import BLOB, DROPPED_STREAM, OFFSET, ORIGIN, RECORDS, digest, file_origin
from noeva_dagster.state.deliveries import SCHEMA
from noeva_dagster.state.due import uncommitted_arrivals
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.tables import executions

AT = "at"  # a file's position among the step's records
OWN = "own"  # the SHA-256 of what the same arrival gave under that name before
DIFFERS = pl.col("sha256") != pl.col("sha256_before")


class DeliveryPlan:
    """`due` has a row for each file, with the columns of the delivery that it meets as `…_before`."""

    def __init__(
        self, files: pl.DataFrame, earlier: pl.DataFrame, step: str, position: StepPosition, run: RunContext
    ) -> None:
        self.files, self.earlier, self._step, self._position, self._run = files, earlier, step, position, run
        # After a `merge`, a replay gives today's state, which stands for later arrivals too.
        arrival, is_todays = pl.col("arrival"), position.after_merge and run.is_replay
        self._own = earlier.filter(arrival >= run.arrival if is_todays else arrival == run.arrival, step=step)
        moved = dict(self._own.drop_nulls("version_of").select("version_of", "name").iter_rows())
        own = self._own.select("name", pl.col("sha256").alias(OWN))
        facts = self._facts(files, run.folder.run_id, run.arrival).with_row_index(AT)
        facts = facts.with_columns(pl.col("name").replace(moved)) if moved else facts
        self.due = (
            facts.join(earlier, on="name", how="left", suffix="_before", maintain_order="left")
            .join(own, on="name", how="left", maintain_order="left")
            .with_columns(is_later=(pl.col("arrival_before") > run.arrival).fill_null(False) & pl.col(OWN).is_null())
        )
        self.left = self.due.clear()  # files that a later run's delivery stands in the way of
        self.withdrawn = self._own.filter(~pl.col("name").is_in(self.due["name"].implode()))

    def without(self, positions: Collection[int]) -> None:
        self.due = self.due.filter(~pl.col(AT).is_in(list(positions)))

    def leave_later(self) -> None:
        self.left = self.due.filter("is_later", DIFFERS)
        self.without(self.left[AT])

    def own_those_of_failed_runs(self) -> None:
        """A failed run's files are taken again, and what it had sent of them must not be added a second time."""
        failed = uncommitted_arrivals(self._run.home.operations.runs(self._run.pipeline))
        was_sent = pl.col("arrival_before").is_in(list(failed)) & ~DIFFERS
        self.due = self.due.with_columns(pl.coalesce(pl.when(was_sent).then("sha256"), OWN).alias(OWN))

    def to_record(self) -> pl.DataFrame:
        """An older run that delivers the same bytes again does not make the delivery older."""
        return self.due.filter(~pl.col("is_later") | DIFFERS).select(SCHEMA.names())

    def restored(self, destination: str) -> pl.DataFrame:
        """For each withdrawn name, what an earlier arrival had made under it, if its run is kept."""
        found = [self.due.select(*SCHEMA, "size", BLOB, OFFSET, OWN).clear()]
        wanted = self.withdrawn.select("name", pl.col("sha256").alias(OWN))
        for folder, arrival, files in self._made_before(destination) if wanted.height else ():
            found.append(self._facts(files, folder.run_id, arrival).join(wanted, on="name"))
            if (wanted := wanted.join(found[-1], on="name", how="anti")).is_empty():
                break
        return pl.concat(found, how="diagonal")

    def _made_before(self, destination: str) -> Iterator[tuple[RunFolder, int, pl.DataFrame]]:
        run = self._run
        runs = run.home.operations.runs(run.pipeline, executions.c.arrival < run.arrival, executions.c.delivered)
        for arrival, run_id in sorted({row["arrival"]: row["id"] for row in reversed(runs)}.items(), reverse=True):
            name = (folder := run.home.run_folder(run.pipeline, run_id)).name_of(self._step)
            if folder.note(name).get("destination") == destination:
                streams = filter(folder.has_records, (name, name + DROPPED_STREAM))
                files = (folder.records(stream) for stream in streams)
                yield from ((folder, arrival, each.drop_nulls(BLOB)) for each in files if BLOB in each.columns)

    def _facts(self, files: pl.DataFrame, run_id: str, arrival: int) -> pl.DataFrame:
        origins, sources = (
            pl.col(ORIGIN).cast(pl.String),
            self._position.source_files() if self._position.only_new else {},
        )
        known = ((origin, sources.get(file_origin(origin))) for origin in (files[ORIGIN].unique() if sources else ()))
        inputs = {origin: digest(source.step, source.name) for origin, source in known if source}
        return files.select(
            *("name", "sha256", pl.selectors.by_name("size", BLOB, OFFSET, require_all=False)),
            pl.col(RECORDS) if files.schema.get(RECORDS) == pl.Int64 else pl.lit(None, pl.Int64).alias(RECORDS),
            slot=origins.str.split("-").list.first(),
            input=origins.replace_strict(inputs, default=None, return_dtype=pl.String),
            step=pl.lit(self._step),
            run_id=pl.lit(run_id),
            arrival=pl.lit(arrival, pl.Int64),
            version_of=pl.lit(None, pl.String),
        )
