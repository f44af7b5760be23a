"""`upsert`: each key has the row of the last file that gave it, or else what the table had before."""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Any

import polars as pl

from noeva_dagster.clients.tables.columns import Refusals, RowRefusal
from noeva_dagster.clients.tables.table import positions_except
from noeva_dagster.model.keys import is_missing
from noeva_dagster.model.records import digest, pick
from noeva_dagster.steps.load.ledger import LoadEntry
from noeva_dagster.steps.load.load_input import AT, NTH, SOURCE, marked, texts, unmarked
from noeva_dagster.steps.load.loading import LATER, Loading, home_is_older
from noeva_dagster.steps.load.plan import ORIGINALS

_KEY = "key"
_HASH = "hash"
_WAS = "was"  # of an original: its columns and their values, as JSON
_NO_KEYS = pl.Series(_KEY, [], pl.String)


class Upsert(Loading):
    def find_rivals(self) -> None:
        """Looks for a total that would take the place of another, which has the rows of other files."""
        plan = self.plan
        if not (plan.of_other_files and self.input.height):
            return
        unmet = pl.concat(pl.DataFrame(self._key_and_hash(rows)) for rows in self.input.rows())
        entries = [entry for entry in (*plan.others.values(), *plan.earlier.values()) if entry.arrival != ORIGINALS]
        for entry in self._newest_first(entries):  # the newest that has a key is what the table has
            if plan.is_later(entry):
                continue
            for rows in self.copies.rows([entry]):
                theirs = pl.DataFrame(self._key_and_hash(rows))
                changed = unmet.join(theirs, on=_KEY, how="semi").join(theirs, on=[_KEY, _HASH], how="anti")
                if changed.height and entry.source in plan.of_other_files:
                    plan.rivals[entry.source] = entry
                unmet = unmet.join(theirs, on=_KEY, how="anti")
            if unmet.is_empty():
                return

    def change_table(self) -> None:
        self._require_copies()
        self._originals: list[pl.DataFrame] = []
        rows = self._candidates() if self.input.height else pl.DataFrame([_NO_KEYS])
        is_late = _has_key_in(self._keys_of_later_runs())
        before = self._loaded_before().filter(~is_late)
        # First, since such a row may hold a unique value that a new one needs.
        self._take_back(before.filter(~_has_key_in(rows[_KEY])))
        if rows.height:
            self.drop(rows.filter(is_late)[AT], LATER)
            self._send_last(rows.filter(~is_late), before)
        self._store_originals()

    def _require_copies(self) -> None:
        changed = [entry for source, entry in self.plan.earlier.items() if not self.is_unchanged(source)]
        lost = [entry for entry in changed if not self.copies.has(entry)]
        if lost and not self.context.run.options.force:
            raise home_is_older(self.table.name, lost, "To set this run's rows, and take none back")

    def _keys_of_later_runs(self) -> pl.Series:
        later = [entry for entry in self.plan.others.values() if self.plan.is_later(entry) and self.copies.has(entry)]
        return pl.concat([_NO_KEYS, *map(self._keys, self.copies.rows(later))])

    def _newest_first(self, entries: Iterable[LoadEntry]) -> list[LoadEntry]:
        """Sorts the entries, and leaves out those of which this home has no copy."""
        return sorted(filter(self.copies.has, entries), key=self.plan.order, reverse=True)

    def _keys(self, rows: pl.DataFrame) -> pl.Series:
        """Returns each row's key as one text, which is JSON for a key of several columns."""
        parts = texts(rows, self.key).struct
        keys = parts.json_encode() if len(self.key) > 1 else parts.field("0")
        return keys.alias(_KEY)

    def _shown(self, key: str) -> str:
        parts = json.loads(key).values() if len(self.key) > 1 else [key]
        return ", ".join(map(repr, parts))

    def _key_and_hash(self, rows: pl.DataFrame) -> list[pl.Series]:
        names = list(self.input.fields) or self.key
        return [self._keys(rows), texts(rows, names).hash().alias(_HASH)]

    def _candidates(self) -> pl.DataFrame:
        """Refuses rows that lack a key or repeat one. Returns the others' keys and hashes, in the files' order."""
        parts = []
        for rows in self.input.indexed():
            rows = rows.filter(pl.col(SOURCE).is_in(list(self.plan.due)))
            for name in self.key:
                lacks = is_missing(rows[marked(name)])
                why = RowRefusal("missing, and `upsert` needs it", column=name)
                self.refused.update(dict.fromkeys(rows[AT].filter(lacks), why))
                rows = rows.filter(~lacks)
            parts.append(rows.select(AT, SOURCE, *self._key_and_hash(rows)))
        rows = pl.concat(parts)
        origins = self.input.origins.gather(rows[AT])
        is_first = rows.select(pl.struct(_KEY, origins).is_first_distinct()).to_series()
        for at, key in rows.filter(~is_first).select(AT, _KEY).rows():
            cause = "repeats the key of an earlier row of its file, which stays"
            self.refused[at] = RowRefusal(cause, self._shown(key), self.key[0])
        places = {source: entry.place for source, entry in self.plan.due.items()}
        place = pl.col(SOURCE).cast(pl.String).replace_strict(places, return_dtype=pl.Int64)
        return rows.filter(is_first).sort(place, maintain_order=True)

    def _loaded_before(self) -> pl.DataFrame:
        """Returns what the files that give way had loaded: each row's key, also column by column, and its hash."""
        names = list(map(marked, self.key))
        schema = {SOURCE: pl.Categorical, _KEY: pl.String, _HASH: pl.UInt64, **dict.fromkeys(names, pl.String)}
        parts = [pl.DataFrame(schema=schema)]
        entries = list(filter(self.copies.has, self.plan.earlier.values()))
        for rows in self.copies.rows(entries):
            key_columns = texts(rows, self.key).struct.rename_fields(names).struct.unnest()
            parts.append(pl.DataFrame([rows[SOURCE], *self._key_and_hash(rows), *key_columns]))
        return pl.concat(parts)

    def _send_last(self, rows: pl.DataFrame, before: pl.DataFrame) -> None:
        """Sends the last row of each key. If the database refuses it, the one before it gets its turn."""
        waiting = rows
        settled = self._settled(rows, before)
        while waiting.height:
            is_last = waiting[_KEY].is_last_distinct()
            turn = waiting.filter(is_last)
            waiting = waiting.filter(~is_last)
            is_settled = turn[AT].is_in(settled.implode())
            self.figures["unchanged"] += int(is_settled.sum())
            for batch in self.input.rows(turn[AT].filter(~is_settled)):
                self.refuse(batch, self._send(batch, is_input=True))
            refused_keys = turn.filter(pl.col(AT).is_in(list(self.refused)))[_KEY]
            gets_a_turn = _has_key_in(refused_keys)
            self.drop(waiting.filter(~gets_a_turn)[AT], "a later row with its key")
            waiting = waiting.filter(gets_a_turn)
            settled = settled.clear()
        if self.refused:
            taken = rows.filter(~pl.col(AT).is_in(list(self.refused)))
            self._take_back(before.join(rows, on=_KEY, how="semi").join(taken, on=_KEY, how="anti"))

    def _settled(self, rows: pl.DataFrame, before: pl.DataFrame) -> pl.Series:
        """A replay sends only what it changes, and so leaves alone what others have changed since."""
        replayed = [source for source, entry in self.plan.earlier.items() if self.plan.is_of_this_arrival(entry)]
        if not replayed:
            return rows[AT].clear()
        columns = [SOURCE, _KEY, _HASH]
        changed = before.join(rows, on=columns, how="anti")
        same = rows.join(before.filter(pl.col(SOURCE).is_in(replayed)), on=columns, how="semi")
        return same.join(changed, on=_KEY, how="anti")[AT]

    def _send(self, rows: pl.DataFrame, is_input: bool) -> Refusals:
        """Updates or inserts each row. `is_input` is False for the rows of an earlier file that count again."""
        values = self.fitted(rows)
        found, differing = self.table.existing(values, self.key)
        if is_input and len(found):
            self._note_originals(rows[found])
            self.figures["unchanged"] += len(found) - len(differing)
        not_updated = self.table.update(values[differing], self.key)
        self.figures["updated"] += len(differing) - len(not_updated)
        new = positions_except(found, rows.height)
        not_inserted = self.table.insert(values[new])
        self.figures["inserted"] += len(new) - len(not_inserted)
        refused = {differing[at]: why for at, why in not_updated.items()}
        return refused | {new[at]: why for at, why in not_inserted.items()}

    def _take_back(self, gone: pl.DataFrame) -> None:
        """Gives these keys what an earlier file gave them, or what was there before, or else deletes them."""
        gone = gone.unique(_KEY)
        for _, of_one_copy in groupby(self._newest_first(self.plan.others.values()), attrgetter("kept")):
            if gone.is_empty():
                return
            for entry, rows in self._copied_rows(list(of_one_copy), gone[_KEY]):
                restored = self._restore(entry, rows, gone[_KEY])
                gone = gone.filter(~_has_key_in(restored))
        if gone.height:
            self.figures["deleted"] += self.table.delete_keys(unmarked(gone))

    def _copied_rows(self, entries: list[LoadEntry], keys: pl.Series) -> Iterator[tuple[LoadEntry, pl.DataFrame]]:
        """Yields each entry that has rows with these keys, and those rows. Their copy is read only once."""
        found = [rows.filter(self._keys(rows).is_in(keys.implode())) for rows in self.copies.rows(entries)]
        if not found:
            return
        by_source = pl.concat(found).partition_by(SOURCE, as_dict=True)
        for entry in entries:
            rows = by_source.get((entry.source,))
            if rows is not None:
                yield entry, rows

    def _restore(self, entry: LoadEntry, rows: pl.DataFrame, wanted: pl.Series) -> pl.Series:
        """Sends the entry's last row for each wanted key, and returns the keys that the table took."""
        keys = self._keys(rows)
        rows = rows.filter(keys.is_in(wanted.implode()) & keys.is_last_distinct())
        if rows.is_empty():
            return _NO_KEYS
        if entry.arrival == ORIGINALS:
            self._put_back(rows)
            return self._keys(rows)
        refused = self._send(rows, is_input=False)
        return self._keys(rows.filter(~pl.int_range(pl.len()).is_in(list(refused))))

    def _note_originals(self, rows: pl.DataFrame) -> None:
        """Notes what the table has under the keys of these rows, unless a file of this step put it there."""
        plan = self.plan
        keys = self._keys(rows)
        entries = [entry for entry in (*plan.earlier.values(), *plan.others.values()) if entry.arrival != ORIGINALS]
        for loaded in self.copies.rows(self._newest_first(entries)):
            is_foreign = ~keys.is_in(self._keys(loaded).implode())
            keys = keys.filter(is_foreign)
            if keys.is_empty():
                return
            rows = rows.filter(is_foreign)
        names = list(self.input.fields)
        key_columns = pick(rows, map(marked, self.key))
        was = {}
        for at, values in self.table.read(unmarked(key_columns), names):
            was[at] = json.dumps(dict(zip(names, values, strict=True)), default=_from_bytes)
        self._originals.append(key_columns[list(was)].with_columns(pl.Series(_WAS, list(was.values()), pl.String)))

    def _store_originals(self) -> None:
        if not self._originals:
            return
        rows = pl.concat(self._originals).with_row_index(NTH)
        name = digest(self.target, str(rows.hash_rows().sum()))
        source = f"originals-{name}"
        self.copies.save(name, [rows.with_columns(pl.lit(source, pl.Categorical).alias(SOURCE))])
        place = max((entry.place for entry in self.plan.others.values()), default=0) + 1
        run_id = self.context.run.folder.run_id
        self.plan.others[source] = LoadEntry(source, "", "", run_id, ORIGINALS, place, row_count=rows.height, kept=name)

    def _put_back(self, originals: pl.DataFrame) -> None:
        rows = [json.loads(text) for text in originals[_WAS]]
        names = [name for name in rows[0] if name in self.table.columns]
        self.table.put_back(([_as_stored(row[name]) for name in names] for row in rows), names, self.key)
        self.figures["updated"] += len(rows)


def _has_key_in(keys: pl.Series) -> pl.Expr:
    return pl.col(_KEY).is_in(keys.implode())


def _from_bytes(value: bytes) -> list[str]:
    return [value.hex()]


def _as_stored(value: Any) -> Any:
    return bytes.fromhex(value[0]) if isinstance(value, list) else value
