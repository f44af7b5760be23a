"""What a pipeline last delivered under each name at one destination. It is Parquet, as there may be very many names."""

from datetime import datetime
from typing import NamedTuple

import polars as pl

from noeva_dagster.records import ORIGIN, RECORDS, digest
from noeva_dagster.state.home import Home
from noeva_dagster.state.run_folder import damage_worded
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
        "made_at": pl.Datetime("us", "UTC"),  # when the records were made from it, which a replay does later
    }
)


class Age(NamedTuple):
    as_of: datetime
    made_at: datetime


class Deliveries:
    def __init__(self, home: Home, pipeline: str, destination: str) -> None:
        self._home, self._key = home, digest(destination)
        self._path = home.path / "store" / "deliveries" / pipeline / f"{self._key}.parquet"

    def earlier(self) -> pl.DataFrame:
        with damage_worded(self._path):
            return pl.read_parquet(self._path, glob=False) if self._path.exists() else pl.DataFrame(schema=_SCHEMA)

    def replaced_by(self, files: pl.DataFrame) -> pl.DataFrame:
        """The earlier deliveries whose content would change, with the new one's columns as `…_now`."""
        both = self.earlier().join(_facts(files), on="name", suffix="_now", maintain_order="right")
        return both.filter(pl.col("sha256") != pl.col("sha256_now"))

    def later_than(self, age: Age, files: pl.DataFrame) -> pl.DataFrame:
        """The deliveries that these files would put back to an earlier state."""
        is_later = (pl.col("as_of") > age.as_of) | ((pl.col("as_of") == age.as_of) & (pl.col("made_at") > age.made_at))
        return self.replaced_by(files).filter(is_later)

    def record(self, files: pl.DataFrame, step: str, run_id: str, age: Age) -> None:
        about = {"step": step, "run_id": run_id, **age._asdict()}
        now = _facts(files).with_columns(**{name: pl.lit(value) for name, value in about.items()}).cast(_SCHEMA)
        with self._home.lock(f".deliveries-{self._key}"), staged(self._path) as file:
            earlier = self.earlier()
            # An older run that delivers the same bytes again does not make the delivery older.
            newer = earlier.filter(pl.col("as_of") > age.as_of).select("name", "sha256")
            every = pl.concat([earlier, now.join(newer, on=["name", "sha256"], how="anti", maintain_order="left")])
            every.unique("name", keep="last", maintain_order=True).write_parquet(file, compression="lz4")


def _facts(files: pl.DataFrame) -> pl.DataFrame:
    records = pl.col(RECORDS) if files.schema.get(RECORDS) == pl.Int64 else pl.lit(None, pl.Int64).alias(RECORDS)
    slot = pl.col(ORIGIN).cast(pl.String).str.split("-").list.first().alias("slot")
    return files.with_columns(records, slot).select("name", "sha256", RECORDS, "slot")
