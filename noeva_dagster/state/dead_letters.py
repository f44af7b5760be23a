"""Dead letters: Parquet in each run's folder, with their state in the operations database."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime

import polars as pl

from noeva_dagster.records import FAULT, FILE, KEY, LINE, ORIGIN, ROW, TEXT, column, digest, fields_of, slot_of
from noeva_dagster.refusals import ERRORS
from noeva_dagster.state.home import Home
from noeva_dagster.state.operations import Operations, Rows

SCHEMA = pl.Schema(
    {
        "id": pl.String(),
        "pipeline": pl.String(),
        "step": pl.String(),
        "run_id": pl.String(),
        "at": pl.Datetime("us", "UTC"),
        "file": pl.String(),
        "row": pl.UInt32(),
        "line": pl.UInt32(),
        "code": pl.String(),
        "message": pl.String(),
        "errors": ERRORS,
        "record": pl.String(),  # JSON
        "details": pl.String(),  # JSON
        "state": pl.String(),
    }
)


def settle(operations: Operations, pipeline: str, run_id: str, origins: Callable[[], Mapping[str, bool]]) -> None:
    """After a run that took these files all the way, its own dead letters are the only open ones for them.

    `origins` says of each whether it replaces the earlier file of its name.
    """
    earlier = [batch for batch in operations.batches(pipeline=pipeline, state="open") if batch["run_id"] != run_id]
    current = {slot_of(origin): (origin, replaces) for origin, replaces in origins().items()} if earlier else {}
    states = {}
    for batch in earlier:
        origin, replaces = current.get(slot_of(batch["origin"]), (None, False))
        if origin and batch["origin"].startswith(origin):
            states[batch["id"]] = "resolved"
        elif replaces:
            states[batch["id"]] = "superseded"
    operations.set_batch_states(states)


class DeadLetters:
    def __init__(self, home: Home, pipeline: str) -> None:
        self._home, self._pipeline = home, pipeline

    def add(self, run_id: str, step: str, refused: Sequence[pl.DataFrame]) -> None:
        parts = [self._letters(run_id, step, records) for records in refused if not records.is_empty()]
        letters = pl.concat(parts).collect()
        self._home.run_folder(self._pipeline, run_id).save_dead_letters(step, letters)
        counts = letters.group_by(ORIGIN, maintain_order=True).len()
        self._home.operations.add_batches(self._pipeline, run_id, step, dict(counts.iter_rows()))

    def open(self) -> pl.LazyFrame:
        """Each open dead letter once, as the latest run saw it."""
        return self._load(self._open_batches()).unique("id", keep="last", maintain_order=True)

    def of_run(self, run_id: str) -> pl.LazyFrame:
        batches = self._home.operations.batches(pipeline=self._pipeline, run_id=run_id)
        letters = self._load(batches)
        if all(batch["state"] == "open" for batch in batches):
            return letters
        # A record that later runs refused again has the state of its latest dead letter.
        files = {(batch["step"], batch["origin"]) for batch in batches}
        every = self._home.operations.batches(pipeline=self._pipeline)
        latest = self._load([batch for batch in every if (batch["step"], batch["origin"]) in files])
        states = latest.select("id", "state").unique("id", keep="last", maintain_order=True)
        return letters.drop("state").join(states, on="id", maintain_order="left")

    def _open_batches(self) -> Rows:
        return self._home.operations.batches(pipeline=self._pipeline, state="open")

    def _load(self, batches: Rows) -> pl.LazyFrame:
        states: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for batch in batches:
            states[batch["run_id"], batch["step"]][batch["origin"]] = batch["state"]
        parts = [
            self._home.run_folder(self._pipeline, run_id)
            .dead_letters(step)
            .filter(pl.col(ORIGIN).is_in(list(state_by_origin)))
            .with_columns(state=pl.col(ORIGIN).replace_strict(state_by_origin))
            .select(SCHEMA.names())
            for (run_id, step), state_by_origin in states.items()
        ]
        return pl.concat(parts) if parts else pl.LazyFrame(schema=SCHEMA)

    def _letters(self, run_id: str, step: str, refused: pl.DataFrame) -> pl.LazyFrame:
        origin = pl.col(ORIGIN).cast(pl.String)
        arrived = [*fields_of(refused), *([TEXT] if TEXT in refused.columns else [])]
        return refused.lazy().select(
            origin,
            pl.col(FAULT).struct.field("code", "message", "errors", "details"),
            id=letter_ids(self._pipeline, step, refused),
            pipeline=pl.lit(self._pipeline),
            step=pl.lit(step),
            run_id=pl.lit(run_id),
            at=pl.lit(datetime.now(UTC).replace(microsecond=0)),
            file=pl.col(FILE).cast(pl.String),
            row=ROW,
            line=LINE,
            record=_as_json(arrived),
        )


def letter_ids(pipeline: str, step: str, records: pl.DataFrame) -> pl.Expr:
    prefixes = {origin: digest(pipeline, step, origin) for origin in records[ORIGIN].unique()}
    within = pl.col(ROW).fill_null(0).cast(pl.String)
    if KEY in records.columns:
        within = pl.coalesce(pl.lit(pl.Series([key and digest(key) for key in records[KEY]], dtype=pl.String)), within)
    return pl.format("{}-{}", pl.col(ORIGIN).cast(pl.String).replace_strict(prefixes), within)


def _as_json(fields: Collection[str]) -> pl.Expr:
    return pl.struct(column(name) for name in fields).struct.json_encode() if fields else pl.lit("{}")
