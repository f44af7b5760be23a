"""What each step's state is kept under. A key is the name that the step first had, so it outlasts a rename."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from noeva_dagster.model.errors import NoevaError
from noeva_dagster.state.operations import Operations
from noeva_dagster.state.tables import feeds, file_versions, moves, shares, statements, step_keys, taken_files

_TABLES_OF_STATE = (taken_files, file_versions, moves, shares, feeds, statements)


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
        self._operations = operations
        self._pipeline = pipeline
        self._steps = steps
        self._stored = {row["step"]: row for row in operations.find(step_keys, pipeline=pipeline)}
        self._rows: dict[str, sa.RowMapping] = {}  # by the name of the step that each is paired with
        self._pair(lambda step, row: row["name"] == step.renamed_from and row["action"] == step.action)
        self._pair(lambda step, row: row["name"] == step.name)
        self._new = self._unpaired_steps()
        self._vanished = self._unpaired_rows()
        self._pair(lambda step, row: row["action"] == step.action and row["location"] in (step.location, None))
        self.by_name: dict[str, str] = {name: row["step"] for name, row in self._rows.items()}
        for step in self._unpaired_steps():
            self.by_name[step.name] = self._free_key(step.name)

    def _free_key(self, name: str) -> str:
        key = name
        number = 1
        while key in self._stored or key in self.by_name.values():
            number += 1
            key = f"{name}-{number}"
        return key

    def save(self, force: bool) -> None:
        """Raises where a step would start empty beside state that may be its own, unless `force` says that it may."""
        emptied = self._keys_to_empty(force)
        rows = [self._row(step, emptied) for step in self._steps]
        changed = [row for row in rows if row != dict(self._stored.get(row["step"], {}))]
        if not changed:
            return
        names = [row["name"] for row in changed]
        with self._operations.transaction() as operations:
            if emptied:
                for table in _TABLES_OF_STATE:
                    operations.delete(table, table.c.step.in_(emptied), pipeline=self._pipeline)
            operations.delete(step_keys, step_keys.c.name.in_(names), pipeline=self._pipeline)
            operations.put(step_keys, *changed)

    def _keys_to_empty(self, force: bool) -> list[str]:
        keys = []
        for step in self._new:
            formers = [row for row in self._vanished if row["has_state"] and row["action"] == step.action]
            if not (step.keeps_state and formers):
                continue
            if not force:
                former = self._rows.get(step.name, formers[0])
                raise NoevaError(_would_start_empty(step.name, former["name"]))
            keys.append(self.by_name[step.name])
        return keys

    def _row(self, step: StepIdentity, emptied: Collection[str]) -> dict[str, object]:
        key = self.by_name[step.name]
        has_state = key in self._stored and self._stored[key]["has_state"] and key not in emptied
        identity = {"name": step.name, "action": step.action, "location": step.location}
        return {"pipeline": self._pipeline, "step": key, "has_state": has_state, **identity}

    def _pair(self, fits: Callable[[StepIdentity, sa.RowMapping], bool]) -> None:
        for step in self._unpaired_steps():
            fitting = [row for row in self._unpaired_rows() if fits(step, row)]
            if fitting:
                self._rows[step.name] = fitting[0]

    def _unpaired_steps(self) -> list[StepIdentity]:
        return [step for step in self._steps if step.name not in self._rows]

    def _unpaired_rows(self) -> list[sa.RowMapping]:
        paired = {row["step"] for row in self._rows.values()}
        return [row for key, row in self._stored.items() if key not in paired]


def note_state(operations: Operations, pipeline: str, keys: Collection[str]) -> None:
    if keys:
        operations.update(step_keys, {"has_state": True}, step_keys.c.step.in_(keys), pipeline=pipeline)


def with_same_location(operations: Operations, pipeline: str, key: str) -> list[str]:
    """Lists the keys of the other steps that have this one's `from`, those that are gone included."""
    locations = {row["step"]: row["location"] for row in operations.find(step_keys, pipeline=pipeline)}
    return [
        other for other, location in locations.items() if location and location == locations.get(key) and other != key
    ]


def _would_start_empty(name: str, former: str) -> str:
    return (
        f"`{name}` would start empty, beside what `{former}` remembers, a step that is gone. If it was renamed, give "
        f"it `renamed_from: {former}`. To start empty, run once with --force"
    )
