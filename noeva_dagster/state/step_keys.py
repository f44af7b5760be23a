"""What each step's state is kept under. A key is the name that the step first had, so it outlasts a rename."""

from collections.abc import Callable, Collection, Sequence
from itertools import count
from typing import NamedTuple

import sqlalchemy as sa

from noeva_dagster.model.errors import NoevaError
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.tables import feeds, file_versions, moves, shares, statements, step_keys, taken_files


class StepIdentity(NamedTuple):
    """What tells a step from the others."""

    name: str
    action: str
    renamed_from: str | None
    location: str | None  # a fingerprint of where its files come from
    keeps_state: bool


class StepKeys:
    """A new step takes the key of a vanished one of its kind, so that their dead letters are the same."""

    def __init__(self, operations: Operations, pipeline: str, steps: Sequence[StepIdentity]) -> None:
        self._operations, self._pipeline, self._steps = operations, pipeline, steps
        self._stored = {row["step"]: row for row in operations.find(step_keys, pipeline=pipeline)}
        self._rows: dict[str, sa.RowMapping] = {}
        self._pair(lambda step, row: row["name"] == step.renamed_from and row["action"] == step.action)
        self._pair(lambda step, row: row["name"] == step.name)
        self._new = [step for step in steps if step.name not in self._rows]
        self._vanished = self._unpaired()
        self._pair(lambda step, row: row["action"] == step.action and row["location"] in (step.location, None))
        self.by_name = {name: row["step"] for name, row in self._rows.items()}
        for name in (step.name for step in steps if step.name not in self._rows):
            candidates = (f"{name}-{n}" if n > 1 else name for n in count(1))
            self.by_name[name] = next(key for key in candidates if key not in (*self._stored, *self.by_name.values()))

    def save(self, force: bool) -> None:
        """Raises where a step would start empty beside state that may be its own, unless `force` says that it may."""
        emptied = []
        for step in (step for step in self._new if step.keeps_state):
            if former := [row for row in self._vanished if row["has_state"] and row["action"] == step.action]:
                if not force:
                    raise NoevaError(_would_start_empty(step.name, self._rows.get(step.name, former[0])["name"]))
                emptied.append(self.by_name[step.name])
        rows = [self._row(step, emptied) for step in self._steps]
        if not (changed := [row for row in rows if row != dict(self._stored.get(row["step"], {}))]):
            return
        with self._operations.transaction() as operations:
            for table in (taken_files, file_versions, moves, shares, feeds, statements) if emptied else ():
                operations.delete(table, table.c.step.in_(emptied), pipeline=self._pipeline)
            operations.delete(
                step_keys, step_keys.c.name.in_([row["name"] for row in changed]), pipeline=self._pipeline
            )
            operations.put(step_keys, *changed)

    def _row(self, step: StepIdentity, emptied: Collection[str]) -> dict[str, object]:
        key = self.by_name[step.name]
        has_state = key in self._stored and self._stored[key]["has_state"] and key not in emptied
        own = {"name": step.name, "action": step.action, "location": step.location}
        return {"pipeline": self._pipeline, "step": key, "has_state": has_state, **own}

    def _pair(self, fits: Callable[[StepIdentity, sa.RowMapping], bool]) -> None:
        for step in (step for step in self._steps if step.name not in self._rows):
            if row := next((row for row in self._unpaired() if fits(step, row)), None):
                self._rows[step.name] = row

    def _unpaired(self) -> list[sa.RowMapping]:
        paired = {row["step"] for row in self._rows.values()}
        return [row for key, row in self._stored.items() if key not in paired]


def note_state(operations: Operations, pipeline: str, keys: Collection[str]) -> None:
    if keys:
        operations.update(step_keys, {"has_state": True}, step_keys.c.step.in_(keys), pipeline=pipeline)


def with_same_location(operations: Operations, pipeline: str, key: str) -> list[str]:
    """The keys of the other steps that have this one's `from`, those that are gone included."""
    locations = {row["step"]: row["location"] for row in operations.find(step_keys, pipeline=pipeline)}
    return [
        other for other, location in locations.items() if location and location == locations.get(key) and other != key
    ]


def _would_start_empty(name: str, former: str) -> str:
    return (
        f"`{name}` would start empty, beside what `{former}` remembers, a step that is gone. If it was renamed, give "
        f"it `renamed_from: {former}`. To start empty, run once with --force"
    )
