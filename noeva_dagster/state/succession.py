"""Which file replaces which, for the steps that remember files."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from noeva_dagster.model.records import file_id_of


@dataclass(frozen=True)
class Arrived:
    origin: str
    is_whole: bool  # none of it was refused


def replaced_files(arrived: Iterable[Arrived]) -> set[str]:
    """Returns the origins of the files that have a newer version. `arrived` is in order, and may repeat a file."""
    standing: dict[str, set[str]] = defaultdict(set)
    replaced: set[str] = set()
    for file in arrived:
        versions = standing[file_id_of(file.origin)]
        # A version with refused rows takes nothing back, since those may be the very rows.
        if file.is_whole:
            replaced |= versions
            versions.clear()
        versions.add(file.origin)
        replaced.discard(file.origin)
    return replaced
