"""The files that an earlier run took, from the store."""

from collections.abc import Generator

import polars as pl

from noeva_dagster.locations.source import ListedFile
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.records import file_record
from noeva_dagster.model.threads import CORES
from noeva_dagster.state.blobs import Blobs


class KeptSource:
    is_folder, at_once = False, CORES

    def __init__(self, listing: pl.DataFrame, blobs: Blobs) -> None:
        self._listing, self._blobs = listing, blobs

    def listing(self, recursive: bool) -> list[ListedFile]:
        files = self._listing.select("name", "sha256", "size", "modified", "version").iter_rows()
        return [
            ListedFile(name, sha256, size, at and at.timestamp(), version if sha256 else None)
            for name, sha256, size, at, version in files
        ]

    def chunks(self, file: ListedFile) -> Generator[bytes, None, None]:
        if file.handle is None:
            raise StepError(f"{file.name} was too large to be kept, so only a new run can take it")
        yield from self._blobs.checked_chunks(file_record(file.name, file.size or 0, file.handle, ""))
