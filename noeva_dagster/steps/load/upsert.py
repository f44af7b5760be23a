"""`upsert`: each key has the row of the last file that gave it, or else what the table had before."""

import json
from itertools import groupby
from operator import attrgetter
from typing import Any

import polars as pl

from noeva_dagster.clients.tables.columns import Refusals, RowRefusal
from noeva_dagster.model.keys import is_missing
from noeva_dagster.model.records import digest, pick
from noeva_dagster.steps.load.ledger import LoadEntry
from noeva_dagster.steps.load.load_input import AT, NTH, SOURCE, marked, texts, unmarked
from noeva_dagster.steps.load.loading import LATER, Loading, home_is_older
from noeva_dagster.steps.load.plan import ORIGINALS

_KEY, _HASH = "key", "hash"
_WAS = "was"  # of an original: its columns and their values, as JSON
_NO_KEYS = pl.Series(_KEY, [], pl.String)


class Upsert(Loading):
    def find_rivals(self) -> None:
        """A total that would take the place of another, which has the rows of other files."""
        plan = self.plan
        if not (plan.of_other_files and self.input.height):
            return
        unmet = pl.concat(pl.DataFrame(self._described_rows(rows)) for rows in self.input.rows())
        earlier = (each for each in (*plan.others.values(), *plan.earlier.values()) if each.arrival != ORIGINALS)
        known = (each for each in earlier if self.copies.has(each) and not plan.is_later(each))
        for entry in sorted(known, key=plan.order, reverse=True):  # the newest that has a key is what the table has
            for rows in self.copies.rows([entry]):
                theirs = pl.DataFrame(self._described_rows(rows))
                changed = unmet.join(theirs, on=_KEY, how="semi").join(theirs, on=[_KEY, _HASH], how="anti")
                if changed.height and entry.source in plan.of_other_files:
                    plan.rivals[entry.source] = entry
                unmet = unmet.join(theirs, on=_KEY, how="anti")
            if unmet.is_empty():
                return

    def change_table(self) -> None:
        plan = self.plan
        changed = (each for source, each in plan.earlier.items() if not self._stays(source))
        lost = [each for each in changed if not self.copies.has(each)]
        if lost and not self.context.run.options.force:
            raise home_is_older(self.table.name, lost, "To set this run's rows, and take none back")
        self._originals: list[pl.DataFrame] = []
        rows = self._candidates() if self.input.height else pl.DataFrame([_NO_KEYS])
        since = [each for each in plan.others.values() if plan.is_later(each) and self.copies.has(each)]
        later = pl.concat([_NO_KEYS, *map(self._keys, self.copies.rows(since))])
        before = self._given_before().filter(~pl.col(_KEY).is_in(later.implode()))
        # First, since such a row may hold a unique value that a new one needs.
        self._take_back(before.filter(~pl.col(_KEY).is_in(rows[_KEY].implode())))
        if rows.height:
            is_late = pl.col(_KEY).is_in(later.implode())
            self.dropped[LATER] = pl.concat([self.dropped.get(LATER, rows[AT].clear()), rows.filter(is_late)[AT]])
            self._send_last(rows.filter(~is_late), before)
        self._keep_originals()

    def _stays(self, source: str) -> bool:
        return source in self.due and self.is_same(self.due[source])

    def _keys(self, rows: pl.DataFrame) -> pl.Series:
        parts = texts(rows, self.key).struct
        return (parts.json_encode() if self.key[1:] else parts.field("0")).alias(_KEY)

    def _described_rows(self, rows: pl.DataFrame) -> list[pl.Series]:
        return [self._keys(rows), texts(rows, list(self.input.fields) or self.key).hash().alias(_HASH)]

    def _candidates(self) -> pl.DataFrame:
        """The key of each row that has one of its own in its file, in the order of the files."""
        parts = []
        for rows in self.input.indexed():
            rows = rows.filter(pl.col(SOURCE).is_in(list(self.plan.due)))
            for name in self.key:
                lacks = is_missing(rows[marked(name)])
                why = RowRefusal("missing, and `upsert` needs it", column=name)
                self.refused.update(dict.fromkeys(rows[AT].filter(lacks), why))
                rows = rows.filter(~lacks)
            parts.append(rows.select(AT, SOURCE, *self._described_rows(rows)))
        rows = pl.concat(parts)
        is_first = rows.select(pl.struct(_KEY, self.input.origins.gather(rows[AT])).is_first_distinct()).to_series()
        for at, key in rows.filter(~is_first).select(AT, _KEY).rows():
            shown = ", ".join(map(repr, json.loads(key).values() if self.key[1:] else [key]))
            self.refused[at] = RowRefusal(
                "repeats the key of an earlier row of its file, which stays", shown, self.key[0]
            )
        places = {source: entry.place for source, entry in self.plan.due.items()}
        place = pl.col(SOURCE).cast(pl.String).replace_strict(places, return_dtype=pl.Int64)
        return rows.filter(is_first).sort(place, maintain_order=True)

    def _given_before(self) -> pl.DataFrame:
        """What the files that give way had loaded: each row's key, also column by column, and its hash."""
        names = list(map(marked, self.key))
        schema = {SOURCE: pl.Categorical, _KEY: pl.String, _HASH: pl.UInt64, **dict.fromkeys(names, pl.String)}
        parts = [pl.DataFrame(schema=schema)]
        for rows in self.copies.rows(list(filter(self.copies.has, self.plan.earlier.values()))):
            key = texts(rows, self.key).struct.rename_fields(names).struct.unnest()
            parts.append(pl.DataFrame([rows[SOURCE], *self._described_rows(rows), *key]))
        return pl.concat(parts)

    def _send_last(self, rows: pl.DataFrame, before: pl.DataFrame) -> None:
        """The last row of each key. If the database refuses it, the one before it gets its turn."""
        waiting, settled = rows, self._settled(rows, before)
        while waiting.height:
            is_last = waiting[_KEY].is_last_distinct()
            turn, waiting = waiting.filter(is_last), waiting.filter(~is_last)
            is_settled = turn[AT].is_in(settled.implode())
            self.figures["unchanged"] += int(is_settled.sum())
            for batch in self.input.rows(turn[AT].filter(~is_settled)):
                self.refuse(batch, self._send(batch, is_given=True))
            lost = turn.filter(pl.col(AT).is_in(list(self.refused)))[_KEY].implode()
            passed_over = waiting.filter(~pl.col(_KEY).is_in(lost))[AT]
            why = "a later row with its key"
            self.dropped[why] = pl.concat([self.dropped.get(why, passed_over.clear()), passed_over])
            waiting, settled = waiting.filter(pl.col(_KEY).is_in(lost)), settled.clear()
        if self.refused:
            taken = rows.filter(~pl.col(AT).is_in(list(self.refused)))
            self._take_back(before.join(rows, on=_KEY, how="semi").join(taken, on=_KEY, how="anti"))

    def _settled(self, rows: pl.DataFrame, before: pl.DataFrame) -> pl.Series:
        """A replay sends only what it changes, and so leaves alone what others have changed since."""
        run = self.context.run
        own = [source for source, each in self.plan.earlier.items() if self.plan.order(each)[:2] == (1, run.arrival)]
        if not own:
            return rows[AT].clear()
        columns = [SOURCE, _KEY, _HASH]
        changed = before.join(rows, on=columns, how="anti")
        same = rows.join(before.filter(pl.col(SOURCE).is_in(own)), on=columns, how="semi")
        return same.join(changed, on=_KEY, how="anti")[AT]

    def _send(self, rows: pl.DataFrame, is_given: bool) -> Refusals:
        values = self.fitted(rows)
        found, differing = self.table.existing(values, self.key)
        if is_given and len(found):
            self._note_originals(rows[found])
            self.figures["unchanged"] += len(found) - len(differing)
        new, refused = pl.repeat(True, rows.height, eager=True).scatter(found, False).arg_true(), Refusals()
        for figure, at in (("updated", differing), ("inserted", new)):
            failed = self.table.update(values[at], self.key) if figure == "updated" else self.table.insert(values[at])
            refused |= {at[n]: why for n, why in failed.items()}
            self.figures[figure] += len(at) - len(failed)
        return refused

    def _take_back(self, gone: pl.DataFrame) -> None:
        """These keys get what an earlier file gave them, or what was there before, or are deleted."""
        gone = gone.unique(_KEY)
        newest_first = sorted(filter(self.copies.has, self.plan.others.values()), key=self.plan.order, reverse=True)
        for entries in (list(each) for _, each in groupby(newest_first, attrgetter("kept")) if gone.height):
            wanted = gone[_KEY].implode()
            found = [rows.filter(self._keys(rows).is_in(wanted)) for rows in self.copies.rows(entries)]
            by_source = pl.concat(found).partition_by(SOURCE, as_dict=True) if found else {}
            for entry in (entry for entry in entries if (entry.source,) in by_source):
                keys = self._keys(rows := by_source[entry.source,])
                if (rows := rows.filter(keys.is_in(gone[_KEY].implode()) & keys.is_last_distinct())).height:
                    refused = self._put_back(rows) if entry.arrival == ORIGINALS else self._send(rows, is_given=False)
                    restored = self._keys(rows.filter(~pl.int_range(pl.len()).is_in(list(refused))))
                    gone = gone.filter(~pl.col(_KEY).is_in(restored.implode()))
        if gone.height:
            self.figures["deleted"] += self.table.delete_keys(unmarked(gone))

    def _note_originals(self, rows: pl.DataFrame) -> None:
        """Of these rows of the table, those that no file of this step has given."""
        plan, keys = self.plan, self._keys(rows)
        ours = (each for each in (*plan.earlier.values(), *plan.others.values()) if each.arrival != ORIGINALS)
        for given in self.copies.rows(sorted(filter(self.copies.has, ours), key=plan.order, reverse=True)):
            is_foreign = ~keys.is_in(self._keys(given).implode())
            if (keys := keys.filter(is_foreign)).is_empty():
                return
            rows = rows.filter(is_foreign)
        names, found = list(self.input.fields), pick(rows, map(marked, self.key))
        was = {
            at: json.dumps(dict(zip(names, row, strict=True)), default=_from_bytes)
            for at, row in self.table.read(unmarked(found), names)
        }
        self._originals.append(found[list(was)].with_columns(pl.Series(_WAS, list(was.values()), pl.String)))

    def _keep_originals(self) -> None:
        if self._originals:
            run, rows = self.context.run, pl.concat(self._originals).with_row_index(NTH)
            name = digest(self.target, str(rows.hash_rows().sum()))
            source, place = f"originals-{name}", max((each.place for each in self.plan.others.values()), default=0) + 1
            self.copies.save(name, [rows.with_columns(pl.lit(source, pl.Categorical).alias(SOURCE))])
            entry = LoadEntry(source, "", "", run.folder.run_id, ORIGINALS, place, row_count=rows.height, kept=name)
            self.plan.others[source] = entry

    def _put_back(self, originals: pl.DataFrame) -> Refusals:
        rows = [json.loads(text) for text in originals[_WAS]]
        names = [name for name in rows[0] if name in self.table.columns]
        self.table.put_back(([_as_stored(row[name]) for name in names] for row in rows), names, self.key)
        self.figures["updated"] += len(rows)
        return {}


def _from_bytes(value: bytes) -> list[str]:
    return [value.hex()]


def _as_stored(value: Any) -> Any:
    return bytes.fromhex(value[0]) if isinstance(value, list) else value
