"""Files in a local folder, and files written in the definition."""

import os
import time
from collections.abc import Collection, Generator, Iterator, Mapping
from pathlib import Path

from noeva_dagster.locations import local_moves
from noeva_dagster.locations.source import FileChanged, ListedFile, not_found
from noeva_dagster.model.threads import CORES
from noeva_dagster.state.blobs import chunks_of
from noeva_dagster.state.staging import flush


class LocalSource:
    at_once = CORES

    def __init__(self, path: Path, skipped: Collection[str] = ()) -> None:
        self._path = path
        self._skipped = skipped
        self.is_folder = not path.is_file()
        self._changed: set[Path] = set()  # folders

    def listing(self, recursive: bool) -> list[ListedFile]:
        if not self._path.exists():
            raise not_found(self._path)
        now = time.time()
        if self.is_folder:
            return list(_walk(str(self._path), "", recursive, self._skipped, now))
        return [_listed(self._path.name, str(self._path), self._path.stat(), now)]

    def chunks(self, file: ListedFile) -> Generator[bytes, None, None]:
        try:
            stream = Path(file.handle).open("rb")  # noqa: SIM115
        except FileNotFoundError:
            raise FileChanged from None
        with stream:
            yield from chunks_of(stream)
            after = os.fstat(stream.fileno())
            if (after.st_size, stream.tell(), after.st_mtime) != (file.size, file.size, file.modified):
                raise FileChanged

    def has(self, folder: str, name: str) -> bool:
        return os.path.lexists(f"{folder}/{name}")

    def move(self, file: ListedFile, folder: str, name: str) -> None:
        target = Path(folder, name)
        local_moves.move(file, target)
        self._changed.update((target.parent, Path(file.handle).parent))

    def flush(self) -> None:
        while self._changed:
            flush([self._changed.pop()])


class InlineSource:
    is_folder = False
    at_once = 1

    def __init__(self, texts: Mapping[str, str]) -> None:
        self._texts = texts

    def listing(self, recursive: bool) -> list[ListedFile]:
        return [ListedFile(name, text, len(text.encode())) for name, text in self._texts.items()]

    def chunks(self, file: ListedFile) -> Generator[bytes, None, None]:
        yield file.handle.encode()


def _walk(folder: str, prefix: str, recursive: bool, skipped: Collection[str], now: float) -> Iterator[ListedFile]:
    with os.scandir(folder) as entries:
        for entry in entries:
            # A name that is not UTF-8 is shown with escapes; the path still opens the file.
            name = entry.name if entry.name.isascii() else os.fsencode(entry.name).decode(errors="backslashreplace")
            if entry.is_file():
                try:
                    yield _listed(prefix + name, entry.path, entry.stat(), now)
                except FileNotFoundError:
                    continue
            elif recursive and entry.is_dir(follow_symlinks=False) and name[0] != "." and prefix + name not in skipped:
                yield from _walk(entry.path, f"{prefix}{name}/", recursive, skipped, now)


def _listed(name: str, path: str, found: os.stat_result, now: float) -> ListedFile:
    """No program can set the time of last change, so it shows a rewrite that keeps the size and the date.

    Within one tick of the file system's clock it could not show a second write, so until then there is no version.
    """
    changed = found.st_ctime
    tick = 0.02 if changed % 1 else 2  # a whole number of seconds points to a coarse clock
    is_settled = now - changed > tick
    version = f"{found.st_ino}-{found.st_ctime_ns}-{found.st_mtime_ns}" if is_settled else None
    quiet_since = changed if changed < found.st_mtime else None  # for a file that is dated in the future
    return ListedFile(name, path, found.st_size, found.st_mtime, version, quiet_since)
