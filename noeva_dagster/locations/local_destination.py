"""Delivery to a local folder: every file is staged before any is renamed into place.

Plain strings and descriptors are used here, since `Path` and `open` cost as much as the system calls.
"""

import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple, TypeVar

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


class _Target(NamedTuple):
    file: OutputFile
    old: os.stat_result | None  # of the file that has its name now


def deliver(site: Site, files: Sequence[OutputFile], withdrawn: Withdrawn) -> DeliveryResult:
    folder = site.local(site.location)
    result = _deliver(folder, files, site)
    result.removed = [name for name, forms in withdrawn.items() if _withdraw(folder, name, forms)]
    return result


def existing(site: Site, names: Collection[str]) -> set[str]:
    folder = site.local(site.location)
    return {name for name in names if os.path.lexists(f"{folder}/{name}")}


def _deliver(folder: Path, files: Sequence[OutputFile], site: Site) -> DeliveryResult:
    staging, beside = clear_staging(folder, site.owner)
    is_new = files and not os.path.lexists(folder) and folder.name != ".."
    if is_new and _delivered_as_new_folder(folder, files, beside, site):
        return DeliveryResult([True] * len(files))
    targets = [_Target(file, _existing(f"{folder}/{file.name}")) for file in files]
    changed = _each(partial(_differs, folder), targets)
    pending = list(compress(targets, changed))
    if not pending:
        return DeliveryResult(changed)
    to_keep = _names_to_keep(folder, pending, site.options.if_exists)
    try:
        _stage_in_folder(folder, pending, staging)
        site.require_lock()
        names = {file.name for file in files}
        versions = {name: _keep_version(folder, name, staging, names) for name in to_keep}
        _rename_into_place(folder, pending, staging, site)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return DeliveryResult(changed, versions)


def _names_to_keep(folder: Path, targets: Sequence[_Target], if_exists: str) -> list[str]:
    """Returns the files that `new_version` must keep. Raises where a file may not be replaced at all."""
    names = []
    for file, old in targets:
        is_protected = old and (file.is_guarded or if_exists != "replace")
        if is_protected and not _holds(folder / file.name, file.replaces):
            names.append(file.name)
    if names and if_exists == "replace":
        raise UnknownFile(names[0])
    if names and if_exists == "fail":
        raise StepError(f"{folder / names[0]} exists with other content, and `if_exists` is `fail`")
    return names


def _stage_in_folder(folder: Path, targets: Sequence[_Target], staging: Path) -> None:
    for subfolder in _subfolders(targets):
        _prepare(folder, staging, subfolder)
    _each(partial(_stage, staging, folder), targets)
    flush([f"{staging}/{target.file.name}" for target in targets])


def _rename_into_place(folder: Path, targets: Sequence[_Target], staging: Path, site: Site) -> None:
    for file, _ in targets:
        os.replace(f"{staging}/{file.name}", f"{folder}/{file.name}")
        site.delivered.add(file.name)
    flush([folder, *(folder / subfolder for subfolder in _subfolders(targets) if subfolder)])


def _withdraw(folder: Path, name: str, forms: Collection[str]) -> bool:
    """Removes a delivered file. Gives False if someone has changed it, and it stays."""
    path = folder / name
    if not _existing(f"{folder}/{name}"):
        return True
    if not _holds(path, forms):
        return False
    path.unlink()
    flush([path.parent])
    with suppress(OSError):  # at the first folder that is not empty
        for above in Path(name).parents[:-1]:
            (folder / above).rmdir()
    return True


def _holds(path: str | Path, forms: Collection[str]) -> bool:
    if not forms:
        return False
    with open(path, "rb", 0) as file:
        return sha256_of(chunks_of(file)) in forms


def clear_staging(folder: Path, owner: str) -> tuple[Path, Path]:
    """Removes what a crashed run left, and returns where to stage: for a folder that exists, and for a new one."""
    places = folder / f".noeva-{owner}.tmp", folder.parent / f".noeva-{owner}.tmp"
    for place in places:
        shutil.rmtree(place, ignore_errors=True)
    return places


def _delivered_as_new_folder(folder: Path, files: Sequence[OutputFile], staging: Path, site: Site) -> bool:
    """Delivers everything by one rename. Gives False if another step has made the folder meanwhile."""
    targets = [_Target(file, None) for file in files]
    names = [file.name for file in files]
    subfolders = _subfolders(targets)
    try:
        with _writing_to(folder):
            for subfolder in subfolders:
                (staging / subfolder).mkdir(parents=True, exist_ok=True)
        _each(partial(_stage, staging, folder), targets)
        flush([f"{staging}/{name}" for name in (*names, *subfolders)])
        site.require_lock()
        try:
            staging.rename(folder)
        except OSError:
            if folder.is_dir():
                return False
            raise
        site.delivered.update(names)
        flush([folder.parent])
        return True
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _subfolders(targets: Iterable[_Target]) -> list[str]:
    return sorted({target.file.name.rpartition("/")[0] for target in targets})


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


def _each(work: Callable[[_Target], Result], targets: Sequence[_Target]) -> list[Result]:
    """No work goes on once this has returned or raised."""
    are_large = sum(target.file.size for target in targets) > _LARGE * len(targets)
    if not are_large:  # threads only slow small files down
        return list(map(work, targets))
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(work, targets))


def _differs(folder: Path, target: _Target) -> bool:
    file, old = target
    if old is None or old.st_size != file.size:
        return True
    return not _holds(f"{folder}/{file.name}", [file.sha256])


def _prepare(folder: Path, staging: Path, subfolder: str) -> None:
    target = folder / subfolder
    with _writing_to(target):
        if not target.resolve().is_relative_to(folder.resolve()):
            raise StepError(f"{target} is a link that leads out of {folder}")
        target.mkdir(parents=True, exist_ok=True)
        (staging / subfolder).mkdir(parents=True, exist_ok=True)
    if not os.access(target, os.W_OK | os.X_OK):
        raise StepError(f"cannot write to {target}: Permission denied")


def _stage(staging: Path, folder: Path, target: _Target) -> None:
    file, old = target
    path = f"{staging}/{file.name}"
    mode = stat.S_IMODE(old.st_mode) if old else 0o666
    try:
        write_and_close(os.open(path, NEW_FILE, mode), file.chunks())
        if old:
            os.chmod(path, mode)  # whatever the umask
    except OSError as error:
        if error.filename not in (None, path):
            raise  # the store's trouble, not the destination's
        raise StepError(f"cannot write {folder / file.name}: {error.strerror}") from error


def _keep_version(folder: Path, name: str, staging: Path, delivered: set[str]) -> str:
    """Copies `report.csv` to the first free name of `report.1.csv`, `report.2.csv`, …, and returns that."""
    candidates = (other for other in numbered_names(name) if other not in delivered)
    free = next(other for other in candidates if not os.path.lexists(folder / other))
    copy = shutil.copy2(folder / name, staging / free)
    flush([copy])
    os.replace(copy, folder / free)
    return free
