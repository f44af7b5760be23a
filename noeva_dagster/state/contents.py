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

_JSON, _OCCURRENCE = "\0json", "\0occurrence"


def values_of(record: Record) -> dict[str, str]:
    """A row has no value for a field that only other files have. A refused one has its text too."""
    own = (name for name in record if name not in HIDDEN or name == TEXT)
    return {name: as_text(record[name]) for name in own if record[name] is not None}


def contents_of(
    folder: RunFolder, step: str, parsers: Sequence[str], letters: pl.DataFrame, corrected: Mapping[int, Content]
) -> pl.Series:
    """For each letter of one step, its `Content` as JSON, if it has one. `parsers` are the steps where its rows may
    have arisen, and `corrected` has the content of each correction, by its number."""
    is_row = pl.col(KEY).is_null() & (pl.col("code") != UNREADABLE)
    places = letters.select(pl.col(ORIGIN).cast(pl.Categorical), pl.when(is_row).then("row").alias(ROW))
    if (wanted := places.drop_nulls()).is_empty():
        found = []
    elif step in parsers:
        found = [_of_refused(folder, step, set(wanted[ORIGIN]), corrected)]
    else:
        found = [_of_passed(folder, parser, wanted) for parser in parsers if folder.has_records(parser)]
    candidates = [places.join(each, on=[ORIGIN, ROW], how="left", maintain_order="left")[_JSON] for each in found]
    if len(candidates) == 1:
        return candidates[0]
    return pl.Series([_likeliest(*each) for each in zip(letters["record"], *candidates, strict=True)], dtype=pl.String)


def with_branches(contents: pl.Series, branches: pl.Series) -> pl.Series:
    """What each correction stores as its `content`. That of a record on no branch is its `Content` alone."""
    if branches.count() == 0:
        return contents
    stored = []
    for content, branch in zip(contents, branches, strict=True):
        if branch is None:
            stored.append(content)
        else:
            stored.append(content_on_branch(content, branch))
    return pl.Series(stored, dtype=pl.String)


def _likeliest(record: str, *candidates: str | None) -> str | None:
    """In a run of format 1, two sheets of a workbook had the same positions."""
    refused = values_of(json.loads(record, parse_float=str)).items()
    return max(filter(None, candidates), key=lambda each: len(refused & json.loads(each)[1].items()), default=None)


def _of_passed(folder: RunFolder, parser: str, wanted: pl.DataFrame) -> pl.DataFrame:
    rows, note = folder.scan(parser), folder.note(parser)
    fields = fields_of(rows.collect_schema().to_frame())
    own = [column(name) for name in fields if name not in note.get("file_fields", ())]
    has_branches = BRANCH in rows.collect_schema()
    hashed = pl.struct(ORIGIN, *([BRANCH] if has_branches else []), *own).hash()
    hashes = rows.join(wanted.lazy(), on=[ORIGIN, ROW], how="semi").select(hashed).collect(engine="streaming")
    twins = rows.filter(hashed.is_in(hashes.to_series().implode())).collect(engine="streaming")
    ranks = twins.select(hashed).select(pl.first().cum_count().over(pl.first()) - 1).to_series()
    found = twins.with_columns(ranks.alias(_OCCURRENCE)).join(wanted, on=[ORIGIN, ROW], how="semi")
    if has_branches:  # the file came by several, and a row says the same on each
        found = found.unique([ORIGIN, ROW], keep="first", maintain_order=True)
    values = (
        {
            name: value if type(value) is str else as_text(value)
            for name, value in zip(fields, row, strict=True)
            if value is not None
        }
        for row in pick(found, fields).iter_rows()
    )
    contents = [to_json((note.get("part"), *each)) for each in zip(values, found[_OCCURRENCE], strict=True)]
    return found.select(ORIGIN, ROW, pl.Series(_JSON, contents, pl.Binary).cast(pl.String))


def _of_refused(folder: RunFolder, parser: str, origins: set[str], corrected: Mapping[int, Content]) -> pl.DataFrame:
    """Its twins are the rows that the parser refused too, whether or not they were corrected then."""
    is_wanted, note = pl.col(ORIGIN).is_in(origins), folder.note(parser)
    letters = folder.dead_letters(parser).filter(is_wanted).select(ORIGIN, "row", "record").drop_nulls().collect()
    refused = {(origin, row): values_of(json.loads(record)) for origin, row, record in letters.iter_rows()}
    if folder.has_records(parser + CORRECTED_STREAM):
        mended = folder.records(parser + CORRECTED_STREAM).filter(is_wanted).select(ORIGIN, "row", "correction")
        refused |= {(origin, row): corrected[n].values for origin, row, n in mended.iter_rows() if n in corrected}
    seen, found = Counter[tuple[object, ...]](), []
    for (origin, row), values in sorted(refused.items()):
        twins = (origin, *sorted(item for item in values.items() if item[0] not in note.get("file_fields", ())))
        found.append((origin, row, to_json((note.get("refused_part", note.get("part")), values, seen[twins])).decode()))
        seen[twins] += 1
    return pl.DataFrame(found, {ORIGIN: pl.Categorical, ROW: pl.UInt32, _JSON: pl.String}, orient="row")
