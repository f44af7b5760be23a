"""Gathers what was read from files, and makes one outcome of it: corrected, and with layouts also typed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby, pairwise

import polars as pl

from noeva_dagster.contracts.contract import apply_fields, as_far_as_typed
from noeva_dagster.engine.step import Outcome
from noeva_dagster.formats.csv.csv_together import OF_FILE
from noeva_dagster.formats.rows import Block
from noeva_dagster.model.errors import StepError, UnreadableFile
from noeva_dagster.model.records import BRANCH, FILE, IDENTITY, ORIGIN, Record, alike
from noeva_dagster.model.refusals import refuse_file
from noeva_dagster.steps.parse.fitting import Fit
from noeva_dagster.steps.parse.layouts import LAYOUT, OF_FORMAT, Layouts, schema_of

Corrected = Callable[[Outcome], Outcome]
Types = Mapping[str, pl.DataType]


class Batch:
    def __init__(self, fields: Sequence[str], carried: Types, corrected: Corrected) -> None:
        """`fields` are those that rows are known to have, and `carried` those that pass from a file to its rows."""
        self._carried, self._corrected = carried, corrected
        self._types = {**carried, FILE: IDENTITY[FILE], ORIGIN: IDENTITY[ORIGIN]}  # what a row gets from its file
        self._identity = dict(IDENTITY)
        if BRANCH in carried:
            self._identity[BRANCH] = carried[BRANCH]
        self._empty = pl.DataFrame(
            schema={**dict.fromkeys(fields, pl.String), **(carried if fields else {}), **self._identity}
        )
        self._blocks: dict[str | None, list[Block]] = defaultdict(list)  # by layout
        self._origins: dict[str, int] = {}
        self.size = 0.0
        self.width = 0  # the most columns that a file has had

    def _added(self, file: Record, fit: Fit | None) -> list[pl.Expr]:
        added = [pl.lit(value, pl.String).alias(name) for name, value in (fit.fields if fit else {}).items()]
        return added + [pl.lit(file[name], dtype).alias(name) for name, dtype in self._types.items()]

    def sections(self, table: pl.DataFrame, file: Record, fit: Fit | None) -> pl.DataFrame:
        """With the types that its rows get."""
        table = table.with_columns(self._added(file, fit))
        return as_far_as_typed(table, fit.layout.fields_for(table)) if fit else table

    def add(self, block: Block, file: Record, fit: Fit | None) -> None:
        added = self._added(file, fit)
        self._add(block, lambda part: part.with_columns(added), [file], fit)

    def add_together(self, block: Block, files: Sequence[Record], fits: Sequence[Fit]) -> None:
        of_fits = [
            pl.Series(name, [fit.fields[name] for fit in fits], pl.String) for name in (fits[0].fields if fits else ())
        ]
        added = pl.DataFrame(
            [*of_fits, *(pl.Series(name, [f[name] for f in files], t) for name, t in self._types.items())]
        )
        self._add(block, lambda part: part.drop(OF_FILE).hstack(added[part[OF_FILE]]), files, fits[0] if fits else None)

    def _add(
        self, block: Block, placed: Callable[[pl.DataFrame], pl.DataFrame], files: Sequence[Record], fit: Fit | None
    ) -> None:
        own = {name for parts in block for part in parts for name in part.columns}
        for name in self._carried.keys() & ({*own, *fit.layout.schema, *fit.fields} if fit else own):
            raise StepError(f"`{name}` is a field both of {files[0]['name']} and of its rows; rename one of them")
        self._blocks[fit.layout.name if fit else None].append(Block(*(list(map(placed, parts)) for parts in block)))
        for file in files:
            self._origins.setdefault(file[ORIGIN], len(self._origins))
        self.size += block.size
        self.width = max(self.width, len(own))

    def refuse(self, file: Record, problem: UnreadableFile) -> None:
        self._blocks[None].append(Block(refused=[refuse_file(file, problem)]))

    def take(self) -> Outcome:
        """Leaves the batch empty. The counts of the whole step come with its last outcome."""
        outcome = self._outcome()
        self._origins, self.size = {}, 0
        return outcome

    def _outcome(self) -> Outcome:
        return self._as_read(None)

    def _as_read(self, layout: str | None) -> Outcome:
        blocks = self._blocks.pop(layout, [])
        passed, refused, skipped = ([part for block in blocks for part in block[kind]] for kind in range(3))
        runs_of_one_schema = (run for _, run in groupby(refused, key=lambda part: part.schema))
        rows = pl.concat(alike([self._empty, *passed]), how="diagonal")
        return self._corrected(Outcome(rows, list(map(pl.concat, runs_of_one_schema)), records_in=0, dropped=skipped))


class TypedBatch(Batch):
    """Each layout's rows stay apart until they are typed, since only then do their fields mean the same."""

    def __init__(self, layouts: Layouts, carried: Types, corrected: Corrected) -> None:
        super().__init__([], carried, corrected)
        self._layouts = layouts
        file_fields = {name: dtype for name, dtype in carried.items() if name not in self._identity}
        self._kept = {**file_fields, **({} if OF_FORMAT in layouts else {LAYOUT: pl.String()})}
        self._typed_empty = pl.DataFrame(schema={**schema_of(layouts), **self._kept, **self._identity})

    def _outcome(self) -> Outcome:
        typed, refused, dropped = [], list[pl.DataFrame](), list[pl.DataFrame]()
        for name in list(self._blocks):
            read = self._as_read(name)
            refused += read.refused
            dropped += read.dropped
            if name is not None and read.records.height:
                verdict = apply_fields(read.records, self._layouts[name].fields_for(read.records))
                typed.append(verdict.rows(read.records, list(self._kept)))
                refused.append(verdict.refused(read.records))
        rows = pl.concat(
            alike([self._typed_empty, *typed]) if len(typed) < 2 else self._in_order(typed), how="diagonal"
        )
        return Outcome(rows, refused, records_in=0, dropped=dropped)

    def _in_order(self, typed: Iterable[pl.DataFrame]) -> list[pl.DataFrame]:
        files = []
        empty, *typed = alike([self._typed_empty, *typed])
        for rows in typed:
            starts = [*rows[ORIGIN].ne_missing(rows[ORIGIN].shift()).arg_true(), rows.height]
            files += [rows[start:end] for start, end in pairwise(starts)]
        return [empty, *sorted(files, key=lambda rows: self._origins[rows[ORIGIN][0]])]
