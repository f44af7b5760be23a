"""The earlier files of which a new one may be another version, besides the last that had its name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter

from noeva_dagster.state.file_versions import FileVersion

# What browsers and file managers add to the name of a second download or a copy.
_REPEAT_MARK = re.compile(r"(?i)(?: ?\(\d+\)| (?:- )?copy(?: \d+)?)+(?=\.[^/]*$|$)")
# The most that one file is compared with, since each is read again.
MOST_FILES = 400
MOST_BYTES = 200_000_000


class Relatives:
    def __init__(self, versions: Iterable[FileVersion]) -> None:
        self._by_name: dict[str, list[FileVersion]] = defaultdict(list)
        self._by_origin = {version.origin: version for version in versions}
        for version in self._by_origin.values():
            self._by_name[_REPEAT_MARK.sub("", version.name)].append(version)

    def before(self, version: FileVersion) -> list[FileVersion]:
        """Returns the earlier files of that name, newest first. A copy brings its original along."""
        origins = set()
        for relative in self._by_name[_REPEAT_MARK.sub("", version.name)]:
            if relative.number < version.number:
                origins.add(relative.origin)
                if relative.copy_of:
                    origins.add(relative.copy_of)
        return sorted((self._by_origin[origin] for origin in origins), key=attrgetter("number"), reverse=True)


def within_limits(versions: Iterable[FileVersion]) -> Iterator[FileVersion]:
    size = 0
    for number, version in enumerate(versions):
        if number >= MOST_FILES or size >= MOST_BYTES:
            return
        size += version.size or 0
        yield version
