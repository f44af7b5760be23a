"""What a refused row said as it arrived, from what its run stored."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import CORRECTED_STREAM, HIDDEN, KEY, ORIGIN, ROW, TEXT, Record, column, fields_of
from noeva_dagster.state.corrections import Content
from noeva_dagster.state.dead_letters import UNREADABLE
from noeva_dagster.state.run_folder import RunFolder

Position = tuple[str, int]
_HASH, _OCCURRENCE = "\0hash", "\0occurrence"


def values_of(record: Record) -> dict[str, str]:
    """A row has no value for a field that only other files have. A refused one has its text too."""
    own = (name for name in record if name not in HIDDEN or name == TEXT)
    return {name: as_text(record[name]) for name in own if record[name] is not None}


def contents_of(
    folder: RunFolder, step: str, parsers: Sequence[str], letters: Sequence[Record], corrected: Mapping[int, Content]
) -> dict[str, Content]:
    """By id, for letters of one step. `parsers` are the steps where its rows may have arisen.

    `corrected` has the content of each correction, by its number.
    """
    rows = {
        (letter[ORIGIN], letter["row"]): letter
        for letter in letters
        if letter["row"] and not letter[KEY] and letter["code"] != UNREADABLE
    }
    if not rows:
        return {}
    if step in parsers:
        found = [_of_refused(folder, step, rows, corrected)]
    else:
        found = [_of_passed(folder, parser, rows) for parser in parsers if folder.has_records(parser)]
    return {
        letter["id"]: _likeliest(candidates, letter)
        for position, letter in rows.items()
        if (candidates := [each[position] for each in found if position in each])
    }


def _likeliest(candidates: Sequence[Content], letter: Record) -> Content:
    """In a run of format 1, two sheets of a workbook had the same positions."""
    if len(candidates) == 1:
        return candidates[0]
    refused = values_of(json.loads(letter["record"], parse_float=str)).items()
    return max(candidates, key=lambda content: len(refused & content.values.items()))


def _of_passed(folder: RunFolder, parser: str, positions: Iterable[Position]) -> dict[Position, Content]:
    wanted = pl.LazyFrame(list(positions), {ORIGIN: pl.Categorical, ROW: pl.UInt32}, orient="row")
    rows, note = folder.scan(parser), folder.note(parser)
    own = (name for name in fields_of(rows.collect_schema().to_frame()) if name not in note.get("file_fields", ()))
    hashed = pl.struct(ORIGIN, *map(column, own)).hash()
    hashes = rows.join(wanted, on=[ORIGIN, ROW], how="semi").select(hashed).collect(engine="streaming").to_series()
    twins = rows.filter(hashed.is_in(hashes.implode())).collect(engine="streaming").with_columns(hashed.alias(_HASH))
    numbered = twins.lazy().with_columns(pl.int_range(pl.len()).over(_HASH).alias(_OCCURRENCE)).drop(_HASH)
    found = {}
    for row in numbered.join(wanted, on=[ORIGIN, ROW], how="semi").collect().iter_rows(named=True):
        occurrence = row.pop(_OCCURRENCE)
        found[row[ORIGIN], row[ROW]] = Content(note.get("part"), values_of(row), occurrence)
    return found


def _of_refused(
    folder: RunFolder, parser: str, positions: Iterable[Position], corrected: Mapping[int, Content]
) -> dict[Position, Content]:
    """Its twins are the rows that the parser refused too, whether or not they were corrected then."""
    is_wanted, note = pl.col(ORIGIN).is_in({origin for origin, _ in positions}), folder.note(parser)
    letters = folder.dead_letters(parser).filter(is_wanted).select(ORIGIN, "row", "record").drop_nulls().collect()
    refused = {(origin, row): values_of(json.loads(record)) for origin, row, record in letters.iter_rows()}
    if folder.has_records(parser + CORRECTED_STREAM):
        mended = folder.records(parser + CORRECTED_STREAM).filter(is_wanted).select(ORIGIN, "row", "correction")
        refused |= {(origin, row): corrected[n].values for origin, row, n in mended.iter_rows() if n in corrected}
    seen, found = Counter[tuple[object, ...]](), {}
    for (origin, row), values in sorted(refused.items()):
        twins = (origin, *sorted(item for item in values.items() if item[0] not in note.get("file_fields", ())))
        found[origin, row] = Content(note.get("refused_part", note.get("part")), values, seen[twins])
        seen[twins] += 1
    return found
