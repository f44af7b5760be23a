"""Dead letters: Parquet in each run's folder. Their state follows from their batch's, and from any correction."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property

import polars as pl
import sqlalchemy as sa

from noeva_dagster.records import (
    DEAD_STREAM,
    FAULT,
    FILE,
    KEY,
    LINE,
    ORIGIN,
    ROW,
    TEXT,
    TYPED,
    column,
    digest,
    fields_of,
    slot_of,
)
from noeva_dagster.refusals import ERRORS
from noeva_dagster.state.corrections import Correction, corrections_of
from noeva_dagster.state.home import Home
from noeva_dagster.state.operations import Operations, Rows
from noeva_dagster.state.tables import dead_letter_batches as batches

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
# What fixing and grouping need besides. `types` is JSON, of the fields that were no longer text.
WHOLE = pl.Schema(
    {
        **SCHEMA,
        "cause": pl.String(),
        "types": pl.String(),
        ORIGIN: pl.String(),
        KEY: pl.String(),
        TYPED: pl.List(pl.String),
    }
)
UNREADABLE = "unreadable_file"


def settle(operations: Operations, pipeline: str, run_id: str, origins: Callable[[], Mapping[str, bool]]) -> None:
    """After a run that took these files all the way, its own dead letters are the only open ones for them.

    `origins` says of each whether it replaces the earlier file of its name.
    """
    every = operations.find(batches, pipeline=pipeline, state="open")
    earlier = [batch for batch in every if batch["run_id"] != run_id]
    unread = {batch["origin"] for batch in every if batch["run_id"] == run_id and batch["of_a_file"]}
    current = {slot_of(origin): (origin, replaces) for origin, replaces in origins().items()} if earlier else {}
    states = {}
    for batch in earlier:
        origin, replaces = current.get(slot_of(batch["origin"]), (None, False))
        if origin and batch["origin"].startswith(origin):
            if batch["of_a_file"] or not {origin, batch["origin"]} & unread:  # else its rows were not even looked at
                states[batch["id"]] = "resolved"
        elif replaces:
            states[batch["id"]] = "superseded"
    operations.set_batch_states(states)


class DeadLetters:
    def __init__(self, home: Home, pipeline: str) -> None:
        self._home, self._pipeline = home, pipeline

    def as_letters(self, step: str, refused: Sequence[pl.DataFrame]) -> pl.DataFrame:
        return pl.concat(self._letters(step, records) for records in refused if not records.is_empty()).collect()

    def register(self, run_id: str, step: str) -> None:
        """Those that the step has stored."""
        (folder := self._home.run_folder(self._pipeline, run_id)).flush(step + DEAD_STREAM)
        counts = (
            folder.dead_letters(step)
            .group_by(origin=ORIGIN, maintain_order=True)
            .agg(letters=pl.len(), of_a_file=(pl.col("code") == UNREADABLE).any())
        )
        common = {"pipeline": self._pipeline, "run_id": run_id, "step": step, "state": "open"}
        self._home.operations.add(batches, [common | batch for batch in counts.collect().to_dicts()])

    @cached_property
    def corrections(self) -> dict[str, Correction]:
        return corrections_of(self._home.operations, self._pipeline)

    def pending(self) -> Rows:
        """The batches that hold an open or a fixed dead letter, oldest first."""
        discarded = self._count("discarded")
        found = self._batches(state="open")
        return [
            batch for batch in found if batch["letters"] > discarded[batch["step"], batch["origin"], batch["run_id"]]
        ]

    def counts(self) -> dict[str, int]:
        """How many are open, and how many fixed, without reading any."""
        latest = {(batch["step"], batch["origin"]): batch for batch in self._batches(state="open")}
        keys = [(*key, batch["run_id"]) for key, batch in latest.items()]
        fixed, discarded = (sum(map(self._count(state).__getitem__, keys)) for state in ("fixed", "discarded"))
        return {"open": sum(batch["letters"] for batch in latest.values()) - fixed - discarded, "fixed": fixed}

    def open(self, states: Collection[str] = ("open",), at_least: int | None = None) -> pl.LazyFrame:
        """Each once, as the latest run saw it. With `at_least`, only as many files are read as give that many."""
        by_file: dict[tuple[str, str], list[sa.RowMapping]] = defaultdict(list)
        for batch in self._batches(state="open"):
            by_file[batch["step"], batch["origin"]].append(batch)
        wanted: list[sa.RowMapping] = []
        left = None if at_least is None else at_least + len(self.corrections)
        for same_file in by_file.values():
            wanted += same_file
            if left is not None and (left := left - same_file[-1]["letters"]) <= 0:
                break
        letters = self._load(sorted(wanted, key=lambda batch: batch["id"]))
        return letters.unique("id", keep="last", maintain_order=True).filter(pl.col("state").is_in(list(states)))

    def of_run(self, run_id: str) -> pl.LazyFrame:
        own = self._batches(run_id=run_id)
        letters = self._load(own)
        if all(batch["state"] == "open" for batch in own):
            return letters
        # A record that was refused again has the state of its latest dead letter, and is not resolved if that is
        # another step's.
        origins = {batch["origin"] for batch in own}
        record = [ORIGIN, pl.coalesce(KEY, pl.col("row").cast(pl.String), pl.lit("")).alias("within")]
        latest = self._load([batch for batch in self._batches() if batch["origin"] in origins])
        latest = latest.select(*record, last_id="id", last_state="state").unique(
            [ORIGIN, "within"], keep="last", maintain_order=True
        )
        moved_on = (pl.col("last_id") != pl.col("id")) & (pl.col("last_state") != "resolved")
        state = pl.when(moved_on).then(pl.lit("superseded")).otherwise("last_state")
        joined = letters.with_columns(record).join(latest, on=[ORIGIN, "within"], maintain_order="left")
        return joined.with_columns(state=state).select(WHOLE.names())

    def _count(self, state: str) -> Counter[tuple[str, str, str]]:
        return Counter(
            (each.step, each.origin, each.run_id) for each in self.corrections.values() if each.state == state
        )

    def _batches(self, **equal: str) -> Rows:
        return self._home.operations.find(batches, pipeline=self._pipeline, **equal)

    def _load(self, wanted: Rows) -> pl.LazyFrame:
        states: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for batch in wanted:
            states[batch["run_id"], batch["step"]][batch["origin"]] = batch["state"]
        parts = [
            self._home.run_folder(self._pipeline, run_id)
            .dead_letters(step)
            .filter(pl.col(ORIGIN).is_in(list(state_by_origin)))
            .with_columns(state=pl.col(ORIGIN).replace_strict(state_by_origin), run_id=pl.lit(run_id))
            .select(WHOLE.names())
            for (run_id, step), state_by_origin in states.items()
        ]
        return self._with_corrections(pl.concat(parts)) if parts else pl.LazyFrame(schema=WHOLE)

    def _with_corrections(self, letters: pl.LazyFrame) -> pl.LazyFrame:
        """A fix that was applied and did not help leaves a new dead letter, which is open."""
        said = [(letter, each.state, each.run_id) for letter, each in self.corrections.items()]
        if not said:
            return letters
        corrected = pl.LazyFrame(said, ["id", "said", "said_of"], orient="row")
        holds = (pl.col("said") == "discarded") | (
            (pl.col("state") == "open") & (pl.col("said_of") == pl.col("run_id"))
        )
        joined = letters.join(corrected, on="id", how="left", maintain_order="left")
        return joined.with_columns(state=pl.when(holds).then("said").otherwise("state")).select(WHOLE.names())

    def _letters(self, step: str, refused: pl.DataFrame) -> pl.LazyFrame:
        arrived = [*fields_of(refused), *([TEXT] if TEXT in refused.columns else [])]
        types = {name: field for name in arrived if (field := field_for(refused.schema[name]))}
        return refused.lazy().select(
            pl.col(ORIGIN).cast(pl.String),
            *(
                pl.col(name) if name in refused.columns else pl.lit(None, WHOLE[name]).alias(name)
                for name in (KEY, TYPED)
            ),
            pl.col(FAULT).struct.field("code", "cause", "message", "errors", "details"),
            id=letter_ids(self._pipeline, step, refused),
            pipeline=pl.lit(self._pipeline),
            step=pl.lit(step),
            at=pl.lit(datetime.now(UTC).replace(microsecond=0)),
            file=pl.col(FILE).cast(pl.String),
            row=ROW,
            line=LINE,
            record=pl.struct(column(name) for name in arrived).struct.json_encode() if arrived else pl.lit("{}"),
            types=pl.lit(json.dumps(types)),
        )


def letter_ids(pipeline: str, step: str, records: pl.DataFrame) -> pl.Expr:
    prefixes = {origin: digest(pipeline, step, origin) for origin in records[ORIGIN].unique()}
    within = pl.col(ROW).fill_null(0).cast(pl.String)
    if KEY in records.columns:
        within = pl.coalesce(pl.lit(pl.Series([key and digest(key) for key in records[KEY]], dtype=pl.String)), within)
    return pl.format("{}-{}", pl.col(ORIGIN).cast(pl.String).replace_strict(prefixes), within)


def field_for(dtype: pl.DataType) -> dict[str, str | int] | None:
    """The options of a contract's field that gives this type. None for text."""
    if isinstance(dtype, pl.Decimal):
        return {"type": "decimal", "scale": min(dtype.scale, 18)}
    names = {pl.Date: "date", pl.Datetime: "datetime", pl.Boolean: "boolean"}
    name = "integer" if dtype.is_integer() else next((name for kind, name in names.items() if dtype == kind), None)
    return {"type": name} if name else None
