"""What a pipeline last delivered under each name at one destination. It is Parquet, as there may be very many names."""

from datetime import datetime

import polars as pl

from noeva_dagster.records import ORIGIN, RECORDS, digest
from noeva_dagster.state.home import Home
from noeva_dagster.state.staging import staged

_SCHEMA = pl.Schema(
    {
        "name": pl.String(),
        "sha256": pl.String(),
        RECORDS: pl.Int64(),
        "slot": pl.String(),  # which input it was made from
        "step": pl.String(),
        "run_id": pl.String(),
        "as_of": pl.Datetime("us", "UTC"),  # when that input was read
    }
)


class Deliveries:
    def __init__(self, home: Home, pipeline: str, destination: str) -> None:
        self._home, self._key = home, digest(destination)
        self._path = home.path / "store" / "deliveries" / pipeline / f"{self._key}.parquet"

    def earlier(self) -> pl.DataFrame:
        return pl.read_parquet(self._path, glob=False) if self._path.exists() else pl.DataFrame(schema=_SCHEMA)

    def replaced_by(self, files: pl.DataFrame) -> pl.DataFrame:
        """The earlier deliveries whose content would change, with the new one's columns as `…_now`."""
        both = self.earlier().join(_facts(files), on="name", suffix="_now", maintain_order="right")
        return both.filter(pl.col("sha256") != pl.col("sha256_now"))

    def record(self, files: pl.DataFrame, step: str, run_id: str, as_of: datetime) -> None:
        now = _facts(files).with_columns(step=pl.lit(step), run_id=pl.lit(run_id), as_of=pl.lit(as_of)).cast(_SCHEMA)
        with self._home.lock(f".deliveries-{self._key}"), staged(self._path) as file:
            # An older run that delivers the same bytes again does not make the delivery older.
            every = pl.concat([self.earlier(), now]).with_columns(pl.col("as_of").max().over("name", "sha256"))
            every.unique("name", keep="last", maintain_order=True).write_parquet(file, compression="lz4")


def _facts(files: pl.DataFrame) -> pl.DataFrame:
    records = pl.col(RECORDS) if files.schema.get(RECORDS) == pl.Int64 else pl.lit(None, pl.Int64).alias(RECORDS)
    slot = pl.col(ORIGIN).cast(pl.String).str.split("-").list.first().alias("slot")
    return files.with_columns(records, slot).select("name", "sha256", RECORDS, "slot")
