from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal

import polars as pl
from pydantic import Field

from noeva_dagster.engine.context import RunContext, StepContext
from noeva_dagster.engine.protocols import Remembering
from noeva_dagster.engine.step import Outcome
from noeva_dagster.formats.statements import is_pending
from noeva_dagster.model.errors import OptionError, StepError
from noeva_dagster.model.keys import is_missing, key_of
from noeva_dagster.model.options import Names, Text
from noeva_dagster.model.records import (
    DEAD_STREAM,
    DROPPED_STREAM,
    FILE,
    IDENTITY,
    KEY,
    LINE,
    ORIGIN,
    PLACE,
    ROW,
    WHY,
    Kind,
    Record,
    alike,
    digest,
    fields_of,
    file_origin,
    identity_of,
    origin_of,
    pick,
    require_fields,
)
from noeva_dagster.model.refusals import fault
from noeva_dagster.state.closing import SourceFile
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.shares import DEPENDENT, LASTING, STEP, Shares
from noeva_dagster.steps.accumulate import book
from noeva_dagster.steps.accumulate.book import EDGES, NTH, Evidence, keys_of
from noeva_dagster.steps.accumulate.files import (
    NEW,
    ROWS,
    File,
    Listed,
    candidates,
    file_origins,
    files_in_book,
    listed_in,
    shares_of,
    stored_rows,
)


