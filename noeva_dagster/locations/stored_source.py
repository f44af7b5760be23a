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
    """Returns the columns that a stored listing has for the mails that its files came with."""
    mails = [file.attached for file in files if file.attached]
    if not mails:
        return []
    return [pl.Series(name, [getattr(mail, name) for mail in mails], pl.String) for name in Attached._fields]


class StoredSource:
    is_folder = False
    at_once = CORES

    def __init__(self, listing: pl.DataFrame, blobs: Blobs) -> None:
        self._listing = listing
        self._blobs = blobs

    def listing(self, recursive: bool) -> list[ListedFile]:
        listed = []
        files = self._listing.select("name", "sha256", "size", "modified", "version")
        for name, sha256, size, modified, version in files.iter_rows():
            timestamp = modified.timestamp() if modified else None
            listed.append(ListedFile(name, sha256, size, timestamp, version if sha256 else None))
        if DIALECT in self._listing.columns:
            dialects = (json.loads(text or "null") for text in self._listing[DIALECT])
            listed = [file._replace(dialect=dialect) for file, dialect in zip(listed, dialects, strict=True)]
        if "mail" in self._listing.columns:
            mails = self._listing.select(Attached._fields).iter_rows()
            listed = [file._replace(attached=Attached(*mail)) for file, mail in zip(listed, mails, strict=True)]
        return listed

    def chunks(self, file: ListedFile) -> Generator[bytes, None, None]:
        if file.handle is None:
            raise StepError(f"{file.name} was too large to be kept, so only a new run can take it")
        yield from self._blobs.checked_chunks(file_record(file.name, file.size or 0, file.handle, ""))
