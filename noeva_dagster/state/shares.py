"""What a remembering step keeps: each arrival's share, in order, and snapshots of what they add up to.

A replay replaces one share in its old place. The snapshots after it are then out of date, and the step adds the later
shares up again.
"""

import shutil
from collections.abc import Collection

from noeva_dagster.model.records import digest
from noeva_dagster.state.home import Home
from noeva_dagster.state.operations import Operations, Rows
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.tables import shares

STEP = "step"  # what the step is called in a share's folder, whatever its name
SNAPSHOT = ".snapshot"  # starts the ending of each stream that a snapshot is made of
LASTING = "lasting"  # in the note of a share that no snapshot stands for, and that is therefore never removed
DEPENDENT = "dependent"  # in the note of a share whose run gave rows that only other arrivals still have


class Shares:
    def __init__(self, home: Home, pipeline: str, step: str) -> None:
        self._home, self._key = home, {"pipeline": pipeline, "step": step}
        self._path = home.store / "shares" / pipeline / step

    def latest(self) -> RunFolder | None:
        return next((self._folder(row["run_id"]) for row in self._rows()[-1:]), None)

    def by_arrival(self) -> dict[int, RunFolder]:
        return {row["arrival"]: self._folder(row["run_id"]) for row in self._rows()}

    def before(self, arrival: int) -> tuple[RunFolder | None, list[RunFolder]]:
        """The last snapshot before this arrival, and the shares between the two."""
        between: list[RunFolder] = []
        for row in (row for row in reversed(self._rows()) if row["arrival"] < arrival):
            if row["has_snapshot"]:
                return self._folder(row["run_id"]), between
            between.insert(0, self._folder(row["run_id"]))
        return None, between

    def version(self, arrival: int) -> str:
        """Changes with any share before this arrival."""
        return digest(*(row["run_id"] for row in self._rows() if row["arrival"] < arrival))

    def commit(self, operations: Operations, arrival: int, run: RunFolder, step: str) -> None:
        """What the step stored in that run becomes the arrival's share. As links, it outlives the run at no cost."""
        run.flush(step)
        (own := self._folder(run.run_id)).path.mkdir(parents=True)
        own.link_step(STEP, run, step)
        own.flush(STEP)
        operations.put(shares, self._key | {"arrival": arrival, "run_id": run.run_id, "has_snapshot": True})
        operations.update(shares, {"has_snapshot": False}, shares.c.arrival > arrival, **self._key)

    def prune(self, replayable: Collection[int]) -> None:
        """Keeps what a replay of any of these arrivals needs: one snapshot before them all, and the shares since."""
        operations, rows = self._home.operations, self._rows()
        snapshots = [row["arrival"] for row in rows if row["has_snapshot"]]
        first = max((each for each in snapshots if all(each < other for other in replayable)), default=-1)
        first = -1 if (latest := self.latest()) and latest.note(STEP).get(LASTING) else first
        needless = set(snapshots[:-1]) - {first, *replayable}
        operations.delete(shares, shares.c.arrival < first, **self._key)
        operations.update(shares, {"has_snapshot": False}, shares.c.arrival.in_(needless), **self._key)
        kept = {row["run_id"]: row["arrival"] for row in rows if row["arrival"] >= first}
        for path in self._path.glob("*"):
            if path.name not in kept:
                shutil.rmtree(path)
            elif kept[path.name] in needless:
                for stream in (path / f"{STEP}.parquet", *path.glob(f"{STEP}{SNAPSHOT}*")):
                    stream.unlink(missing_ok=True)

    def _rows(self) -> Rows:
        return self._home.operations.find(shares, **self._key)

    def _folder(self, run_id: str) -> RunFolder:
        return RunFolder(self._path / run_id)


def latest_shares(operations: Operations, pipeline: str) -> Rows:
    """Of each remembering step."""
    return list({row["step"]: row for row in operations.find(shares, pipeline=pipeline)}.values())


def dependent_runs(home: Home, pipeline: str) -> dict[int, str]:
    """By arrival, those whose delivery may change when another arrival is replayed."""
    return {
        arrival: share.run_id
        for row in latest_shares(home.operations, pipeline)
        for arrival, share in Shares(home, pipeline, row["step"]).by_arrival().items()
        if share.note(STEP).get(DEPENDENT)
    }
