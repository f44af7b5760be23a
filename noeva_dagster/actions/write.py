from functools import partial
from pathlib import Path
from typing import Literal

import polars as pl

from noeva_dagster.actions.context import StepContext
from noeva_dagster.actions.step import Outcome, Step
from noeva_dagster.errors import StepError, cut
from noeva_dagster.locations.local_destination import IfExists, Parcel, deliver
from noeva_dagster.options import Text, local_only
from noeva_dagster.records import BLOB, DESTINATION, OFFSET, Kind, digest
from noeva_dagster.state.deliveries import Deliveries


class Write(Step):
    """Delivers files to a folder.

    All are staged under temporary names before any is renamed into place. A file whose bytes are already there is left
    untouched. The step deletes nothing but its own temporary files, and warns of files that it delivered last time and
    not now.
    """

    action: Literal["write"] = "write"
    to: Text
    """The folder, which is made if need be."""
    if_exists: IfExists = "replace"
    """Where a file of that name has other content. `new_version` keeps the old one as `name.1.csv`, `name.2.csv` and
    so on; `fail` delivers nothing."""

    takes, gives = Kind.FILES, Kind.FILES
    locations = frozenset({"to"})
    example = "{name: delivered, action: write, to: out, if_exists: new_version}"

    def check(self) -> None:
        local_only(self.to, "to")

    @property
    def replaces_deliveries(self) -> bool:
        return "if_exists" not in self.model_fields_set and "run_id" not in self.placeholders("to")

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        names, run = records["name"], context.run
        if names.is_duplicated().any():
            raise StepError(f"two files are named {names.filter(names.is_duplicated())[0]!r}")
        folder = context.path(self.to)
        deliveries = Deliveries(run.home, run.pipeline, destination := self.places(run.working_dir)["destination"])
        if not context.only_new:
            self._warn_of_files_left(folder, deliveries.earlier(), names, context)
        elif self.replaces_deliveries:
            _refuse_to_replace_other_input(folder, deliveries.replaced_by(records))
        files = records.select("name", "size", BLOB, OFFSET).iter_rows(named=True)
        parcels = [Parcel(file["name"], file["size"], partial(run.home.blobs.chunks, file)) for file in files]
        written = deliver(folder, parcels, self.if_exists, digest(str(run.home.path), run.pipeline, self.name))
        deliveries.record(records, self.name, run.folder.run_id, run.as_of)
        return Outcome(
            records.with_columns(pl.lit(context.masks.text(destination)).alias(DESTINATION)),
            records_out=len(written),
            figures={"destination": destination, "unchanged": written.count(False)},
        )

    def _warn_of_files_left(self, folder: Path, earlier: pl.DataFrame, names: pl.Series, context: StepContext) -> None:
        own = earlier.filter(step=self.name)
        last = own.filter(pl.col("run_id") == pl.col("run_id").last(), ~pl.col("name").is_in(names.implode()))
        if left := [name for name in last["name"] if (folder / name).exists()]:
            context.warn(f"delivered last time and not now, and still in {folder}: {cut(', '.join(left), 500)}")


def _refuse_to_replace_other_input(folder: Path, replaced: pl.DataFrame) -> None:
    for name, run_id in replaced.filter(pl.col("slot") != pl.col("slot_now")).select("name", "run_id").iter_rows():
        if (folder / name).exists():
            raise StepError(
                f"{name} was made from another input file by run {run_id[:8]}, and with `only_new` would be lost. Name "
                "the files after their input, such as `output_name: '{{stem}}/{{produced}}'`, or say `if_exists`"
            )
