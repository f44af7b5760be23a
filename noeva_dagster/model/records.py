"""What travels between steps: a polars frame of records, each with its hidden identity."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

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
_TABLE_MARK = re.compile("[+~][0-9a-f]+")
_VARIANT = re.compile("~[0-9a-f]+")

Record = dict[str, Any]


class ColumnShape(NamedTuple):
    name: str
    dtype: pl.DataType
    has_values: bool


Shape = list[ColumnShape]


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
    """Returns a short name for these parts. It ends up in stored ids, so it must never change."""
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


def origin_of(step: str, name: str, sha256: str) -> str:
    """Returns `<file id>-<content>`. The file id stays with a file through its versions and its names.

    What is unpacked or made from the file adds `-<member>`. Where one file gives several tables that could be taken
    for each other, each but the first adds `+<table>`, and one that a param chose adds `~<variant>`.
    """
    return f"{digest(step, name)}-{sha256[:12]}"


def file_id_of(origin: str) -> str:
    return origin.partition("-")[0]


def content_of(origin: str) -> str:
    """Returns all but the file id, which is the same for the same bytes under whichever name."""
    return origin.partition("-")[2]


def file_origin(origin: str) -> str:
    """Returns the origin of the file that arrived, without the member or the table within it."""
    file_id_and_content = without_table(origin).split("-")[:2]
    return "-".join(file_id_and_content)


def without_table(origin: str) -> str:
    return _TABLE_MARK.sub("", origin)


def member_of(origin: str) -> str:
    return without_table(origin).removeprefix(file_origin(origin))


def variant_of(origin: str) -> str:
    return "".join(_VARIANT.findall(origin))


def file_record(name: str, size: int, sha256: str | None, origin: str, **fields: Any) -> Record:
    """Returns the record of a file whose bytes are a whole blob, unless `fields` says where else they are."""
    base_name = name.rpartition("/")[2]
    stem = base_name.rpartition(".")[0] or base_name
    hidden = {BLOB: sha256, OFFSET: 0, FILE: name, ORIGIN: origin}
    return {"name": name, "stem": stem, "size": size, "sha256": sha256, **hidden, **fields}


def file_frame(files: Sequence[Record], extra: Mapping[str, pl.DataType] | None = None) -> pl.DataFrame:
    return pl.DataFrame(files, schema={**FILE_SCHEMA, **(extra or {})})


def extra_file_fields(files: pl.DataFrame) -> list[str]:
    """Returns the fields that these files have beyond those of any file. They pass on to what is made from them."""
    return [name for name in fields_of(files) if name not in (*FILE_FIELDS, RECORDS, DESTINATION)]


def branch_schema(records: pl.DataFrame) -> dict[str, pl.DataType]:
    """Returns the column of their branch, if they have one. What is made from a record stays on its branch."""
    if BRANCH not in records.columns:
        return {}
    return {BRANCH: pl.Categorical()}


def unsafe_name(name: str) -> bool:
    """Tells whether this is anything but a path that stays inside its folder."""
    return _UNSAFE_NAME.search(name) is not None


def column(name: str) -> pl.Expr:
    """Selects a column by its exact name. `pl.col` would read a header such as `*` or `^a$` as a pattern."""
    return pl.selectors.by_name(name).as_expr()


def pick(records: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
    return pl.DataFrame([records.get_column(name) for name in names])


def renamed(records: pl.DataFrame, fields: Mapping[str, str]) -> pl.DataFrame:
    """Returns only the chosen fields, under new names. `fields` maps each new name to the old one."""
    return pl.DataFrame([records.get_column(old).alias(new) for new, old in fields.items()])


def take(records: pl.DataFrame, positions: pl.Series) -> pl.DataFrame:
    """Returns `records[positions]`. polars gathers far faster from one chunk, and one column's copy stays small."""
    if len(positions) * 10 < records.height or records.height < 100_000:
        return records[positions]
    return pl.DataFrame(list(map_ahead(lambda values: values.rechunk().gather(positions), records)))


def fields_of(records: pl.DataFrame) -> list[str]:
    return [name for name in records.columns if name not in HIDDEN]


def visible(records: pl.DataFrame) -> pl.DataFrame:
    """Returns the records as users see them: their fields, then where each came from."""
    return pick(records, [*fields_of(records), *PLACE]).with_columns(pl.col(FILE).cast(pl.String))


def require_fields(records: pl.DataFrame, names: Iterable[str], option: str) -> pl.DataFrame:
    """Fails unless the records have these fields. With no record, a file's columns may be unknown, so it adds them."""
    known = [*fields_of(records), *PLACE]
    missing = [name for name in dict.fromkeys(names) if name not in known]
    if not missing:
        return records
    if not records.is_empty():
        raise StepError(f"`{option}` names `{missing[0]}`, which the records lack; {nearest(missing[0], known)}")
    return records.with_columns(pl.Series(name, [], pl.String) for name in missing)


