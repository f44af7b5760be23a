"""What a pipeline last delivered under each name at one destination. It is Parquet, as there may be very many names."""

from collections.abc import Collection, Mapping

import polars as pl

from noeva_dagster.model.records import RECORDS, digest
from noeva_dagster.state.home import Home
from noeva_dagster.state.run_folder import damage_reported
from noeva_dagster.state.staging import staged
from noeva_dagster.state.tables import relations

SCHEMA = pl.Schema(
    {
        "name": pl.String(),
        "sha256": pl.String(),
        RECORDS: pl.Int64(),
        "slot": pl.String(),  # which input it was made from
        "input": pl.String(),  # that input's step and name
        "step": pl.String(),  # its key
        "run_id": pl.String(),
        "arrival": pl.Int64(),
        "version_of": pl.String(),  # the name that it was delivered under, if `new_version` has moved it
    }
)


class Deliveries:
    """`destination` is relative to the project wherever it can be, so that the project can move."""

    def __init__(self, home: Home, pipeline: str, destination: str) -> None:
        self._home, self._pipeline, self.key = home, pipeline, digest(destination)
        self._destination, self._path = destination, home.store / "delivered" / pipeline / f"{self.key}.parquet"

    def earlier(self) -> pl.DataFrame:
        with damage_reported(self._path):
            return pl.read_parquet(self._path, glob=False) if self._path.exists() else self._of_format_1()

    def record(self, files: pl.DataFrame, withdrawn: Collection[str], versions: Mapping[str, str]) -> None:
        """`versions` has the new name of each earlier file that was kept beside its replacement."""
        with self._home.lock(f".deliveries-{self.key}"), staged(self._path, owner=self.key) as file:
            earlier = self.earlier().filter(~pl.col("name").is_in(list(withdrawn)))
            if versions:
                moved = pl.col("name").is_in(list(versions))
                earlier = earlier.with_columns(
                    pl.col("name").replace(versions), version_of=pl.when(moved).then("name").otherwise("version_of")
                )
            every = pl.concat([earlier, files.select(SCHEMA.names())])
            every.unique("name", keep="last", maintain_order=True).write_parquet(file, compression="lz4")

    def _of_format_1(self) -> pl.DataFrame:
        """It went by the whole path, of wherever the project then was. Only the definition can say which is meant."""
        if not (folder := self._home.store / "deliveries" / self._pipeline).exists():
            return SCHEMA.to_frame()
        operations, ending = self._home.operations, "/" + self._destination.rpartition("../")[2]
        reached = (row["to_id"] for row in operations.find(relations, from_id=f"pipeline:{self._pipeline}"))
        addresses = [address.partition(":")[2] for address in reached if address.endswith(ending)]
        paths = (folder / f"{digest(each)}.parquet" for each in (self._destination, *sorted(addresses, key=len)))
        if (path := next((path for path in paths if path.exists()), None)) is None:
            return SCHEMA.to_frame()
        arrivals = {run["id"]: run["arrival"] for run in operations.runs(self._pipeline)}
        old = pl.read_parquet(path, glob=False)
        old = old.with_columns(arrival=pl.col("run_id").replace_strict(arrivals, default=0, return_dtype=pl.Int64))
        return pl.concat([SCHEMA.to_frame(), old], how="diagonal").select(SCHEMA.names())
