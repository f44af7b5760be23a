"""Dead letters: Parquet in each run's folder. Their state follows from their batch's, and from any correction."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from operator import itemgetter

import polars as pl
import sqlalchemy as sa

from noeva_dagster.model.branches import branch_column, on_one_way, with_keys
from noeva_dagster.model.questions import CHOICES, IS_QUESTION
from noeva_dagster.model.records import (
    BRANCH,
    CORRECTED_STREAM,
    DEAD_STREAM,
    FAULT,
    FILE,
    IDENTITY,
    KEY,
    LINE,
    ORIGIN,
    ROW,
    TEXT,
    TYPED,
    Record,
    column,
    digest,
    fields_of,
    file_id_of,
)
from noeva_dagster.model.refusals import ERRORS
from noeva_dagster.state.corrections import (
    ANSWERED,
    DISCARDED,
    FIXED,
    REOPENED,
    Correction,
    corrections_of,
    last_entries,
    last_entry,
    latest_entries,
    letters_as_corrected,
)
from noeva_dagster.state.home import Home
from noeva_dagster.state.operations import Rows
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
        "choices": pl.List(pl.String),  # none unless it is a question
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
        BRANCH: pl.String(),
        TYPED: pl.List(pl.String),
    }
)
# What a correction keeps of its dead letter.
KEPT_WITH_CORRECTION = ("code", "message", "errors", "choices", "record", "details", "cause", "types", TYPED)
UNREADABLE = "unreadable_file"
DATE_ORDER = "date_order"
OF_AN_UNREAD_FILE = (UNREADABLE, DATE_ORDER)  # the codes that leave unknown which rows a file has
_SEEN = "corrections_seen"


class DeadLetters:
    def __init__(self, home: Home, pipeline: str) -> None:
        self._home = home
        self._pipeline = pipeline

    def register(self, run_id: str, step: str, arrival: int, corrections_seen: int) -> None:
        """Adds a batch for each file of which the step has stored refused or corrected records."""
        folder = self._home.run_folder(self._pipeline, run_id)
        parts = []
        if folder.has_records(step + DEAD_STREAM):
            parts.append(folder.dead_letters(step).select(ORIGIN, "file", "code", is_question=IS_QUESTION))
        if folder.has_records(step + CORRECTED_STREAM):
            parts.append(folder.scan(step + CORRECTED_STREAM).select(ORIGIN, "file"))
        if not parts:
            return
        folder.flush(step + DEAD_STREAM, step + CORRECTED_STREAM)
        code = pl.col("code")
        counts = (
            pl.concat([pl.LazyFrame(schema={"code": pl.String, "is_question": pl.Boolean}), *parts], how="diagonal")
            .group_by(origin=ORIGIN, maintain_order=True)
            .agg(
                pl.first("file"),
                letters=code.count(),
                questions=pl.sum("is_question"),
                corrected=code.null_count(),
                of_a_file=code.is_in(OF_AN_UNREAD_FILE).any(),
            )
        )
        common = {"pipeline": self._pipeline, "run_id": run_id, "step": step, "state": "open"}
        numbers = {"arrival": arrival, _SEEN: corrections_seen}
        self._home.operations.add(batches, [common | numbers | batch for batch in counts.collect().to_dicts()])

    @cached_property
    def all_corrections(self) -> list[Correction]:
        return corrections_of(self._home.operations, self._pipeline)

    def pending(self) -> Rows:
        """Lists the batches that hold an open or a fixed dead letter, oldest first."""
        found = self._batches(state="open")
        touched = self._touched(found)
        letters = self._with_reopened([batch for batch in found if batch["origin"] in touched])
        waiting = set(letters.filter(pl.col("state") != DISCARDED).select("run_id", "step", ORIGIN).collect().rows())
        return [
            batch
            for batch in found
            if (batch["letters"] and batch["origin"] not in touched)
            or (batch["run_id"], batch["step"], batch["origin"]) in waiting
        ]

    def counts(self) -> dict[str, int]:
        """Counts the open, fixed and answered letters. Only those of files with new corrections are read."""
        found = self._batches(state="open")
        touched = self._touched(found)
        untouched = [batch for batch in found if batch["origin"] not in touched]
        latest = {(batch["step"], batch["origin"]): batch["letters"] for batch in untouched}
        states = self._open([batch for batch in found if batch["origin"] in touched]).select("state").collect()["state"]
        counts = {state: int(states.eq(state).sum()) for state in ("open", FIXED, ANSWERED)}
        counts["open"] += sum(latest.values())
        return counts

    def open_questions(self) -> pl.DataFrame:
        """Gives the dead letters that wait for an answer.

        Only the letters of files with a question, asked or answered, are read.
        """
        found = self._batches(state="open")
        asked = {batch["origin"] for batch in found if batch["questions"]}
        reopened = last_entries(self._home.operations, self._pipeline, state=REOPENED)
        answered = last_entries(self._home.operations, self._pipeline, state=ANSWERED)
        origins = asked | (reopened.keys() & answered.keys())
        letters = self._open([batch for batch in found if batch["origin"] in origins])
        return letters.filter(IS_QUESTION, pl.col("state") == "open").collect()

    def open(self, states: Collection[str] = ("open",), at_least: int | None = None) -> pl.LazyFrame:
        """Gives each letter once, as the latest run saw it. With `at_least`, only enough files for that are read."""
        wanted = self._batches(state="open")
        if at_least is not None:
            # Each entry in the log of corrections may have closed a letter.
            wanted = _of_first_files(wanted, at_least + last_entry(self._home.operations, self._pipeline))
        letters = self._open(sorted(wanted, key=itemgetter("arrival", "id")))
        return letters.filter(pl.col("state").is_in(list(states)))

    def of_run(self, run_id: str) -> pl.LazyFrame:
        of_this_run = self._batches(run_id=run_id)
        letters = self._load(of_this_run)
        if all(batch["state"] == "open" for batch in of_this_run):
            return letters
        # A record that was refused again has the state of its latest dead letter, and is not resolved if that is
        # another step's.
        origins = {batch["origin"] for batch in of_this_run}
        record = [ORIGIN, pl.coalesce(KEY, pl.col("row").cast(pl.String), pl.lit("")).alias("within")]
        latest = self._load([batch for batch in self._batches() if batch["origin"] in origins])
        latest = latest.select(*record, last_branch=BRANCH, last_id="id", last_state="state").unique(
            [ORIGIN, "within", "last_branch"], keep="last", maintain_order=True
        )
        moved_on = (pl.col("last_id") != pl.col("id")) & (pl.col("last_state") != "resolved")
        state = pl.when(moved_on).then(pl.lit("superseded")).otherwise("last_state")
        numbered = letters.with_columns(record).with_row_index()
        joined = numbered.join(latest, on=[ORIGIN, "within"], maintain_order="left_right")
        # A branch that was renamed keeps its ids.
        is_same_record = (pl.col("last_id") == pl.col("id")) | on_one_way(pl.col(BRANCH), pl.col("last_branch"))
        joined = joined.filter(is_same_record).filter(pl.col("index").is_last_distinct())
        return joined.with_columns(state=state).select(WHOLE.names())

    def _batches(self, **equal: str) -> Rows:
        return sorted(self._home.operations.find(batches, pipeline=self._pipeline, **equal), key=itemgetter("arrival"))

    def _touched(self, wanted: Rows) -> set[str]:
        """Returns the origins whose batches alone no longer say how many letters are open."""
        by_origin = last_entries(self._home.operations, self._pipeline)
        last = {file_id_of(origin): by_origin[origin] for origin in sorted(by_origin, key=by_origin.__getitem__)}
        return {batch["origin"] for batch in wanted if last.get(file_id_of(batch["origin"]), 0) > batch[_SEEN]}

    def _open(self, wanted: Rows) -> pl.LazyFrame:
        letters = self._with_reopened(wanted)
        origins = {batch["origin"] for batch in wanted}
        origins_and_runs = {(batch["origin"], batch["run_id"]) for batch in wanted}
        has_one_run_a_file = len(origins) == len(origins_and_runs)
        if has_one_run_a_file and not any(batch["corrected"] for batch in wanted):
            return letters
        return letters.unique("id", keep="last", maintain_order=True)

    def _with_reopened(self, wanted: Rows) -> pl.LazyFrame:
        return pl.concat([self._load(wanted), pl.LazyFrame(self._reopened(wanted), WHOLE)])

    def _reopened(self, wanted: Rows) -> list[Record]:
        """Makes letters for records that a run corrected, and whose correction was taken back since."""
        wanted = self._older_than_a_reopening(wanted)
        if not wanted:
            return []
        taken_back = {correction.first: correction for correction in self.all_corrections if correction.reopened}
        stored_letters = letters_as_corrected(self._home.operations, self._pipeline)
        found = []
        for batch in wanted:
            stream = self._home.run_folder(self._pipeline, batch["run_id"]).scan(batch["step"] + CORRECTED_STREAM)
            records = stream.filter(pl.col(ORIGIN) == batch["origin"], pl.col("correction").is_in(list(taken_back)))
            for record in records.collect().iter_rows(named=True):
                correction = taken_back[record["correction"]]
                if correction.reopened <= batch[_SEEN]:
                    continue
                state = "open" if correction.state == REOPENED else correction.state
                today = {"id": correction.letter, "state": state, "at": datetime.now(UTC).replace(microsecond=0)}
                stored = json.loads(stored_letters[correction.first])
                found.append({**batch, "choices": [], **stored, **record, **today})
        return found

    def _older_than_a_reopening(self, wanted: Rows) -> Rows:
        """Picks the batches with corrected records whose run began before the last reopening."""
        corrected = [batch for batch in wanted if batch["corrected"]]
        if not corrected:
            return []
        reopenings = last_entries(self._home.operations, self._pipeline, state=REOPENED)
        last_reopening = max(reopenings.values(), default=0)
        return [batch for batch in corrected if batch[_SEEN] < last_reopening]

    def _load(self, wanted: Rows) -> pl.LazyFrame:
        by_stream: dict[tuple[str, str, int], dict[str, str]] = defaultdict(dict)
        for batch in wanted:
            if batch["letters"]:
                by_stream[batch["run_id"], batch["step"], batch[_SEEN]][batch["origin"]] = batch["state"]
        parts = [
            self._stored(run_id, step)
            .filter(pl.col(ORIGIN).is_in(list(states)))
            .with_columns(state=pl.col(ORIGIN).replace_strict(states), run_id=pl.lit(run_id), choices=CHOICES)
            .select(*WHOLE.names(), pl.lit(seen, pl.Int64).alias(_SEEN))
            for (run_id, step, seen), states in by_stream.items()
        ]
        if not parts:
            return pl.LazyFrame(schema=WHOLE)
        seen_by_all = min(batch[_SEEN] for batch in wanted if batch["letters"])
        return self._with_corrections(pl.concat(parts), seen_by_all).select(WHOLE.names())

    def _stored(self, run_id: str, step: str) -> pl.LazyFrame:
        """The letters of formats 1 and 2 have no column for the branch."""
        letters = self._home.run_folder(self._pipeline, run_id).dead_letters(step)
        return letters.with_columns(branch_column(letters.collect_schema()))

    def _with_corrections(self, letters: pl.LazyFrame, seen_by_all: int) -> pl.LazyFrame:
        """A run that has seen a fix, and still refuses the record, leaves a dead letter that is open."""
        said = latest_entries(self._home.operations, self._pipeline, seen_by_all).filter(pl.col("said") != REOPENED)
        if said.is_empty():
            return letters
        holds = (pl.col("number") > pl.col(_SEEN)) & ((pl.col("said") == DISCARDED) | (pl.col("state") == "open"))
        joined = letters.join(said.lazy(), on="id", how="left", maintain_order="left")
        return joined.with_columns(state=pl.when(holds).then("said").otherwise("state"))


def _of_first_files(found: Rows, letter_count: int) -> Rows:
    """Picks the batches of one file after another, until they hold this many letters."""
    by_file: dict[tuple[str, str], list[sa.RowMapping]] = defaultdict(list)
    for batch in found:
        by_file[batch["step"], batch["origin"]].append(batch)
    picked: list[sa.RowMapping] = []
    for of_one_file in by_file.values():
        picked += of_one_file
        letter_count -= of_one_file[-1]["letters"]
        if letter_count <= 0:
            break
    return picked


def as_letters(pipeline: str, step: str, keys: Mapping[str, str], refused: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Makes dead letters of refused records. Their ids come from the keys of the steps, and so outlast names."""
    letters = (_letters(records, _ids(pipeline, step, keys, records)) for records in refused if not records.is_empty())
    return pl.concat(letters).with_columns(pipeline=pl.lit(pipeline), step=pl.lit(step)).collect()


