"""Gathers what was read from files, and makes one outcome of it: corrected, and with layouts also typed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby, pairwise

import polars as pl

from noeva_dagster.engine.step import Outcome
from noeva_dagster.formats.csv.csv_together import OF_FILE
from noeva_dagster.formats.rows import Block
from noeva_dagster.model.errors import StepError, UnreadableFile
from noeva_dagster.model.questions import Question
from noeva_dagster.model.records import BRANCH, FAULT, FILE, IDENTITY, ORIGIN, Record, alike
from noeva_dagster.model.refusals import refuse_file
from noeva_dagster.steps.parse.fitting import Fit
from noeva_dagster.steps.parse.layouts import LAYOUT, LoadedLayout

Corrected = Callable[[Outcome], Outcome]
Types = Mapping[str, pl.DataType]


class Batch:
    def __init__(self, fields: Sequence[str], carried: Types, corrected: Corrected) -> None:
        """`fields` are those that rows are known to have, and `carried` those that pass from a file to its rows."""
        self._carried = carried
        self._corrected = corrected
        self._from_file = {**carried, FILE: IDENTITY[FILE], ORIGIN: IDENTITY[ORIGIN]}
        self._identity = dict(IDENTITY)
        if BRANCH in carried:
            self._identity[BRANCH] = carried[BRANCH]
        known = {**dict.fromkeys(fields, pl.String()), **carried} if fields else {}
        self._empty = pl.DataFrame(schema={**known, **self._identity})
        self._blocks: dict[LoadedLayout | None, list[Block]] = defaultdict(list)
        self._file_order: dict[str, int] = {}  # by origin
        self.size = 0.0
        self.width = 0  # the most columns that a file has had

    def _file_columns(self, file: Record, fit: Fit | None) -> list[pl.Expr]:
        """Returns what each row gets from its file and its layout."""
        from_fit = fit.fields if fit else {}
        columns = [pl.lit(value, pl.String).alias(name) for name, value in from_fit.items()]
        return columns + [pl.lit(file[name], dtype).alias(name) for name, dtype in self._from_file.items()]

    def sections(self, table: pl.DataFrame, file: Record, fit: Fit | None) -> pl.DataFrame:
        """Returns a file's sections with the columns and the types that its rows get."""
        table = table.with_columns(self._file_columns(file, fit))
        return fit.layout.typed_sections(table) if fit else table

    def add(self, block: Block, file: Record, fit: Fit | None) -> None:
        columns = self._file_columns(file, fit)
        self._add(block, lambda rows: rows.with_columns(columns), [file], fit)

    def add_together(self, block: Block, files: Sequence[Record], fits: Sequence[Fit]) -> None:
        """Adds the rows of files that were read as one text. They have one layout, if any."""
        first_fit = fits[0] if fits else None
        fit_fields = first_fit.fields if first_fit else {}
        columns = [pl.Series(name, [fit.fields[name] for fit in fits], pl.String) for name in fit_fields]
        columns += [pl.Series(name, [file[name] for file in files], dtype) for name, dtype in self._from_file.items()]
        by_file = pl.DataFrame(columns)
        self._add(block, lambda rows: rows.drop(OF_FILE).hstack(by_file[rows[OF_FILE]]), files, first_fit)

    def _add(
        self,
        block: Block,
        with_file_columns: Callable[[pl.DataFrame], pl.DataFrame],
        files: Sequence[Record],
        fit: Fit | None,
    ) -> None:
        columns = {name for frame in block.frames for name in frame.columns}
        row_fields = {*columns, *fit.layout.schema, *fit.fields} if fit else columns
        if clashes := self._carried.keys() & row_fields:
            name = min(clashes)
            raise StepError(f"`{name}` is a field both of {files[0]['name']} and of its rows; rename one of them")
        layout = fit.layout if fit else None
        self._blocks[layout].append(block.map_frames(with_file_columns))
        for file in files:
            self._file_order.setdefault(file[ORIGIN], len(self._file_order))
        self.size += block.size
        self.width = max(self.width, len(columns))

    def refuse(self, file: Record, problem: UnreadableFile) -> None:
        self._blocks[None].append(Block(refused=[refuse_file(file, problem)]))

    def ask(self, file: Record, question: Question) -> None:
        """Holds the whole file back behind the question."""
        waiting = refuse_file(file, UnreadableFile(question.cause)).drop(FAULT)
        self._blocks[None].append(Block(refused=[question.as_refused(waiting)]))

    def take(self) -> Outcome:
        """Leaves the batch empty. The counts of the whole step come with its last outcome."""
        outcome = self._take_outcome()
        self._file_order = {}
        self.size = 0
        return outcome

    def _take_outcome(self) -> Outcome:
        return self._take_untyped(layout=None)

    def _take_untyped(self, layout: LoadedLayout | None) -> Outcome:
        """Takes out what was read by one layout, or by none, and corrects it."""
        blocks = self._blocks.pop(layout, [])
        passed = [frame for block in blocks for frame in block.passed]
        refused = [frame for block in blocks for frame in block.refused]
        skipped = [frame for block in blocks for frame in block.skipped]
        rows = pl.concat(alike([self._empty, *passed]), how="diagonal")
        refused = [pl.concat(neighbours) for _, neighbours in groupby(refused, key=lambda frame: frame.schema)]
        return self._corrected(Outcome(rows, refused, records_in=0, dropped=skipped))


class TypedBatch(Batch):
    """Each layout's rows stay apart until they are typed, since only then do their fields mean the same."""

    def __init__(self, schema: Types, carried: Types, corrected: Corrected, names_layouts: bool) -> None:
        """`schema` has the fields of all layouts."""
        super().__init__([], carried, corrected)
        # The fields that pass a layout's contract without being in it.
        self._passed_on = {name: dtype for name, dtype in carried.items() if name not in self._identity}
        if names_layouts:
            self._passed_on[LAYOUT] = pl.String()
        self._typed_empty = pl.DataFrame(schema={**schema, **self._passed_on, **self._identity})

    def _take_outcome(self) -> Outcome:
        typed: list[pl.DataFrame] = []
        refused: list[pl.DataFrame] = []
        dropped: list[pl.DataFrame] = []
        for layout in list(self._blocks):
            untyped = self._take_untyped(layout)
            refused += untyped.refused
            dropped += untyped.dropped
            if layout is not None and untyped.records.height:
                verdict = layout.verdict(untyped.records)
                typed.append(verdict.rows(untyped.records, list(self._passed_on)))
                refused.append(verdict.refused(untyped.records))
        empty, *typed = alike([self._typed_empty, *typed])
        if len(typed) > 1:
            typed = self._in_file_order(typed)
        return Outcome(pl.concat([empty, *typed], how="diagonal"), refused, records_in=0, dropped=dropped)

    def _in_file_order(self, by_layout: Iterable[pl.DataFrame]) -> list[pl.DataFrame]:
        """Cuts the rows of several layouts into those of each file, and puts these back in the files' order."""
        by_file = []
        for rows in by_layout:
            starts = rows[ORIGIN].ne_missing(rows[ORIGIN].shift()).arg_true()
            by_file += [rows[start:end] for start, end in pairwise([*starts, rows.height])]
        return sorted(by_file, key=lambda rows: self._file_order[rows[ORIGIN][0]])
