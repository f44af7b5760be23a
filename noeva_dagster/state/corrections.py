"""Fixes and discards. They name a record by its identity, so they hold whenever the same file is read again."""

from dataclasses import dataclass, field
from typing import Any

from noeva_dagster.state.operations import Operations
from noeva_dagster.state.tables import corrections


@dataclass
class Correction:
    """All that was said of one dead letter."""

    step: str
    origin: str
    row: int | None
    key: str | None
    run_id: str = ""
    state: str = "fixed"
    changes: dict[str, dict[str, Any]] = field(default_factory=dict)


def corrections_of(operations: Operations, pipeline: str, **equal: str) -> dict[str, Correction]:
    """By dead letter."""
    found: dict[str, Correction] = {}
    for said in operations.find(corrections, pipeline=pipeline, **equal):
        correction = found.setdefault(
            said["letter"], Correction(said["step"], said["origin"], said["row"], said["key"])
        )
        correction.run_id, correction.state = said["run_id"], said["state"]
        for name, change in said["changes"].items():
            correction.changes[name] = change | {"old": correction.changes.get(name, change)["old"]}
    return found
