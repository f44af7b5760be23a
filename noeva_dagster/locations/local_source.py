"""Files in a local folder."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from noeva_dagster.errors import StepError

_PASSED_OVER = re.compile(r"^\.|^~\$|\.(part|filepart|tmp|crdownload)$", re.IGNORECASE)


class Listed(NamedTuple):
    name: str  # relative to the source, with `/`
    path: Path


def list_files(source: Path, recursive: bool) -> list[Listed]:
    """In name order, without hidden and half-written files."""
    if source.is_file():
        return [Listed(source.name, source)]
    if not source.exists():
        raise StepError(f"{source}: no such file or folder")
    return sorted(_walk(source, "", recursive))


def _walk(folder: Path, prefix: str, recursive: bool) -> Iterator[Listed]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if _PASSED_OVER.search(entry.name):
                continue
            # A name that is not UTF-8 is shown with escapes; the path still opens the file.
            name = prefix + os.fsencode(entry.name).decode(errors="backslashreplace")
            if entry.is_file():
                yield Listed(name, Path(entry.path))
            elif recursive and entry.is_dir(follow_symlinks=False):
                yield from _walk(Path(entry.path), f"{name}/", recursive)