class Accumulate(Remembering):
    """Keeps a book across runs from exports that overlap.

    Of rows that are the `same`, it holds as many as the most that any one file had, so true twins stay and nothing
    doubles. Rows with the `status` `pending` never enter it. The step reports how many rows were `new`.
    """

    action: Literal["accumulate"] = "accumulate"
    same: Annotated[Names, Field(min_length=1)]
    """The fields that make two rows the same, such as the account, date, amount and text. A row that lacks its date, or
    without a date any of them, is refused."""
    replace: Literal["never", "file"] = "never"
    """When a file of the same name comes. `never` keeps all rows. `file` takes back those that only its earlier version
    had, once none of the new one is refused."""
    emit: Literal["all", "new"] = "all"
    """The whole book, or the rows that no other run has given."""
    running: Text = "balance"
    """Where two files share only their edge day and have the same row on it, this field tells whether it is one row or
    two, or else `opening` and `closing` do. With neither, one is kept, with a warning."""

    takes, gives, refuses = Kind.ROWS, Kind.ROWS, Kind.ROWS
    fixed = Remembering.fixed | {"emit"}
    example = "{name: book, action: accumulate, same: [account, date, amount, description]}"

    @property
    def gives_all(self) -> bool:
        return self.emit == "all"

    def check(self) -> None:
        if len(set(self.same)) < len(self.same):
            raise OptionError("names a field twice", "same")

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        run, every = context.run, alike([*context.inputs.values(), pl.DataFrame(schema=IDENTITY)])
        given = pl.concat(every, how="diagonal").drop(KEY, strict=False)
        own, refused, pending = self._booked(require_fields(given, self.same, "same"), context)
        others = run.shares_of(self.name).by_arrival()
        earlier = others.pop(run.arrival, None)
        like = None if self.gives_all else self._touched(own, earlier)
        files, listing = self._files(own, others, context)
        entries = self._entries(files, own, like, context)
        new = self._not_given(entries, others, like)

        origin = origin_of(context.key, "" if self.gives_all else str(run.arrival), digest("book"))
        stored = own.filter(file_origins(own).is_in([each.origin for each in listing if each.is_stored]))
        run.folder.save_records(self.name + ROWS, stored)
        run.folder.save_records(self.name + NEW, pick(new, self.same))
        note = {"files": listing, "origin": origin, "base": self._version(run), LASTING: True}
        if earlier and not self.gives_all:
            given_rows = entries.select(KEY, ORIGIN, ROW).join(new.select(KEY), on=KEY, how="semi")
            note[DEPENDENT] = given_rows.join(own.select(ORIGIN, ROW), on=[ORIGIN, ROW], how="anti").height > 0
        run.folder.save_note(self.name, note | {"height": stored.height, "size": int(stored.estimated_size())})

        rows = entries if self.gives_all else new
        brought = rows.select(ORIGIN, ROW).join(own.select(ORIGIN, ROW), on=[ORIGIN, ROW], how="semi").height
        key = pl.format("{}#{}", KEY, pl.col(NTH) + 1).alias(KEY)
        return Outcome(
            rows.with_columns(key, pl.lit(origin, pl.Categorical).alias(ORIGIN)).drop(NTH, *EDGES, strict=False),
            refused,
            filtered=pending.height,
            merged=own.height - brought,
            records_in=given.height + rows.height - brought,
            dropped=[identity_of(pending).with_columns(pl.lit("being pending").alias(WHY))],
            figures={"new": new.height},
        )

    def _entries(
        self, files: Mapping[str, File], own: pl.DataFrame, like: pl.DataFrame | None, context: StepContext
    ) -> pl.DataFrame:
        """The book, or with `like` its rows that are the same as one of those."""
        if like is None:
            notes = [share.note(STEP) for share in shares_of(files)]
            height, size = (sum(note[name] for note in notes) for name in ("height", "size"))
            context.run.memory.require_room_for_all(height, size)
        rows, doubts = book.counted(self._with_fields(stored_rows(files, own, like)), self.same)
        origins = set(own[ORIGIN].unique())
        for _, first, second in (each for each in doubts if each[0] in origins):
            shared = f"{first} and {second} share only one day, and have the same row on it"
            context.warn(f"{shared}. With no balances to tell whether it is one row or two, it is kept once")
        return book.book_of(
            rows if like is None else rows.filter(pl.col(KEY).is_in(keys_of(like, self.same).implode()))
        )

    def _with_fields(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Earlier rows may lack one that is new."""
        return rows.with_columns(pl.lit(None, pl.String).alias(name) for name in self.same if name not in rows.columns)

    def _booked(
        self, given: pl.DataFrame, context: StepContext
    ) -> tuple[pl.DataFrame, list[pl.DataFrame], pl.DataFrame]:
        """The rows for the book, the refused ones, and the pending ones."""
        for name in (name for name in self.same if given.schema[name].is_nested()):
            raise StepError(f"`same` names `{name}`, which is a list")
        if "account" in set(fields_of(given)) - {*self.same} and given["account"].n_unique() > 1:
            context.warn("`same` lacks `account`, so the same row in two accounts is kept once")
        pending = is_pending(given)
        rows, refused = given.filter(~pending), list[pl.DataFrame]()
        date = next((name for name in self.same if given.schema[name] in (pl.Date, pl.Datetime)), None)
        for name in [date] if date else self.same:
            if (lacks := is_missing(key_of([rows[name]]))).any():
                cause = "missing, and `accumulate` needs it"
                errors = pl.concat_list(pl.struct(field=pl.lit(name), message=pl.lit(cause)))
                why = fault("invalid_record", pl.lit(f"{name}: {cause}"), pl.lit(None), errors=errors)
                rows, refused = rows.filter(~lacks), [*refused, rows.filter(lacks).with_columns(why)]
        return (
            book.with_edges(rows, Evidence(date, "account", "opening", "closing", self.running)),
            refused,
            given.filter(pending),
        )

    def _files(
        self, own: pl.DataFrame, others: Mapping[int, RunFolder], context: StepContext
    ) -> tuple[dict[str, File], list[Listed]]:
        """Those of the book, and what this run says of its own."""
        arrival = context.run.arrival
        listings = {number: (share, listed_in(share)) for number, share in others.items()}
        before = files_in_book((each for number, each in listings.items() if number < arrival), replaces=False)
        hashes = pl.DataFrame(
            {"file": file_origins(own), "hash": own.with_columns(pl.col(pl.Categorical).cast(pl.String)).hash_rows()}
        )
        prints = {
            file: f"{count}-{total}"
            for file, count, total in hashes.group_by("file").agg(pl.len(), pl.sum("hash")).iter_rows()
        }
        letters = context.letters_upstream().values()
        flawed = {
            file_origin(origin) for each in letters for origin in each.select(pl.col(ORIGIN).unique()).collect()[ORIGIN]
        }
        arrived = context.source_files if context.inputs.keys() == context.position.lineages.keys() else ()
        listing = [
            Listed(
                origin,
                origin not in flawed,
                mark := prints.get(origin, ""),
                origin not in before or before[origin].fingerprint != mark,
            )
            for origin in dict.fromkeys([*hashes["file"].unique(maintain_order=True), *arrived])
            if origin in prints or origin not in flawed
        ]
        in_order = (each for _, each in sorted({**listings, arrival: (None, listing)}.items()))
        return files_in_book(in_order, self.replace == "file"), listing

    def _touched(self, own: pl.DataFrame, earlier: RunFolder | None) -> pl.DataFrame:
        """A replay also answers for what its arrival gave before, which another file may have too."""
        before = [self._with_fields(earlier.records(STEP + NEW))] if earlier else []
        return pl.concat(alike([pick(rows, self.same) for rows in (own, *before)]))

    def _not_given(
        self, entries: pl.DataFrame, others: Mapping[int, RunFolder], like: pl.DataFrame | None
    ) -> pl.DataFrame:
        parts = (self._with_fields(candidates(share.scan(STEP + NEW), like)) for share in others.values())
        keys = pl.concat([entries[KEY].clear(), *(keys_of(part, self.same) for part in parts)])
        given = entries.select(KEY).join(keys.value_counts(name="_given"), on=KEY, how="left", maintain_order="left")
        return entries.filter(pl.int_range(pl.len()).over(KEY) >= given["_given"].fill_null(0))

    def is_outdated(self, run: RunContext) -> bool:
        return (run.earlier and run.earlier.note(self.name).get("base")) != self._version(run)

    def _version(self, run: RunContext) -> str:
        return digest(
            *(
                share.run_id
                for arrival, share in run.shares_of(self.name).by_arrival().items()
                if arrival != run.arrival
            )
        )

    def source_files(self, run: RunContext) -> Mapping[str, SourceFile]:
        return {run.folder.note(self.name)["origin"]: SourceFile(run.key_of(self.name), "", replaces=True)}

    def _same_as(self, record: Record, rows: pl.LazyFrame) -> pl.DataFrame:
        schema = rows.collect_schema()
        like = pl.DataFrame([pl.Series(name, [record.get(name)], schema.get(name), strict=False) for name in self.same])
        found = self._with_fields(candidates(rows, like))
        return found.filter(keys_of(found, self.same) == keys_of(like, self.same)[0])

    def successors(self, record: Record, folder: RunFolder) -> Iterator[tuple[str, pl.DataFrame]]:
        if folder.has_records(self.name):
            same = self._same_as(record, folder.scan(self.name))
            itself = same.filter(pl.col(FILE) == record[FILE], pl.col(ROW) == record[ROW])
            yield self.name, itself if itself.height else same.head(1)

    def merged_rows(self, given: pl.LazyFrame, folder: RunFolder) -> pl.LazyFrame:
        for stream in filter(folder.has_records, (self.name, self.name + DROPPED_STREAM, self.name + DEAD_STREAM)):
            given = given.join(folder.scan(stream), on=PLACE, how="anti", nulls_equal=True, maintain_order="left")
        return given

    def provenance(self, record: Record, folder: RunFolder, streams: Sequence[str], shares: Shares) -> str:
        stored = [share.scan(STEP + ROWS) for share in shares.by_arrival().values()]
        found = pl.concat(
            self._same_as(record, rows).select(PLACE) for rows in (*stored, folder.scan(self.name + ROWS))
        )
        lines = found.unique(maintain_order=True).group_by(FILE, maintain_order=True).agg(pl.col(LINE).drop_nulls())
        places = (
            f"{file} (line {', '.join(map(str, numbers))})" if numbers else file for file, numbers in lines.iter_rows()
        )
        return f"in the book, from {' and '.join(places)}"
