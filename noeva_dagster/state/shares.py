"""What a remembering step keeps: each arrival's share, in order, and checkpoints of what they add up to.

A replay replaces one share in its old place. The checkpoints after it are then out of date, and the step adds the later
shares up again.
"""

import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from noeva_dagster.model.records import digest
from noeva_dagster.state import checksums
from noeva_dagster.state.home import Home
from noeva_dagster.state.operations import Operations, Rows
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.share_folder import STEP as STEP
from noeva_dagster.state.share_folder import ShareFolder
from noeva_dagster.state.tables import shares

CHECKPOINT = ".snapshot"  # starts the ending of each stream that a checkpoint is made of
REPEATS = ".repeats"  # the rows for which another one stands, in the whole result
LASTING = "lasting"  # in the note of a share that no checkpoint stands for, and that is therefore never removed
DEPENDENT = "dependent"  # in the note of a share whose run gave rows that only other arrivals still have
_BEFORE_ALL = -1  # an arrival


@dataclass(frozen=True)
class Pass:
    """An arrival that a run has taken again, under a run id of its own, and has not committed yet."""

    arrival: int
    run_id: str


@dataclass
class _Share:
    run_id: str
    has_checkpoint: bool


class Shares:
    """The committed shares, with those of `passes` in their places."""

    def __init__(
        self, home: Home, pipeline: str, step: str, passes: Sequence[Pass] = (), redone: int | None = None
    ) -> None:
        """`redone` is the arrival that a run is taking again. If its share is damaged, the run does without."""
        self._redone = redone
        self._home = home
        self._key = {"pipeline": pipeline, "step": step}
        self._path = home.store / "shares" / pipeline / step
        self._passes = passes
        self.bundles_path = home.store / "bundles" / pipeline / step

    def latest(self) -> RunFolder | None:
        folders = list(self.by_arrival().values())
        return folders[-1] if folders else None

    def is_lasting(self) -> bool:
        """Says whether every share is kept for good. Any of them tells, and if none can be read, yes is safer."""
        for share in reversed(self.by_arrival().values()):
            with suppress(checksums.Damaged):
                return bool(share.note(STEP).get(LASTING))
        return True

    def by_arrival(self) -> dict[int, RunFolder]:
        return {arrival: self._folder(share.run_id) for arrival, share in self._shares().items()}

    def before(self, arrival: int) -> tuple[RunFolder | None, list[RunFolder]]:
        """Returns the last share with a checkpoint before this arrival, and the shares between the two."""
        earlier = [share for number, share in self._shares().items() if number < arrival]
        between: list[RunFolder] = []
        for share in reversed(earlier):
            if share.has_checkpoint:
                return self._folder(share.run_id), between
            between.insert(0, self._folder(share.run_id))
        return None, between

    def version(self, arrival: int) -> str:
        """Returns a digest that changes with any share before this arrival."""
        return digest(*(share.run_id for number, share in self._shares().items() if number < arrival))

    def stage(self, run: RunFolder, step: str) -> None:
        """Links what the step stored in that run into a share's folder, where it outlives the run at no cost."""
        folder = RunFolder(self._path / run.run_id)
        if folder.path.exists():
            return
        run.flush(step)
        folder.path.mkdir(parents=True)
        folder.link_step(STEP, run, step)
        folder.flush(STEP)

    def commit(self, operations: Operations, arrival: int, run: RunFolder, step: str) -> None:
        """What the step stored in that run becomes the arrival's share."""
        self.stage(run, step)
        operations.put(shares, self._key | {"arrival": arrival, "run_id": run.run_id, "has_snapshot": True})
        operations.update(shares, {"has_snapshot": False}, shares.c.arrival > arrival, **self._key)

    def prune(self, replayable: Collection[int]) -> None:
        """Keeps what a replay of any of these arrivals needs: one checkpoint before them all, and the shares since."""
        every = self._shares()
        checkpoints = [arrival for arrival, share in every.items() if share.has_checkpoint]
        first = self._first_needed(checkpoints, replayable)
        needless = set(checkpoints[:-1]) - {first, *replayable}
        operations = self._home.operations
        operations.delete(shares, shares.c.arrival < first, **self._key)
        operations.update(shares, {"has_snapshot": False}, shares.c.arrival.in_(needless), **self._key)

        remaining = {share.run_id: arrival for arrival, share in every.items() if arrival >= first}
        # A checkpoint that a replay has outdated is still on the disk. The last share says what the step last gave.
        whole = set(checkpoints) - needless
        whole.add(max(every, default=_BEFORE_ALL))
        for path in self._path.glob("*"):
            if path.name not in remaining:
                shutil.rmtree(path)
            elif remaining[path.name] not in whole:
                _remove_sums(path)

    def _first_needed(self, checkpoints: Sequence[int], replayable: Collection[int]) -> int:
        """Returns the arrival of the oldest share that must stay."""
        if self.is_lasting():
            return _BEFORE_ALL
        early_enough = [arrival for arrival in checkpoints if all(arrival < other for other in replayable)]
        return max(early_enough, default=_BEFORE_ALL)

    def damaged(self) -> dict[int, str]:
        """Gives by arrival the run of each share that is damaged or gone, and that its run cannot supply."""
        return {arrival: share.run_id for arrival, share in self.by_arrival().items() if not share.is_intact(STEP)}

    def _shares(self) -> dict[int, _Share]:
        """Gives the shares by arrival, in order."""
        rows = self._home.operations.find(shares, **self._key)
        found = {row["arrival"]: _Share(row["run_id"], row["has_snapshot"]) for row in rows}
        for one_pass in self._passes:
            if not self._folder(one_pass.run_id).path.exists():
                continue
            found[one_pass.arrival] = _Share(one_pass.run_id, has_checkpoint=True)
            for arrival, share in found.items():
                if arrival > one_pass.arrival:
                    share.has_checkpoint = False
        if self._redone in found and not self._folder(found[self._redone].run_id).is_intact(STEP):
            del found[self._redone]
        return dict(sorted(found.items()))

    def _folder(self, run_id: str) -> RunFolder:
        run = self._home.run_folder(self._key["pipeline"], run_id)
        return ShareFolder(self._path / run_id, run, self._key["step"])


