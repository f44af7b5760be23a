"""What travels between steps: a polars frame of records, each with its hidden identity."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from itertools import filterfalse
from typing import Any

import polars as pl

from noeva_dagster.model.documents import json_text, read_json
from noeva_dagster.model.errors import StepError, nearest
from noeva_dagster.model.threads import map_ahead

FILE, ROW, LINE = "_file", "_row", "_line"
ORIGIN = "_origin"  # which version of which file, and which part of it; with ROW, the record's position
KEY = "_key"  # of a merged record, whose identity is this and not its row
BRANCH = "_noeva_branch"  # tells apart the records that came of one row or file; see `branches`
TYPED = "_typed"  # the fields that were number or date cells in a workbook, and so need no format
TEXT = "_text"  # a refused row as it was written
BLOB, OFFSET = "_blob", "_offset"  # where the store keeps a file's bytes
SUMMARY, FILES = "summary", "files"  # what a program adds to a record
SUMMARIZED = "_summarized"  # present while SUMMARY is the text of a JSON document
DIALECT = "_dialect"  # of a file, as JSON: the options of `parse` that its source told
WHY = "_why"  # why a record was filtered
FAULT = "_fault"  # why a record was refused
START, END = "_start", "_end"  # of a section: the days of its balances
RECORDS, DESTINATION = "records", "destination"  # fields of a file that was made from rows, and of one delivered

# A stream is what a step gave: `<step>`, or that name with one of these endings.
CATCH_STREAM, FILES_STREAM = ".catch", ".files"
DEAD_STREAM, DROPPED_STREAM = ".dead", ".dropped"
CORRECTED_STREAM = ".corrected"  # the records that a step fixed or discarded
SECTIONS_STREAM = ".sections"  # what the parts of each file say of themselves, such as a statement's balances
HELD_STREAM = ".held"  # the records that wait behind one dead letter
LOCATED_STREAM = ".located"  # where, in this run, the record of each correction is
LISTING_STREAM = ".listing"  # every file that a source took, the refused ones too
DONE_STREAM = ".done"  # what a program made of each record

PLACE = (FILE, ROW, LINE)
INTERNAL = (ORIGIN, KEY, BRANCH, TYPED, TEXT, BLOB, OFFSET, SUMMARIZED, DIALECT, WHY, FAULT)
HIDDEN = (*PLACE, *INTERNAL)

IDENTITY = pl.Schema({FILE: pl.Categorical(), ROW: pl.UInt32(), LINE: pl.UInt32(), ORIGIN: pl.Categorical()})
FILE_FIELDS = pl.Schema(
    {
        "name": pl.String(),
        "stem": pl.String(),
        "size": pl.Int64(),
        "sha256": pl.String(),
        "modified": pl.Datetime("us", "UTC"),
    }
)
FILE_SCHEMA = pl.Schema({**FILE_FIELDS, BLOB: pl.String(), OFFSET: pl.Int64(), **IDENTITY})

_UNSAFE_NAME = re.compile(r"(?:\A|/)\.{0,2}(?:/|\Z)|[\\\0\ud800-\udfff]|\A[A-Za-z]:/")
_TABLE_MARK, _VARIANT = re.compile("[+~][0-9a-f]+"), re.compile("~[0-9a-f]+")

Record = dict[str, Any]
Shape = list[tuple[str, pl.DataType, bool]]  # each column, and whether it has any value


class Kind(StrEnum):
    """What a step takes or gives."""

    NOTHING = "nothing"
    FILES = "files"
    ROWS = "rows"
    EITHER = "files or rows"
    BOTH = "rows and files"  # each step that follows takes the kind it needs
    RESPONSE = "a response"  # from a `request` to the tasks that look at it

    @property
    def is_records(self) -> bool:
        return self not in (Kind.NOTHING, Kind.RESPONSE)


def step_of(stream: str) -> str:
    return stream.partition(".")[0]


def digest(*parts: str) -> str:
    """A short name for these parts. It ends up in stored ids, so it must never change."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


def origin_of(step: str, name: str, sha256: str) -> str:
    """`<slot>-<content>`. The slot stays with a file through its versions and its names.

    What is unpacked or made from the file adds `-<member>`. Where one file gives several tables that could be taken
    for each other, each but the first adds `+<table>`, and one that a param chose adds `~<variant>`.
    """
    return f"{digest(step, name)}-{sha256[:12]}"


def file_id_of(origin: str) -> str:
    return origin.partition("-")[0]


def content_of(origin: str) -> str:
    """All but the slot: the same for the same bytes, under whichever name."""
    return origin.partition("-")[2]


