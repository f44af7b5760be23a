"""`append` and `replace`."""

from collections.abc import Sequence

import polars as pl

from noeva_dagster.model.errors import StepError, counted
from noeva_dagster.steps.load.ledger import LoadEntry, refused_places
from noeva_dagster.steps.load.load_input import AT, NTH, SOURCE, texts, unmarked
from noeva_dagster.steps.load.loading import Loading, files_of, home_is_older

_HASH = "hash"
_TWIN = "twin"


class Replace(Loading):
    def change_table(self) -> None:
        if self.context.position.sourcing.is_cumulative and not self.context.run.options.force:
            self._refuse_to_lose_unknown_rows()
        if self.plan.later:
            return
        self.figures["deleted"] = self.table.clear()
        for rows in self.input.rows():
            self.insert(rows)

    def _refuse_to_lose_unknown_rows(self) -> None:
        unknown = [entry for entry in self.plan.earlier.values() if entry.loaded and not self.plan.is_known(entry)]
        changed = [entry for entry in unknown if not self.is_unchanged(entry.source)]
        if changed:
            raise home_is_older(self.table.name, changed, "To replace the table all the same")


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
        """Takes out what the files no longer have, and returns the positions of the rows that the table lacks."""
        unchanged = set(filter(self.is_unchanged, self.due))
        old = [entry for source, entry in self.plan.earlier.items() if source not in unchanged and entry.loaded]
        without_copy = [entry for entry in old if not self.copies.has(entry)]
        with_copy = [entry for entry in old if entry not in without_copy]
        new = self.positions_of(self.due.keys() - unchanged)
        if with_copy:
            new = self._exchange(with_copy, new)
        if without_copy:
            new = self._lacking(new, without_copy)
        refused_before = refused_places({source: self.plan.earlier[source] for source in unchanged})
        tried_again = self.input.index.join(refused_before, on=[SOURCE, NTH])[AT]
        wanted = pl.concat([new, tried_again])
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
        """Deletes the old rows that are not among the new, and returns the new that were not among the old."""
        names = list(self.input.fields)
        if not names:
            names = [name for rows in self.copies.rows(old[:1]) for name in unmarked(rows).columns]
        before = _twins([texts(rows, names).hash() for rows in self.copies.rows(old)])
        now = _twins([texts(rows, names).hash() for rows in self.input.rows(new)]).with_columns(new.sort())
        going = before.with_row_index(AT).join(now, on=[_HASH, _TWIN], how="anti")[AT]
        self._delete(old, going)
        return now.join(before, on=[_HASH, _TWIN], how="anti")[AT]

    def _delete(self, old: Sequence[LoadEntry], positions: pl.Series) -> None:
        """`positions` count through the rows of all these entries."""
        start = 0
        missing = 0
        for batch in self.copies.rows(old):
            rows = batch.with_row_index(AT, start).filter(pl.col(AT).is_in(positions.implode()))
            start += batch.height
            if rows.height:
                deleted = self.table.delete(self.fitted(rows))
                self.figures["deleted"] += deleted
                missing += rows.height - deleted
        if missing and not self.context.run.options.force:
            raise StepError(
                f"{counted(missing, 'row')} from {files_of(old)} must give way, and the table no longer has them as "
                "they were loaded. If they were edited, they would be there twice. To go on, run once with --force"
            )


def _twins(hashes: Sequence[pl.Series]) -> pl.DataFrame:
    """Numbers the rows of each hash, so that identical rows can be paired one to one."""
    rows = pl.DataFrame({_HASH: pl.concat([pl.Series([], dtype=pl.UInt64), *hashes])})
    return rows.with_columns(pl.int_range(pl.len()).over(_HASH).alias(_TWIN))
