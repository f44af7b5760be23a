"""Checksums, by which a stored file that has changed or gone is noticed.

The checksum of `a.parquet` is in `.a.parquet.sum` beside it, which also shows that the file was stored. It is written
after its file and removed before it, so a kill never leaves one that is wrong. A file without one is read unchecked.
"""

import json
import os
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import polars as pl

from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.threads import map_ahead
from noeva_dagster.state.staging import flush, temporary_path

RESTORE = "Restore it from a backup"

_SUFFIX = ".sum"
_BLOCK = 8 << 20  # bytes that one thread sums
_CHUNK = 256 << 10  # bytes that stay in the processor's cache
_THREADS = 4
_WORTH_REMEMBERING = 64 << 10  # bytes; a smaller file is read about as fast as it is looked up
_MOST_REMEMBERED = 200_000  # files

# Two threads that save one file must not leave the bytes of one with the checksum of the other.
_replacing = threading.Lock()


class Damaged(NoevaError):
    """A stored file is gone, or is not as it was written. `advice` is a sentence that says what mends it."""

    def __init__(self, path: Path, advice: str = RESTORE) -> None:
        super().__init__(path, advice)
        self.path = path
        self.advice = advice

    def __str__(self) -> str:
        return f"the stored file {self.path} is damaged or gone. {self.advice}"


class SoundFiles:
    """The files that this process has written or checked. Any change to one of them makes it unknown again."""

    def __init__(self) -> None:
        self._known: set[tuple[object, ...]] = set()

    def add(self, status: os.stat_result, checksum: str) -> None:
        if len(self._known) >= _MOST_REMEMBERED:
            self._known.clear()
        self._known.add(self._key(status, checksum))

    def has(self, status: os.stat_result, checksum: str) -> bool:
        return self._key(status, checksum) in self._known

    def check(self, path: str | Path, checksum: str, work_out: Callable[[], str]) -> bool:
        """Says whether the file is there and has this checksum. Only for an unknown file is `work_out` called."""
        try:
            status = os.stat(path)  # noqa: PTH116
            if self.has(status, checksum):
                return True
            if work_out() != checksum:
                return False
        except FileNotFoundError:
            return False
        self.add(status, checksum)
        return True

    @staticmethod
    def _key(status: os.stat_result, checksum: str) -> tuple[object, ...]:
        return checksum, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


sound_files = SoundFiles()


def checksum_of(path: str | Path) -> str:
    """Gives the file's size and a CRC-32 over the CRC-32s of its blocks, which several threads work out."""
    size = os.stat(path).st_size  # noqa: PTH116
    starts = range(0, size, _BLOCK)
    of_block = partial(_crc_of_block, path)
    blocks = map_ahead(of_block, starts, _THREADS) if len(starts) > 1 else map(of_block, starts)
    return f"{size}-{zlib.crc32(b''.join(blocks)):08x}"


def _crc_of_block(path: str | Path, start: int) -> bytes:
    crc = 0
    left = _BLOCK
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        file.seek(start)
        while chunk := file.read(min(left, _CHUNK)):
            crc = zlib.crc32(chunk, crc)
            left -= len(chunk)
    return crc.to_bytes(4)


def checksum_path(path: Path) -> Path:
    return path.with_name(f".{path.name}{_SUFFIX}")


@contextmanager
def write_checked(
    target: Path, durable: bool = True, owner: str | None = None, scratch: Path | None = None
) -> Iterator[Path]:
    """Like `staged`, gives a path to write to, which becomes `target` if the block succeeds, with its checksum.

    That path is in `scratch`, a folder of the same file system, or else beside the target.
    """
    with temporary_path(scratch or target.parent, owner) as temporary:
        yield temporary
        checksum = checksum_of(temporary)
        if durable:
            flush([temporary])
        if scratch:
            target.parent.mkdir(parents=True, exist_ok=True)
        with _replacing:
            checksum_path(target).unlink(missing_ok=True)
            temporary.replace(target)
            sound_files.add(target.stat(), checksum)
            _save_checksum(target, checksum, temporary, durable)
        if durable:
            flush([target.parent])


def _save_checksum(target: Path, checksum: str, temporary: Path, durable: bool) -> None:
    temporary.write_text(checksum, encoding="ascii")
    if durable:
        flush([temporary])
    temporary.replace(checksum_path(target))


def _saved_checksum(path: Path) -> str | None:
    try:
        return checksum_path(path).read_bytes().decode("latin-1")
    except FileNotFoundError:
        return None


def was_stored(path: Path) -> bool:
    """Says whether the file is there or should be. Use it in place of `exists`, so that a lost file is noticed."""
    return path.exists() or checksum_path(path).exists()


