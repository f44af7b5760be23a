"""Keeps the bytes of listed files, and says what was taken."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.locations.local_source import LocalSource
from noeva_dagster.locations.source import FileChanged, ListedFile, Source
from noeva_dagster.model.records import DIALECT, FILE_FIELDS, Record, file_record
from noeva_dagster.model.threads import map_ahead
from noeva_dagster.state.blobs import Blobs

_SMALL = 50_000  # bytes
_WORTH_COMPRESSING = 8_000_000  # bytes
MAIL_FIELDS = {"sender": pl.String(), "subject": pl.String(), "received": FILE_FIELDS["modified"]}


class TakenFile(NamedTuple):
    file: ListedFile
    size: int
    sha256: str | None  # None if it is too large to keep

    def record(self, origin: str) -> Record:
        file = self.file
        modified = None if file.modified is None else datetime.fromtimestamp(file.modified, UTC)
        record = file_record(file.name, self.size, self.sha256, origin, modified=modified)
        if file.attached:
            record |= {"sender": file.attached.sender, "subject": file.attached.subject, "received": modified}
        if file.dialect:
            record |= self.dialect_field
        return record

    @property
    def dialect_field(self) -> Record:
        return {DIALECT: json.dumps(self.file.dialect)}


class _TooLarge(Exception):
    pass


def take_each(
    files: list[ListedFile], source: Source, limit: int, context: StepContext, known: Mapping[str, Any] = {}
) -> Iterator[TakenFile]:
    """`known` has the ledger's entries, where a file is cheap to read twice."""
    blobs = context.run.home.blobs

    def take(file: ListedFile) -> TakenFile | FileChanged:
        entry = known.get(file.name)
        if entry and entry.sha256 and file.size == entry.size <= limit:
            with suppress(FileChanged):
                if blobs.is_kept_as(source.chunks(file), entry.sha256, entry.size):
                    return TakenFile(file, entry.size, entry.sha256)
        return _take(file, source, limit, blobs)

    # Threads only slow small local files down.
    are_small = isinstance(source, LocalSource) and sum(file.size or 0 for file in files) < _SMALL * len(files)
    results = map(take, files) if are_small else map_ahead(take, files, source.at_once)
    for done, result in enumerate(results):
        if isinstance(result, FileChanged):
            context.warn(f"{files[done].name} {result}")
        else:
            yield result
        context.progress(done + 1, len(files))


def _take(file: ListedFile, source: Source, limit: int, blobs: Blobs) -> TakenFile | FileChanged:
    size = file.size or 0

    def within_limit() -> Iterator[bytes]:
        nonlocal size
        size = 0
        chunks = source.chunks(file)
        for chunk in chunks:
            size += len(chunk)
            if size > limit:
                chunks.close()
                raise _TooLarge
            yield chunk

    keep = blobs.keep_compressed if size >= _WORTH_COMPRESSING else blobs.keep
    try:
        sha256 = keep(within_limit()).sha256 if size <= limit else None
    except _TooLarge:
        sha256 = None
    except FileChanged as changed:
        return changed
    return TakenFile(file, size, sha256)