def concatenated(inputs: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """Concatenates the records of several steps, which must agree on their fields and types."""
    # A step that read nothing may not know its fields.
    known = {name: frame for name, frame in inputs.items() if fields_of(frame) or not frame.is_empty()}
    if not known:
        return next(iter(inputs.values()))
    first, *others = known
    if not others:
        return known[first]
    for other in others:
        differences = _fields_only_in(first, known[first], known[other])
        differences += _fields_only_in(other, known[other], known[first])
        if differences:
            raise StepError(f"the records of `{first}` and `{other}` differ: {'; '.join(differences)}")
    return pl.concat(known.values(), how="diagonal")


def _fields_only_in(step: str, records: pl.DataFrame, others: pl.DataFrame) -> list[str]:
    """Returns a phrase on the fields that the other records lack or type differently, or no phrase if none do."""
    extra = _typed_fields(records) - _typed_fields(others)
    if not extra:
        return []
    shown = sorted(f"{field} ({dtype})" for field, dtype in extra)
    return [f"only `{step}` has {', '.join(shown)}"]


def _typed_fields(records: pl.DataFrame) -> set[tuple[str, pl.DataType]]:
    schema = records.schema
    return {(field, schema[field]) for field in fields_of(records)}


def alike(frames: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
    """Returns the frames with one type for each field that they share, chosen so that no value loses anything."""
    common = common_schema(map(shape_of, frames))
    return [with_types(frame, common) for frame in frames]


def shape_of(frame: pl.DataFrame) -> Shape:
    return [ColumnShape(values.name, values.dtype, values.count() > 0) for values in frame]


def common_schema(shapes: Iterable[Shape]) -> dict[str, pl.DataType]:
    """A field's type is decided by the frames that have a value for it, or else by the first frame that has it."""
    by_name: dict[str, list[ColumnShape]] = {}
    for shape in shapes:
        for field in shape:
            by_name.setdefault(field.name, []).append(field)
    schema = {}
    for name, fields in by_name.items():
        deciding = [field.dtype for field in fields if field.has_values]
        schema[name] = _common_type(deciding) if deciding else fields[0].dtype
    return schema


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
        list_of_one = pl.when(values.is_not_null()).then(pl.concat_list(values.cast(pl.String)))
        return pl.select(list_of_one).to_series().alias(values.name)
    return values.cast(dtype)


def identity_of(records: pl.DataFrame) -> pl.DataFrame:
    optional = [name for name in (KEY, BRANCH) if name in records.columns]
    return pick(records, [*IDENTITY, *optional])


def same_record(records: pl.LazyFrame, record: Record) -> pl.DataFrame:
    """Finds this record among others. Where either has no branch, as before a meeting, the place alone decides."""
    columns = records.collect_schema()
    within = KEY if KEY in columns and record.get(KEY) is not None else ROW
    same = records.filter(pl.col(ORIGIN) == record[ORIGIN], pl.col(within).eq_missing(record[within]))
    if BRANCH in columns and record.get(BRANCH) is not None:
        same = same.filter(pl.col(BRANCH).is_null() | (pl.col(BRANCH) == record[BRANCH]))
    return same.collect()


def as_dicts(records: pl.DataFrame) -> Iterator[Record]:
    """Yields the records for a user's Python, which gets a program's summary as the document it is."""
    summarized = SUMMARIZED in records.columns
    for record in visible(records).iter_rows(named=True):
        if summarized and record.get(SUMMARY):
            record[SUMMARY] = read_json(record[SUMMARY])
        yield record


def from_dicts(records: Sequence[Record], expected: Mapping[str, pl.DataType], summarized: bool) -> pl.DataFrame:
    """Makes a frame of what a user's Python returned. Summaries may differ in shape, so they are kept as JSON."""
    fields = [{name: value for name, value in record.items() if name not in HIDDEN} for record in records]
    if not summarized or not any(isinstance(record.get(SUMMARY), dict | list) for record in fields):
        return frame_of(fields, expected)
    as_json = [record | {SUMMARY: json_text(record.get(SUMMARY))} for record in fields]
    return frame_of(as_json, expected).with_columns(pl.lit(True).alias(SUMMARIZED))


def frame_of(records: Sequence[Record], expected: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """Makes a frame of records from a user's Python. `expected` gives the types that the values alone leave open."""
    names = dict.fromkeys(name for record in records for name in record)
    columns = []
    for name in names or expected:
        values = [record.get(name) for record in records]
        columns.append(_series_of(name, values, expected.get(name)))
    return pl.DataFrame(columns)


def _series_of(name: str, values: list[Any], expected: pl.DataType | None) -> pl.Series:
    type_names = {type(value).__name__ for value in values if value is not None}
    if len(type_names) > 1:
        raise StepError(f"field `{name}` holds values of several types: {', '.join(sorted(type_names))}")
    if type_names == {"Decimal"} and not all(value is None or value.is_finite() for value in values):
        raise StepError(f"field `{name}` holds a decimal that is NaN or infinite")
    series = pl.Series(name, values)
    if series.dtype == pl.Object:
        raise StepError(f"field `{name}` holds a {type_names.pop()}, which a record cannot keep")
    if not type_names:
        return series.cast(expected or pl.String)
    if isinstance(series.dtype, pl.Decimal) and isinstance(expected, pl.Decimal):
        return series.cast(pl.Decimal(38, max(series.dtype.scale, expected.scale)))
    return series


def detached(few: pl.DataFrame) -> pl.DataFrame:
    """Returns a real copy. A few rows of a large frame otherwise keep all its text in memory."""
    serialized = few.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest())
    return pl.read_ipc_stream(serialized.getvalue())