def stored_files(folder: Path, pattern: str) -> list[Path]:
    """Lists the files that fit this glob pattern, with those that were stored and are gone."""
    try:
        names = os.listdir(folder)  # noqa: PTH208
    except FileNotFoundError:
        return []
    stored = {name for name in names if not name.endswith(_SUFFIX)}
    stored |= {name[1:].removesuffix(_SUFFIX) for name in names if name.endswith(_SUFFIX)}
    return [folder / name for name in sorted(stored) if fnmatchcase(name, pattern)]


def is_intact(path: Path) -> bool:
    """Says whether the file is there, and fits its checksum if it has one."""
    checksum = _saved_checksum(path)
    while checksum is not None:
        if _fits(path, checksum):
            return True
        checksum_now = _saved_checksum(path)
        if checksum_now == checksum:
            return False
        checksum = checksum_now  # another process has replaced the file meanwhile
    return path.exists()


def is_proved_intact(path: Path) -> bool:
    """Unlike `is_intact`, this is false for a file that has no checksum."""
    return checksum_path(path).exists() and is_intact(path)


def _fits(path: Path, checksum: str) -> bool:
    try:
        if path.stat().st_size < _WORTH_REMEMBERING:
            return checksum_of(path) == checksum
    except FileNotFoundError:
        return False
    return sound_files.check(path, checksum, partial(checksum_of, path))


def require_intact(path: Path, advice: str = RESTORE) -> None:
    if is_intact(path):
        return
    if path.exists():
        advice = f"It does not fit its checksum, {checksum_path(path).name}. {advice}"
    raise Damaged(path, advice)


@contextmanager
def damage_reported(path: Path, advice: str = RESTORE) -> Iterator[None]:
    """Names the file if it cannot be read, which is the only sign of damage where there is no checksum."""
    try:
        yield
    except (ValueError, FileNotFoundError, pl.exceptions.PolarsError) as error:
        raise Damaged(path, advice) from error


def link_checked(source: Path, target: Path) -> None:
    """Gives a stored file a second name. If it is damaged or gone, then so is the target."""
    checksum = _saved_checksum(source)
    if _saved_checksum(target) != checksum:
        checksum_path(target).unlink(missing_ok=True)
    if checksum is None:
        _link(source, target)
        return
    try:
        is_known = sound_files.has(source.stat(), checksum)
        _link(source, target)
        if is_known:  # a new link counts as a change to the file
            sound_files.add(target.stat(), checksum)
    except FileNotFoundError:
        target.unlink(missing_ok=True)
    _link(checksum_path(source), checksum_path(target))


def _link(source: Path, target: Path) -> None:
    with temporary_path(target.parent) as link:
        os.link(source, link)
        link.replace(target)


def remove_checked(path: Path) -> None:
    """Removes a stored file on purpose, so that it does not count as lost."""
    checksum_path(path).unlink(missing_ok=True)
    path.unlink(missing_ok=True)


def flush_checked(paths: list[Path]) -> None:
    """Waits until these files of one folder, and their checksums, are on the disk."""
    with_checksums = [*paths, *map(checksum_path, paths)]
    folders = {path.parent for path in paths}
    flush([*filter(Path.exists, with_checksums), *folders])


def add_checksum(path: Path) -> None:
    """Gives a checksum to a file that has none. One that is plainly damaged gets one that it does not fit."""
    if _saved_checksum(path):  # an empty one is what a loss of power left of an earlier attempt
        return
    checksum = checksum_of(path) if _is_readable(path) else "unreadable"
    with temporary_path(path.parent, owner="checksum") as temporary:
        _save_checksum(path, checksum, temporary, durable=False)


def _is_readable(path: Path) -> bool:
    try:
        with damage_reported(path):
            if path.suffix == ".parquet":
                pl.scan_parquet(path, glob=False).collect_schema()
            else:
                json.loads(path.read_bytes())
    except Damaged:
        return False
    return True


def add_checksums(store: Path) -> None:
    """Gives a checksum to each file that an older release stored, as it is now. It may be killed and repeated."""
    folders = [*store.glob("runs/*/*/"), *store.glob("shares/*/*/*/"), *store.glob("loads/*/*/")]
    folders += store.glob("delivered/*/")
    for folder in folders:
        patterns = ("[!.]*.parquet", "[!.]*.json", "[!.]*.layout", ".inputs.json")
        paths = [path for pattern in patterns for path in folder.glob(pattern)]
        for path in paths:
            add_checksum(path)
        flush_checked(paths)