def as_refused(letters: pl.DataFrame) -> pl.DataFrame:
    """Turns stored letters back into the places and faults of refused records."""
    place = letters.select(pl.col("file").alias(FILE), pl.col("row").alias(ROW), pl.col("line").alias(LINE), ORIGIN)
    return place.cast(IDENTITY).with_columns(letters.select("code", "cause", "found", "message").to_struct(FAULT))


def record_json(records: pl.DataFrame) -> pl.Expr:
    """Gives each of these records as its dead letter would hold it."""
    arrived = _arrived(records)
    if not arrived:
        return pl.lit("{}")
    return pl.struct(column(name) for name in arrived).struct.json_encode()


def _arrived(records: pl.DataFrame) -> list[str]:
    fields = fields_of(records)
    return [*fields, TEXT] if TEXT in records.columns else fields


def _column_or_null(records: pl.DataFrame, name: str) -> pl.Expr:
    return pl.col(name) if name in records.columns else pl.lit(None, WHOLE[name]).alias(name)


def _letters(refused: pl.DataFrame, ids: pl.Expr) -> pl.LazyFrame:
    schema = refused.schema
    fields = {name: field_for(schema[name]) for name in _arrived(refused)}
    types = {name: field for name, field in fields.items() if field}
    return refused.lazy().select(
        pl.col(ORIGIN).cast(pl.String),
        _column_or_null(refused, KEY),
        _column_or_null(refused, TYPED),
        branch_column(refused.columns),
        pl.col(FAULT).struct.field("code", "cause", "found", "message", "errors", "details"),
        id=ids,
        at=pl.lit(datetime.now(UTC).replace(microsecond=0)),
        file=pl.col(FILE).cast(pl.String),
        row=ROW,
        line=LINE,
        record=record_json(refused),
        types=pl.lit(json.dumps(types)),
    )


