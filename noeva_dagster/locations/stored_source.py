"""The files that an earlier run took, from the store."""

import json
from collections.abc import Generator, Sequence

import polars as pl

from noeva_dagster.locations.source import Attached, ListedFile
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.records import DIALECT, file_record
from noeva_dagster.model.threads import CORES
from noeva_dagster.state.blobs import Blobs


def attached_columns(files: Sequence[ListedFile]) -> list[pl.Series]:
    """What a listing keeps of the mails that its files came with."""
    columns = zip(*(file.attached for file in files if file.attached), strict=True)
    return [pl.Series(name, values, pl.String) for name, values in zip(Attached._fields, columns, strict=False)]


class StoredSource:
    is_folder, at_once = False, CORES

    def __init__(self, listing: pl.DataFrame, blobs: Blobs) -> None:
        self._listing, self._blobs = listing, blobs

    def listing(self, recursive: bool) -> list[ListedFile]:
        files = self._listing.select("name", "sha256", "size", "modified", "version").iter_rows()
        listed = [
            ListedFile(name, sha256, size, at and at.timestamp(), version if sha256 else None)
            for name, sha256, size, at, version in files
        ]
        if DIALECT in self._listing.columns:
            told = (json.loads(each or "null") for each in self._listing[DIALECT])
            listed = [file._replace(dialect=dialect) for file, dialect in zip(listed, told, strict=True)]
        if "mail" not in self._listing.columns:
            return listed
        mails = self._listing.select(Attached._fields).iter_rows()
        return [file._replace(attached=Attached(*mail)) for file, mail in zip(listed, mails, strict=True)]

    def chunks(self, file: ListedFile) -> Generator[bytes, None, None]:
        if file.handle is None:
            raise StepError(f"{file.name} was too large to be kept, so only a new run can take it")
        yield from self._blobs.checked_chunks(file_record(file.name, file.size or 0, file.handle, ""))
