"""`append` and `replace`."""

from collections.abc import Sequence

import polars as pl

from noeva_dagster.model.errors import StepError, counted
from noeva_dagster.steps.load.ledger import LoadEntry, refused_places
from noeva_dagster.steps.load.load_input import AT, NTH, SOURCE, texts, unmarked
from noeva_dagster.steps.load.loading import Loading, files_of, home_is_older

_HASH, _TWIN = "hash", "twin"


class Replace(Loading):
    def change_table(self) -> None:
        unknown = [entry for entry in self.plan.earlier.values() if entry.loaded and not self.plan.is_known(entry)]
        changed = [
            entry for entry in unknown if not (entry.source in self.due and self.is_same(self.due[entry.source]))
        ]
        if changed and self.context.position.sourcing.is_cumulative and not self.context.run.options.force:
            raise home_is_older(self.table.name, changed, "To replace the table all the same")
        if not self.plan.later:
            self.figures["deleted"] = self.table.clear()
            for rows in self.input.rows():
                self.insert(rows)


class Append(Loading):
    """Only what differs from the rows that these files gave before is taken out or put in."""

    def change_table(self) -> None:
        wanted = None
        if self.plan.left or any(entry.loaded for entry in self.plan.earlier.values()):
            wanted = self._differences()
        for rows in self.input.rows(wanted):
            self.insert(rows)
            self.context.progress(rows[AT][-1] + 1, self.input.height)

    def _differences(self) -> pl.Series:
        """Takes out what is no longer given, and gives the positions of the rows that the table lacks."""
        same = {source for source, entry in self.due.items() if self.is_same(entry)}
        old = [entry for source, entry in self.plan.earlier.items() if source not in same and entry.loaded]
        lost = [entry for entry in old if not self.copies.has(entry)]
        old = [entry for entry in old if entry not in lost]
        new = self.positions_of(self.due.keys() - same)
        if old:
            new = self._exchange(old, new)
        if lost:
            new = self._lacking(new, lost)
        refused = refused_places({source: self.plan.earlier[source] for source in same})
        again = self.input.index.join(refused, on=[SOURCE, NTH])[AT]
        wanted = pl.concat([new, again])
        self.figures["unchanged"] = sum(entry.row_count for entry in self.due.values()) - len(wanted)
        return wanted

    def _lacking(self, new: pl.Series, lost: Sequence[LoadEntry]) -> pl.Series:
        """With no copy of the earlier rows, only the table can say which of these it has already."""
        batches = list(self.input.rows(new))
        held = new.clear()
        if batches:
            rows = pl.concat(batches)
            held = rows[AT].gather(self.table.holding(unmarked(rows)))
        run = self.context.run
        is_unexplained = len(held) < sum(entry.loaded for entry in lost)
        if is_unexplained and run.rerun.is_pass and all(entry.source not in self.due for entry in lost):
            self.plan.keep(entry for entry in lost if entry.source in self.plan.earlier)  # its run may bring them
        elif is_unexplained and not run.options.force:
            raise home_is_older(self.table.name, lost, "To leave those rows, and add only what the table lacks")
        return new.filter(~new.is_in(held.implode()))

    def _exchange(self, old: Sequence[LoadEntry], new: pl.Series) -> pl.Series:
        names = list(self.input.fields) or [
            name for rows in self.copies.rows(old[:1]) for name in unmarked(rows).columns
        ]
        before = _twins([texts(rows, names).hash() for rows in self.copies.rows(old)])
        now = _twins([texts(rows, names).hash() for rows in self.input.rows(new)]).with_columns(new.sort())
        going = before.with_row_index(AT).join(now, on=[_HASH, _TWIN], how="anti")[AT].implode()
        start = missing = 0
        for rows in self.copies.rows(old):
            start, rows = start + rows.height, rows.with_row_index(AT, start).filter(pl.col(AT).is_in(going))
            if rows.height:
                self.figures["deleted"] += (found := self.table.delete(self.fitted(rows)))
                missing += rows.height - found
        if missing and not self.context.run.options.force:
            raise StepError(
                f"{counted(missing, 'row')} from {files_of(old)} must give way, and the table no longer has them as "
                "they were loaded. If they were edited, they would be there twice. To go on, run once with --force"
            )
        return now.join(before, on=[_HASH, _TWIN], how="anti")[AT]


def _twins(hashes: Sequence[pl.Series]) -> pl.DataFrame:
    """Each row as what it says, and which of its twins it is."""
    rows = pl.DataFrame({_HASH: pl.concat([pl.Series([], dtype=pl.UInt64), *hashes])})
    return rows.with_columns(pl.int_range(pl.len()).over(_HASH).alias(_TWIN))
