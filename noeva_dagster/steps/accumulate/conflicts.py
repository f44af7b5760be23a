"""Rows that are the `same` and yet say different things. Only a person, or the definition, can say which is right."""

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from operator import itemgetter

import polars as pl

from noeva_dagster.model.errors import cut
from noeva_dagster.model.questions import Question
from noeva_dagster.model.records import FILE, KEY, LINE, ORIGIN, ROW, WHY, Record, digest, file_origin
from noeva_dagster.steps.accumulate.columns import AT, ENTRY, STANDS, as_comparable, place_of, with_values
from noeva_dagster.steps.accumulate.lining.account import WAITING
from noeva_dagster.steps.accumulate.lining.exports import Ask

CONFLICT = "conflict"
REPLACE = "replace"
IGNORE = "ignore"
CHOICES = {REPLACE: "puts the later row in the earlier one's place", IGNORE: "keeps the earlier row"}


def with_conflicts_settled(
    rows: pl.DataFrame, compared: Sequence[str], fields_of_file: Mapping[str, Collection[str]], ask: Ask
) -> pl.DataFrame:
    """Asks about each conflict, and marks which row stands and which is left out.

    Two rows are compared in those of the `compared` fields that both their files have.
    """
    if not compared or rows[STANDS].all():
        return rows
    repeated = rows.filter(pl.col(ENTRY).is_duplicated())
    contents = _contents(repeated, compared).hash_rows()
    keys = repeated.with_columns(_content=contents).filter(pl.col("_content").n_unique().over(ENTRY) > 1)[KEY]
    # Rows that the balances show to be one, though their keys differ, are reworded and in no conflict.
    reworded = repeated.filter(pl.col(KEY).n_unique().over(ENTRY) > 1)[KEY]
    keys = keys.filter(~keys.is_in(reworded.implode()))
    suspects = rows.filter(pl.col(KEY).is_in(keys.implode()), pl.col(WHY).is_null()).sort(KEY, AT)
    records = suspects.select(AT, ENTRY, KEY, ORIGIN, FILE, ROW, LINE).to_dicts()
    for record, content in zip(records, _contents(suspects, compared).iter_rows(named=True), strict=True):
        stored_fields = fields_of_file[file_origin(record[ORIGIN])]
        record["content"] = {name: value for name, value in content.items() if name in stored_fields}

    settling = _Settling(ask)
    for _, same in groupby(records, itemgetter(KEY)):
        settling.add(list(same))
    rows = with_values(rows, ENTRY, settling.entries)
    rows = with_values(rows, WHY, settling.left_out)
    return with_values(rows, STANDS, {record[AT]: record[AT] in settling.standing for record in records})


def _contents(rows: pl.DataFrame, compared: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame([as_comparable(rows[name]) for name in compared])


def _differences(earlier: Record, later: Record) -> list[str]:
    return [name for name, value in earlier["content"].items() if later["content"].get(name, value) != value]


class _Settling:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self.entries: dict[int, int] = {}  # by position
        self.left_out: dict[int, str] = {}  # by position, why
        self.standing: set[int] = set()

    def add(self, same: Sequence[Record]) -> None:
        """Settles all rows of one key, file by file."""
        book: dict[int, Record] = {}  # by entry
        for _, of_file in groupby(same, itemgetter(ORIGIN)):
            self._add_file(list(of_file), book)
        self.standing.update(record[AT] for record in book.values())

    def _add_file(self, records: Sequence[Record], book: dict[int, Record]) -> None:
        new_entries = [record[ENTRY] for record in records if record[ENTRY] not in book]
        # Twins may come in another order, so each row is first paired with one that says the same.
        unpaired = list(book)
        still_to_pair = len(records) - len(new_entries)
        others = []
        for record in records:
            equal = next((entry for entry in unpaired if not _differences(book[entry], record)), None)
            if equal is None or not still_to_pair:
                others.append(record)
                continue
            self.entries[record[AT]] = equal
            unpaired.remove(equal)
            still_to_pair -= 1
        for record, entry in zip(others, unpaired[:still_to_pair] + new_entries, strict=True):
            self.entries[record[AT]] = entry
            book[entry] = self._winner(book[entry], record) if entry in book else record

    def _winner(self, earlier: Record, later: Record) -> Record:
        choice = self._ask(_question(earlier, later), later[AT])
        if choice == REPLACE:
            self.left_out[earlier[AT]] = f"the answer `{REPLACE}` to a conflict with {place_of(later)}"
            return later
        because = f"the answer `{IGNORE}` to" if choice else f"{WAITING} about"
        self.left_out[later[AT]] = f"{because} a conflict with {place_of(earlier)}"
        return earlier


def _question(earlier: Record, later: Record) -> Question:
    names = sorted(_differences(earlier, later))
    old = ", ".join(f"{name} {_shown(earlier['content'][name])}" for name in names)
    new = ", ".join(f"{name} {_shown(later['content'][name])}" for name in names)
    values = [row["content"][name] for row in (earlier, later) for name in names]
    return Question(
        CONFLICT,
        about=digest(later[KEY], *names, *values),
        cause="two files say different things of one record",
        finding=f"{place_of(earlier)} has {old}, but the same record in {place_of(later)} has {new}",
        choices=CHOICES,
    )


def _shown(value: str) -> str:
    return "empty" if value == "\0" else f"'{cut(value)}'"
