"""Copies of a book's small shares, many to a file, so that a run need not open two files for each day of the past.

A bundle is only a cache. It is named after the runs whose shares it holds, so one that a replay has outdated is never
read, and one that is damaged or gone is made again.
"""

import shutil
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from noeva_dagster.model.records import ORIGIN, digest
from noeva_dagster.state.checksums import Damaged
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.shares import STEP
from noeva_dagster.steps.accumulate.emitted import RUN
from noeva_dagster.steps.accumulate.files import NEW, ROWS, listed_in

SHARES_A_BUNDLE = 32
_SMALL = 10_000  # rows; for a larger share, opening it costs little beside reading it

Block = Mapping[int, RunFolder]  # shares that follow each other, by arrival


class Bundles:
    """The bundles of one book. Each has a part for each set of fields and types, which is read as a share is."""

    def __init__(self, path: Path, shares: Mapping[int, RunFolder], same: Sequence[str]) -> None:
        self._path = path
        self._shares = shares
        self._same = same

    def folders(self) -> dict[int, RunFolder]:
        """Gives by arrival the folder where its rows are best read. It writes nothing, and so needs no lock."""
        found = dict(self._shares)
        for block in self._blocks():
            found |= self._stored(block) or {}
        return found

    def updated_folders(self, redone: int) -> dict[int, RunFolder]:
        """Like `folders`, once the missing bundles are made. None is used that holds the `redone` arrival."""
        blocks = self._blocks()
        self._remove_all_but({self._folder_of(block).path for block in blocks})
        found = dict(self._shares)
        for block in blocks:
            if redone not in block:
                stored = self._stored(block)
                found |= self._make(block) if stored is None else stored
        return found

    def _blocks(self) -> list[Block]:
        """The last shares are in none until there are enough of them."""
        shares = list(self._shares.items())
        ends = range(SHARES_A_BUNDLE, len(shares) + 1, SHARES_A_BUNDLE)
        return [dict(shares[end - SHARES_A_BUNDLE : end]) for end in ends]

    def _folder_of(self, block: Block) -> RunFolder:
        return RunFolder(self._path / digest(*self._same, *(share.run_id for share in block.values())))

    def _remove_all_but(self, wanted: set[Path]) -> None:
        for path in set(self._path.glob("*")) - wanted:
            shutil.rmtree(path)

    def _stored(self, block: Block) -> dict[int, RunFolder] | None:
        """Gives the part for each arrival that is in the bundle, or None if there is no sound bundle."""
        bundle = self._folder_of(block)
        try:
            parts = bundle.note(STEP).get("parts")
        except Damaged:
            return None
        if parts is None:
            return None
        found: dict[int, RunFolder] = {}
        for name, arrivals in parts.items():
            part = RunFolder(bundle.path / name)
            if not (part.is_intact(STEP) and part.has_records(STEP + ROWS) and part.has_records(STEP + NEW)):
                return None
            found |= dict.fromkeys(arrivals, part)
        return found

    def _make(self, block: Block) -> dict[int, RunFolder]:
        bundle = self._folder_of(block)
        shutil.rmtree(bundle.path, ignore_errors=True)
        parts = {str(number): arrivals for number, arrivals in enumerate(self._alike(block))}
        found: dict[int, RunFolder] = {}
        for name, arrivals in parts.items():
            part = RunFolder(bundle.path / name)
            _copy([block[arrival] for arrival in arrivals], part)
            found |= dict.fromkeys(arrivals, part)
        bundle.save_note(STEP, {"parts": parts})  # last, since it says that the bundle is complete
        return found

    def _alike(self, block: Block) -> list[list[int]]:
        """Lists the arrivals whose shares can be bundled, in groups that have the same fields and types."""
        stored = {
            arrival: [file.origin for file in listed_in(share) if file.is_stored] for arrival, share in block.items()
        }
        times_stored = Counter(origin for origins in stored.values() for origin in origins)
        groups: dict[str, list[int]] = defaultdict(list)
        for arrival, share in block.items():
            # Of a file that was stored twice only the later rows count, and one part could not tell them apart.
            is_stored_once = all(times_stored[origin] == 1 for origin in stored[arrival])
            if not is_stored_once or share.note(STEP)["height"] > _SMALL or not share.has_records(STEP + ROWS):
                continue
            new = share.scan(STEP + NEW).collect_schema()
            # Otherwise the rows that it gave have to be completed from its own files.
            if {ORIGIN, *self._same} <= set(new):
                groups[repr((share.scan(STEP + ROWS).collect_schema(), new))].append(arrival)
        return list(groups.values())


def _copy(shares: Sequence[RunFolder], part: RunFolder) -> None:
    rows = [share.records(STEP + ROWS) for share in shares]
    new = [share.records(STEP + NEW).with_columns(pl.lit(share.run_id).alias(RUN)) for share in shares]
    part.save_records(STEP + ROWS, pl.concat(rows, rechunk=True))
    part.save_records(STEP + NEW, pl.concat(new, rechunk=True))
    part.save_note(STEP, {name: sum(share.note(STEP)[name] for share in shares) for name in ("height", "size")})
    part.flush(STEP)


def each_once(folders: Mapping[int, RunFolder]) -> list[RunFolder]:
    return list({folder.path: folder for folder in folders.values()}.values())
