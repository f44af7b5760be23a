"""Finds records in one run, by their fields or by words in them."""

from collections.abc import Iterator, Mapping

import polars as pl

from noeva_dagster.formats.text_writer import plain_text
from noeva_dagster.model.documents import json_text, read_json
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import (
    BLOB,
    DEAD_STREAM,
    DROPPED_STREAM,
    FILE,
    HIDDEN,
    KEY,
    ORIGIN,
    PLACE,
    TEXT,
    Kind,
    Record,
    column,
)
from noeva_dagster.triage.stored_run import StoredRun

_MOST_MATCHES = 100_000  # in one stream


class RecordFinder:
    """Goes through the steps in order, so it finds a record once for each step that has it."""

    def __init__(self, run: StoredRun) -> None:
        self._run = run
        self.fields_seen = set(PLACE)  # so far, by `with_values`

    def with_values(self, where: Mapping[str, str]) -> Iterator[Record]:
        """Yields the records and dead letters whose fields have these values."""
        graph = self._run.graph
        for step in graph.steps:
            if graph.kind(step).is_records:
                for records in self._passed_and_dropped(step):
                    yield from self._records_with_values(records, where)
            if self._run.folder.has_records(step + DEAD_STREAM):
                yield from self._letters_with_values(step, where)

    def with_words(self, text: str) -> Iterator[Record]:
        """Yields the rows and refused files that have these words in any field, whatever their case."""
        graph = self._run.graph
        for step in graph.steps:
            is_source = not graph.inputs(step)
            is_searched = is_source or graph.kind(step) is Kind.ROWS
            if is_searched and step in self._run.steps_with_records:
                for records in self._passed_and_dropped(step):
                    yield from _records_with_words(records, text)
            if self._run.folder.has_records(step + DEAD_STREAM):
                yield from _letters_with_words(self._run.letters.filter(step=step), text)

    def _passed_and_dropped(self, step: str) -> Iterator[pl.LazyFrame]:
        for stream in (step, step + DROPPED_STREAM):
            if self._run.folder.has_records(stream):
                yield self._run.folder.scan(stream)

    def _records_with_values(self, records: pl.LazyFrame, where: Mapping[str, str]) -> Iterator[Record]:
        schema = records.collect_schema()
        self.fields_seen.update(_fields_in(schema))
        if not where.keys() <= schema.keys():
            return
        conditions = [
            plain_text(column(name), schema[name]).str.strip_chars() == value for name, value in where.items()
        ]
        yield from _first_matches(records.filter(conditions))

    def _letters_with_values(self, step: str, where: Mapping[str, str]) -> Iterator[Record]:
        for letter in self._run.letters.filter(step=step).iter_rows(named=True):
            record = read_json(letter["record"]) | _position_of(letter)
            self.fields_seen.update(record)
            if all(as_text(record.get(name)).strip() == value for name, value in where.items()):
                yield record


def _records_with_words(records: pl.LazyFrame, text: str) -> Iterator[Record]:
    schema = records.collect_schema()
    if BLOB in schema:
        names = [FILE]
    elif TEXT in schema:
        names = [*_fields_in(schema), TEXT]
    else:
        names = _fields_in(schema)
    pattern = "(?i)" + r"\s+".join(pl.escape_regex(word) for word in text.split())
    has_words = [plain_text(column(name), schema[name]).str.contains(pattern) for name in names]
    return _first_matches(records.filter(pl.any_horizontal(False, *has_words)))


def _letters_with_words(letters: pl.DataFrame, text: str) -> Iterator[Record]:
    words = text.lower().split()
    phrase = " ".join(words)
    # The JSON of a record has its fields' names too, so this only narrows the search.
    longest_word_in_json = json_text(max(words, key=len))[1:-1]
    is_likely = pl.col("record").str.to_lowercase().str.contains(longest_word_in_json, literal=True)
    for letter in letters.filter(is_likely).head(_MOST_MATCHES).iter_rows(named=True):
        record = read_json(letter["record"])
        texts = (" ".join(as_text(value).lower().split()) for value in record.values())
        if any(phrase in field_text for field_text in texts):
            yield record | _position_of(letter)


def _first_matches(matches: pl.LazyFrame) -> Iterator[Record]:
    return matches.head(_MOST_MATCHES).collect().iter_rows(named=True)


def _position_of(letter: Record) -> Record:
    return {name: letter[name] for name in (*PLACE, ORIGIN, KEY)}


def _fields_in(schema: pl.Schema) -> list[str]:
    return [name for name in schema if name not in HIDDEN]
