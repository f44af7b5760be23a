"""Delivery to a local folder: every file is staged before any is renamed into place.

Plain strings and descriptors are used here, since `Path` and `open` cost as much as the system calls.
"""

import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from noeva_dagster.locations.location import (
    DeliveryResult,
    OutputFile,
    Site,
    UnknownFile,
    Withdrawn,
    numbered_names,
)
from noeva_dagster.locations.source import sha256_of
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.threads import CORES
from noeva_dagster.state.blobs import chunks_of
from noeva_dagster.state.staging import NEW_FILE, flush, write_and_close

_LARGE = 100_000  # bytes
Result = TypeVar("Result")


def deliver(site: Site, files: Sequence[OutputFile], withdrawn: Withdrawn) -> DeliveryResult:
    folder = site.local(site.location)
    result = _deliver(folder, files, site)
    result.removed = [name for name, forms in withdrawn.items() if _withdraw(folder, name, forms)]
    return result


def existing(site: Site, names: Collection[str]) -> set[str]:
    folder = site.local(site.location)
    return {name for name in names if os.path.lexists(f"{folder}/{name}")}


def _deliver(folder: Path, files: Sequence[OutputFile], site: Site) -> DeliveryResult:
    if_exists = site.options.if_exists
    staging, beside = clear_staging(folder, site.owner)
    is_new = files and not os.path.lexists(folder) and folder.name != ".."
    if is_new and _delivered_as_new_folder(folder, files, beside, site):
        return DeliveryResult([True] * len(files))
    old = [_existing(f"{folder}/{file.name}") for file in files]
    changed = [not same for same in _each(lambda at: _same(folder, files[at], old[at]), files)]
    pending = [(file, found) for file, found, differs in zip(files, old, changed, strict=True) if differs]
    checked = (file for file, found in pending if found and (file.is_guarded or if_exists != "replace"))
    others = [file.name for file in checked if not _holds(folder / file.name, file.replaces)]
    if others and if_exists == "replace":
        raise UnknownFile(others[0])
    if others and if_exists == "fail":
        raise StepError(f"{folder / others[0]} exists with other content, and `if_exists` is `fail`")
    if not pending:
        return DeliveryResult(changed)

    try:
        for subfolder in _subfolders(file for file, _ in pending):
            _prepare(folder, staging, subfolder)
        _stage_each(staging, pending, folder)
        flush([f"{staging}/{file.name}" for file, _ in pending])
        site.require_lock()
        names = {file.name for file in files}
        versions = {name: _keep_version(folder, name, staging, names) for name in others}
        for file, _ in pending:
            os.replace(f"{staging}/{file.name}", f"{folder}/{file.name}")
            site.delivered.add(file.name)
        flush([folder, *(folder / subfolder for subfolder in _subfolders(file for file, _ in pending) if subfolder)])
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return DeliveryResult(changed, versions)


def _withdraw(folder: Path, name: str, forms: Collection[str]) -> bool:
    """Removes a delivered file. False if someone has changed it, and it stays."""
    if not _existing(f"{folder}/{name}"):
        return True
    if is_ours := _holds(folder / name, forms):
        (folder / name).unlink()
        flush([(folder / name).parent])
        with suppress(OSError):
            for above in Path(name).parents[:-1]:
                (folder / above).rmdir()
    return is_ours


def _holds(path: str | Path, forms: Collection[str]) -> bool:
    if not forms:
        return False
    with open(path, "rb", 0) as file:
        return sha256_of(chunks_of(file)) in forms


def clear_staging(folder: Path, owner: str) -> tuple[Path, Path]:
    """Where files are staged, for a folder that exists and for a new one. What a crashed run left there is removed."""
    places = folder / f".noeva-{owner}.tmp", folder.parent / f".noeva-{owner}.tmp"
    for place in places:
        shutil.rmtree(place, ignore_errors=True)
    return places


def _delivered_as_new_folder(folder: Path, files: Sequence[OutputFile], staging: Path, site: Site) -> bool:
    """One rename then delivers everything. False if another step has made the folder meanwhile."""
    try:
        with _writing_to(folder):
            for subfolder in _subfolders(files):
                (staging / subfolder).mkdir(parents=True, exist_ok=True)
        _stage_each(staging, [(file, None) for file in files], folder)
        flush([f"{staging}/{name}" for name in (*(file.name for file in files), *_subfolders(files))])
        site.require_lock()
        try:
            staging.rename(folder)
        except OSError:
            if folder.is_dir():
                return False
            raise
        site.delivered.update(file.name for file in files)
        flush([folder.parent])
        return True
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _subfolders(files: Iterable[OutputFile]) -> list[str]:
    return sorted({file.name.rpartition("/")[0] for file in files})


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = "Not a directory" if isinstance(error, FileExistsError) else error.strerror
        raise StepError(f"cannot write to {folder}: {reason}") from error


def _existing(path: str) -> os.stat_result | None:
    try:
        found = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not stat.S_ISREG(found.st_mode):
        raise StepError(f"{path} exists and is not a regular file")
    return found


def _each(work: Callable[[int], Result], files: Sequence[OutputFile]) -> list[Result]:
    """No work goes on once this has returned or raised."""
    numbers = range(len(files))
    is_large = sum(file.size for file in files) > _LARGE * len(files)
    if not is_large:  # threads only slow small files down
        return list(map(work, numbers))
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(work, numbers))


def _same(folder: Path, file: OutputFile, found: os.stat_result | None) -> bool:
    return found is not None and found.st_size == file.size and _holds(f"{folder}/{file.name}", [file.sha256])


def _prepare(folder: Path, staging: Path, subfolder: str) -> None:
    target = folder / subfolder
    with _writing_to(target):
        if not target.resolve().is_relative_to(folder.resolve()):
            raise StepError(f"{target} is a link that leads out of {folder}")
        target.mkdir(parents=True, exist_ok=True)
        (staging / subfolder).mkdir(parents=True, exist_ok=True)
    if not os.access(target, os.W_OK | os.X_OK):
        raise StepError(f"cannot write to {target}: Permission denied")


def _stage_each(staging: Path, files: Sequence[tuple[OutputFile, os.stat_result | None]], folder: Path) -> None:
    """Each file comes with the status of the one that it replaces."""

    def stage(at: int) -> None:
        file, replaced = files[at]
        _stage(f"{staging}/{file.name}", file, replaced, folder)

    _each(stage, [file for file, _ in files])


def _stage(path: str, file: OutputFile, replaced: os.stat_result | None, folder: Path) -> None:
    try:
        mode = stat.S_IMODE(replaced.st_mode) if replaced else 0o666
        write_and_close(os.open(path, NEW_FILE, mode), file.chunks())
        if replaced:
            os.chmod(path, mode)  # whatever the umask
    except OSError as error:
        if error.filename not in (None, path):
            raise  # the store's trouble, not the destination's
        raise StepError(f"cannot write {folder / file.name}: {error.strerror}") from error


def _keep_version(folder: Path, name: str, staging: Path, delivered: set[str]) -> str:
    """Copy `report.csv` to the first free name of `report.1.csv`, `report.2.csv`, …"""
    free = next(
        other for other in numbered_names(name) if other not in delivered and not os.path.lexists(folder / other)
    )
    flush([copy := shutil.copy2(folder / name, staging / free)])
    os.replace(copy, folder / free)
    return free