def file_origin(origin: str) -> str:
    """That of the file which arrived."""
    return "-".join(without_table(origin).split("-")[:2])


def without_table(origin: str) -> str:
    return _TABLE_MARK.sub("", origin)


def member_of(origin: str) -> str:
    return without_table(origin).removeprefix(file_origin(origin))


def variant_of(origin: str) -> str:
    return "".join(_VARIANT.findall(origin))


def file_record(name: str, size: int, sha256: str | None, origin: str, **fields: Any) -> Record:
    """A file whose bytes are a whole blob, unless `fields` says where else they are."""
    last = name.rpartition("/")[2]
    stem = last.rpartition(".")[0] or last
    kept = {BLOB: sha256, OFFSET: 0, FILE: name, ORIGIN: origin}
    return {"name": name, "stem": stem, "size": size, "sha256": sha256, **kept, **fields}


def file_frame(files: Sequence[Record], extra: Mapping[str, pl.DataType] | None = None) -> pl.DataFrame:
    return pl.DataFrame(files, schema={**FILE_SCHEMA, **(extra or {})})


def own_fields(files: pl.DataFrame) -> list[str]:
    """The fields that these files have beyond those of any file, and that pass on to what is made from them."""
    return [name for name in fields_of(files) if name not in (*FILE_FIELDS, RECORDS, DESTINATION)]


def branch_schema(records: pl.DataFrame) -> dict[str, pl.DataType]:
    """The column of their branch, if they have one. What is made from a record stays on its branch."""
    if BRANCH not in records.columns:
        return {}
    return {BRANCH: pl.Categorical()}


def unsafe_name(name: str) -> bool:
    """Whether this is anything but a path that stays inside its folder."""
    return _UNSAFE_NAME.search(name) is not None


def column(name: str) -> pl.Expr:
    """`pl.col` would read a header such as `*` or `^a$` as a pattern."""
    return pl.selectors.by_name(name).as_expr()


