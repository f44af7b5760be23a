"""What a refused row said as it arrived, from what its run stored."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence

import polars as pl
from pydantic_core import to_json

from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import (
    BRANCH,
    CORRECTED_STREAM,
    HIDDEN,
    KEY,
    ORIGIN,
    ROW,
    TEXT,
    Record,
    column,
    fields_of,
    pick,
)
from noeva_dagster.state.corrections import Content, content_on_branch
from noeva_dagster.state.dead_letters import UNREADABLE
from noeva_dagster.state.run_folder import RunFolder

_JSON = "\0json"
_OCCURRENCE = "\0occurrence"


def values_of(record: Record) -> dict[str, str]:
    """Gives a record's values as text.

    A row has no value for a field that only other files have. A refused one has its text too.
    """
    names = (name for name in record if name not in HIDDEN or name == TEXT)
    return {name: as_text(record[name]) for name in names if record[name] is not None}


def contents_of(
    folder: RunFolder, step: str, parsers: Sequence[str], letters: pl.DataFrame, corrected: Mapping[int, Content]
) -> pl.Series:
    """Gives for each letter of one step its `Content` as JSON, if it has one.

    `parsers` are the steps where its rows may have arisen, and `corrected` has the content of each correction, by its
    number.
    """
    is_row = pl.col(KEY).is_null() & (pl.col("code") != UNREADABLE)
    places = letters.select(pl.col(ORIGIN).cast(pl.Categorical), pl.when(is_row).then("row").alias(ROW))
    wanted = places.drop_nulls()
    if wanted.is_empty():
        found = []
    elif step in parsers:
        found = [_of_refused(folder, step, set(wanted[ORIGIN]), corrected)]
    else:
        found = [_of_passed(folder, parser, wanted) for parser in parsers if folder.has_records(parser)]
    by_parser = [places.join(rows, on=[ORIGIN, ROW], how="left", maintain_order="left")[_JSON] for rows in found]
    if len(by_parser) == 1:
        return by_parser[0]
    by_letter = zip(letters["record"], *by_parser, strict=True)
    return pl.Series([_likeliest(record, contents) for record, *contents in by_letter], dtype=pl.String)


def with_branches(contents: pl.Series, branches: pl.Series) -> pl.Series:
    """Gives what each correction stores as its `content`. For a record on no branch, that is its `Content` alone."""
    if branches.count() == 0:
        return contents
    stored = []
    for content, branch in zip(contents, branches, strict=True):
        if branch is None:
            stored.append(content)
        else:
            stored.append(content_on_branch(content, branch))
    return pl.Series(stored, dtype=pl.String)


def _likeliest(record: str, contents: Sequence[str | None]) -> str | None:
    """Picks the content that is most like the record. In format 1, two sheets of a workbook had the same positions."""
    refused = values_of(json.loads(record, parse_float=str)).items()

    def shared_values(content: str) -> int:
        return len(refused & Content(*json.loads(content)).values.items())

    return max(filter(None, contents), key=shared_values, default=None)


def _of_passed(folder: RunFolder, parser: str, wanted: pl.DataFrame) -> pl.DataFrame:
    """Finds the contents of rows that the parser passed, and that a later step refused."""
    rows = folder.scan(parser)
    note = folder.note(parser)
    fields = fields_of(rows.collect_schema().to_frame())
    row_fields = [column(name) for name in fields if name not in note.get("file_fields", ())]
    has_branches = BRANCH in rows.collect_schema()
    source = [ORIGIN, BRANCH] if has_branches else [ORIGIN]
    hashed = pl.struct(*source, *row_fields).hash()
    hashes = rows.join(wanted.lazy(), on=[ORIGIN, ROW], how="semi").select(hashed).collect(engine="streaming")
    twins = rows.filter(hashed.is_in(hashes.to_series().implode())).collect(engine="streaming")
    ranks = twins.select(hashed).select(pl.first().cum_count().over(pl.first()) - 1).to_series()
    found = twins.with_columns(ranks.alias(_OCCURRENCE)).join(wanted, on=[ORIGIN, ROW], how="semi")
    if has_branches:  # the file came by several, and a row says the same on each
        found = found.unique([ORIGIN, ROW], keep="first", maintain_order=True)
    part = note.get("part")
    contents = []
    for row, occurrence in zip(pick(found, fields).iter_rows(), found[_OCCURRENCE], strict=True):
        contents.append(to_json((part, _as_texts(fields, row), occurrence)))
    return found.select(ORIGIN, ROW, pl.Series(_JSON, contents, pl.Binary).cast(pl.String))


def _as_texts(fields: Sequence[str], row: Sequence[object]) -> dict[str, str]:
    texts = {}
    for name, value in zip(fields, row, strict=True):
        if type(value) is str:  # as most are, which spares a call
            texts[name] = value
        elif value is not None:
            texts[name] = as_text(value)
    return texts


def _of_refused(folder: RunFolder, parser: str, origins: set[str], corrected: Mapping[int, Content]) -> pl.DataFrame:
    """Finds the contents of rows that the parser refused. Their twins are refused rows too, corrected or not."""
    is_wanted = pl.col(ORIGIN).is_in(origins)
    letters = folder.dead_letters(parser).filter(is_wanted).select(ORIGIN, "row", "record").drop_nulls().collect()
    refused = {(origin, row): values_of(json.loads(record)) for origin, row, record in letters.iter_rows()}
    if folder.has_records(parser + CORRECTED_STREAM):
        mended = folder.records(parser + CORRECTED_STREAM).filter(is_wanted).select(ORIGIN, "row", "correction")
        for origin, row, number in mended.iter_rows():
            if number in corrected:
                refused[origin, row] = corrected[number].values
    note = folder.note(parser)
    part = note.get("refused_part", note.get("part"))
    file_fields = note.get("file_fields", ())
    seen: Counter[tuple[object, ...]] = Counter()
    found = []
    for (origin, row), values in sorted(refused.items()):
        said = (origin, *sorted((name, value) for name, value in values.items() if name not in file_fields))
        found.append((origin, row, to_json((part, values, seen[said])).decode()))
        seen[said] += 1
    return pl.DataFrame(found, {ORIGIN: pl.Categorical, ROW: pl.UInt32, _JSON: pl.String}, orient="row")