def _ids(pipeline: str, step: str, keys: Mapping[str, str], records: pl.DataFrame) -> pl.Expr:
    # What the first part of an id stands for: the origin, and the branch where there is one.
    source = pl.concat_str(ORIGIN, branch_column(records.columns), separator=" ", ignore_nulls=True)
    sources = records.select(ORIGIN, branch_column(records.columns)).unique().with_columns(source=source)
    prefixes = {}
    for origin, branch, text in sources.iter_rows():
        parts = [pipeline, keys.get(step, step), origin]
        if branch is not None:
            parts.append(with_keys(branch, keys))
        prefixes[text] = digest(*parts)
    within = pl.col(ROW).fill_null(0).cast(pl.String)
    if KEY in records.columns:
        digests = pl.Series([_digest_of_key(key) for key in records[KEY]], dtype=pl.String)
        within = pl.coalesce(pl.lit(digests), within)
    return pl.format("{}-{}", source.replace_strict(prefixes), within)


def _digest_of_key(key: str | None) -> str | None:
    return digest(key) if key else key


def field_for(dtype: pl.DataType) -> dict[str, str | int] | None:
    """Returns the options of a contract's field that gives this type, or None for text."""
    if isinstance(dtype, pl.Decimal):
        return {"type": "decimal", "scale": min(dtype.scale, 18)}
    if isinstance(dtype, pl.Datetime):
        return {"type": "datetime", "timezone": "UTC"} if dtype.time_zone else {"type": "datetime"}
    if dtype.is_integer():
        return {"type": "integer"}
    if dtype == pl.Date:
        return {"type": "date"}
    if dtype == pl.Boolean:
        return {"type": "boolean"}
    return None