def pick(records: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    return pl.DataFrame([records.get_column(name) for name in names])


def renamed(records: pl.DataFrame, fields: Mapping[str, str]) -> pl.DataFrame:
    """`fields` has each new name, and the field that it is."""
    return pl.DataFrame([records.get_column(old).alias(new) for new, old in fields.items()])


def take(records: pl.DataFrame, positions: pl.Series) -> pl.DataFrame:
    """`records[positions]`. polars gathers far faster from one chunk; column by column, that copy stays small."""
    if len(positions) * 10 < records.height or records.height < 100_000:
        return records[positions]
    return pl.DataFrame(list(map_ahead(lambda values: values.rechunk().gather(positions), records)))


def fields_of(records: pl.DataFrame) -> list[str]:
    return [name for name in records.columns if name not in HIDDEN]


def visible(records: pl.DataFrame) -> pl.DataFrame:
    """The records as users see them: their fields, then where each came from."""
    return pick(records, [*fields_of(records), *PLACE]).with_columns(pl.col(FILE).cast(pl.String))


def require_fields(records: pl.DataFrame, names: Iterable[str], option: str) -> pl.DataFrame:
    """Fail unless the records have these fields. With no record, a file's columns may simply be unknown."""
    known = [*fields_of(records), *PLACE]
    missing = list(filterfalse(set(known).__contains__, dict.fromkeys(names)))
    if missing and not records.is_empty():
        raise StepError(f"`{option}` names `{missing[0]}`, which the records lack; {nearest(missing[0], known)}")
    return records.with_columns(pl.Series(name, [], pl.String) for name in missing) if missing else records


def one_after_another(inputs: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """The records of several steps, which must agree on their fields and types."""
    known = {name: frame for name, frame in inputs.items() if fields_of(frame) or not frame.is_empty()}
    if len(known) <= 1:
        return next(iter((known or inputs).values()))
    shapes = {name: {(field, frame.schema[field]) for field in fields_of(frame)} for name, frame in known.items()}
    (first, expected), *others = shapes.items()
    for name, shape in others:
        if shape != expected:
            only = [
                f"only `{step}` has {', '.join(sorted(f'{field} ({dtype})' for field, dtype in extra))}"
                for step, extra in ((first, expected - shape), (name, shape - expected))
                if extra
            ]
            raise StepError(f"the records of `{first}` and `{name}` differ: {'; '.join(only)}")
    return pl.concat(known.values(), how="diagonal")


def alike(frames: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
    """With one type for each field that they share, chosen so that no value loses anything."""
    common = common_schema(map(shape_of, frames))
    return [with_types(frame, common) for frame in frames]


def shape_of(frame: pl.DataFrame) -> Shape:
    return [(values.name, values.dtype, values.count() > 0) for values in frame]


def common_schema(shapes: Iterable[Shape]) -> dict[str, pl.DataType]:
    """A field's type is decided by the frames that have a value for it."""
    columns = [each for shape in shapes for each in shape]
    found: dict[str, list[pl.DataType]] = {name: [] for name, _, _ in columns}
    for name, dtype, has_values in sorted(columns, key=lambda each: not each[2]):
        if has_values or not found[name]:
            found[name].append(dtype)
    return {name: _common_type(dtypes) for name, dtypes in found.items()}


def with_types(frame: pl.DataFrame, types: Mapping[str, pl.DataType]) -> pl.DataFrame:
    changed = [_as_type(values, types[values.name]) for values in frame if values.dtype != types[values.name]]
    return frame.with_columns(changed) if changed else frame


def _common_type(dtypes: Sequence[pl.DataType]) -> pl.DataType:
    if len(set(dtypes)) == 1:
        return dtypes[0]
    if all(dtype.is_integer() or dtype.is_decimal() for dtype in dtypes):
        return pl.Decimal(38, max(getattr(dtype, "scale", 0) for dtype in dtypes))
    return pl.List(pl.String) if pl.List in dtypes else pl.String()


def _as_type(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    if not values.count():
        return pl.Series(values.name, [], dtype).clear(len(values))
    if dtype == pl.List and values.dtype != pl.List:
        return (
            pl.select(pl.when(values.is_not_null()).then(pl.concat_list(values.cast(pl.String))))
            .to_series()
            .alias(values.name)
        )
    return values.cast(dtype)


def identity_of(records: pl.DataFrame) -> pl.DataFrame:
    optional = [name for name in (KEY, BRANCH) if name in records.columns]
    return pick(records, [*IDENTITY, *optional])


def same_record(records: pl.LazyFrame, record: Record) -> pl.DataFrame:
    """Where either side has no branch, as before a meeting, the place alone decides."""
    columns = records.collect_schema()
    within = KEY if KEY in columns and record.get(KEY) is not None else ROW
    same = records.filter(pl.col(ORIGIN) == record[ORIGIN], pl.col(within).eq_missing(record[within]))
    if BRANCH in columns and record.get(BRANCH) is not None:
        same = same.filter(pl.col(BRANCH).is_null() | (pl.col(BRANCH) == record[BRANCH]))
    return same.collect()


def as_dicts(records: pl.DataFrame) -> Iterator[Record]:
    """For a user's Python, which gets a program's summary as the document it is."""
    summarized = SUMMARIZED in records.columns
    for record in visible(records).iter_rows(named=True):
        yield record | {SUMMARY: read_json(record[SUMMARY])} if summarized and record.get(SUMMARY) else record


def from_dicts(records: Sequence[Record], expected: Mapping[str, pl.DataType], summarized: bool) -> pl.DataFrame:
    """The fields that a user's Python returned. Summaries may differ in shape, so they are kept as JSON."""
    fields = [{name: value for name, value in record.items() if name not in HIDDEN} for record in records]
    if not summarized or not any(isinstance(record.get(SUMMARY), dict | list) for record in fields):
        return frame_of(fields, expected)
    as_json = [record | {SUMMARY: json_text(record.get(SUMMARY))} for record in fields]
    return frame_of(as_json, expected).with_columns(pl.lit(True).alias(SUMMARIZED))


def frame_of(records: Sequence[Record], expected: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """Records made by a user's Python. `expected` gives the types that the values alone leave open."""
    columns = []
    for name in dict.fromkeys(name for record in records for name in record) or expected:
        values = [record.get(name) for record in records]
        kinds = {type(value).__name__ for value in values if value is not None}
        if len(kinds) > 1:
            raise StepError(f"field `{name}` holds values of several types: {', '.join(sorted(kinds))}")
        if kinds == {"Decimal"} and not all(value is None or value.is_finite() for value in values):
            raise StepError(f"field `{name}` holds a decimal that is NaN or infinite")
        series, wanted = pl.Series(name, values), expected.get(name)
        if series.dtype == pl.Object:
            raise StepError(f"field `{name}` holds a {kinds.pop()}, which a record cannot keep")
        if not kinds:
            series = series.cast(wanted or pl.String)
        elif isinstance(series.dtype, pl.Decimal) and isinstance(wanted, pl.Decimal):
            series = series.cast(pl.Decimal(38, max(series.dtype.scale, wanted.scale)))
        columns.append(series)
    return pl.DataFrame(columns)


def detached(few: pl.DataFrame) -> pl.DataFrame:
    """A copy. A few rows of a large frame otherwise keep all its text in memory."""
    return pl.read_ipc_stream(few.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue())
