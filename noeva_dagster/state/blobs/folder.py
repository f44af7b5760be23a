"""Where each blob lies, and whether it is sound."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import polars as pl
import zstandard

from noeva_dagster.model.records import BLOB
from noeva_dagster.state.blobs.forms import ZSTD, checksum_in, open_stored
from noeva_dagster.state.checksums import Damaged, checksum_of, sound_files
from noeva_dagster.state.staging import flush


class BlobFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = self.scratch = folder

    def path(self, blob: str) -> str:
        return f"{self.folder}/{blob[:2]}/{blob}"

    def stored_path(self, blob: str) -> str:
        """Gives the path of its compressed form if it has no other."""
        path = self.path(blob)
        if os.path.exists(path):
            return path
        compressed = self.path(blob + ZSTD)
        return compressed if os.path.exists(compressed) else path

    def is_intact(self, blob: str) -> bool:
        path = self.stored_path(blob)
        checksum = checksum_in(blob)
        if not checksum:
            return os.path.exists(path)
        work_out = _sha256_of if checksum == blob else checksum_of
        return sound_files.check(path, checksum, partial(work_out, path))

    def damage(self, name: str, blob: str) -> Damaged:
        advice = f"It is the copy of {name}, and a run that reads or makes that file again mends it"
        return Damaged(Path(self.stored_path(blob)), advice)

    def holds(self, blob: str, size: int) -> bool:
        """Says whether it is there and sound, so that its file need not be fetched again."""
        return self._touch(blob, size) is not None and self.is_intact(blob)

    def _touch(self, blob: str, size: int | None = None) -> os.stat_result | None:
        """Gives None if it is gone, or has another size than this."""
        path = self.stored_path(blob)
        checksum = checksum_in(blob)
        try:
            is_known = sound_files.has(os.stat(path), checksum)
            os.utime(path)
            status = os.stat(path)
        except FileNotFoundError:
            return None
        if is_known:
            sound_files.add(status, checksum)
        has_size = path.endswith(ZSTD) or size in (None, status.st_size)
        return status if has_size else None

    def flush(self, blobs: Iterable[str]) -> None:
        paths = [self.stored_path(blob) for blob in blobs]
        flush([*paths, *{os.path.dirname(path) for path in paths}])

    def _require_intact(self, name: str, blob: str) -> None:
        if not self.is_intact(blob):
            raise self.damage(name, blob)

    def require_intact(self, files: pl.DataFrame) -> None:
        """Checks the blobs of these files, and touches them for `gc`."""
        for name, blob in files.filter(pl.col(BLOB).is_first_distinct()).select("name", BLOB).iter_rows():
            self._require_intact(name, blob)
            self._touch(blob)


def _sha256_of(path: str) -> str:
    with suppress(zstandard.ZstdError), open_stored(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload,no-any-return]
    return ""