def _remove_sums(share: Path) -> None:
    """Leaves what its own arrival gave, and removes what all the shares up to it added up to."""
    result = (f"{STEP}.parquet", f"{STEP}.layout", f"{STEP}.[0-9]*")
    for pattern in (*result, f"{STEP}{REPEATS}.*", f"{STEP}{CHECKPOINT}*"):
        for file in checksums.stored_files(share, pattern):
            checksums.remove_checked(file)


def latest_shares(operations: Operations, pipeline: str) -> Rows:
    """Lists the newest share of each remembering step."""
    return list({row["step"]: row for row in operations.find(shares, pipeline=pipeline)}.values())


def dependent_runs(home: Home, pipeline: str, passes: Sequence[Pass] = ()) -> dict[int, str]:
    """Gives by arrival the runs whose delivery may change when another arrival is replayed."""
    return {
        arrival: share.run_id
        for row in latest_shares(home.operations, pipeline)
        for arrival, share in Shares(home, pipeline, row["step"], passes).by_arrival().items()
        if _is_dependent(share)
    }


def _is_dependent(share: RunFolder) -> bool:
    try:
        return bool(share.note(STEP).get(DEPENDENT))
    except checksums.Damaged:  # it is due in any case
        return False


def lasting_shares(home: Home, pipeline: str) -> Rows:
    """Lists the shares of the steps that keep them all, as a book does."""
    steps = [row["step"] for row in latest_shares(home.operations, pipeline)]
    lasting = [step for step in steps if Shares(home, pipeline, step).is_lasting()]
    return [row for row in home.operations.find(shares, pipeline=pipeline) if row["step"] in lasting]
