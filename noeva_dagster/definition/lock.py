"""The plans that `noeva plan --lock` recorded, one for each version, in a file beside the definition."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.definition.plan import Plan, differences, plan_of
from noeva_dagster.model.errors import DefinitionError
from noeva_dagster.state.staging import staged


class _LockFile(BaseModel):
    format: Literal[1]
    versions: dict[int, dict[str, Any]]


@dataclass(frozen=True)
class Lock:
    pipeline: Pipeline
    path: Path | None  # none for a pipeline built in Python, or a sealed one, whose plan must stay off the disk
    plans: dict[int, Plan]

    @classmethod
    def of(cls, pipeline: Pipeline) -> "Lock":
        if pipeline.file is None or pipeline.is_sealed:
            return cls(pipeline, None, {})
        path = pipeline.file.with_suffix(".lock.json")
        if not path.exists():
            return cls(pipeline, path, {})
        try:
            recorded = _LockFile.model_validate_json(path.read_text(encoding="utf-8-sig"))
        except (ValidationError, UnicodeError):
            raise DefinitionError(f"{path} is damaged, or was written by a newer release of Noeva") from None
        return cls(pipeline, path, recorded.versions)

    def broken_by(self) -> list[str]:
        """Lists how today's plan differs from the one recorded for its version."""
        locked = self.plans.get(self.pipeline.version)
        return differences(locked, plan_of(self.pipeline)) if locked else []

    def check(self) -> None:
        changes = self.broken_by()
        if not changes:
            return
        assert self.path and self.pipeline.document
        listed = "".join(f"  {change}\n" for change in changes)
        next_version = max(self.plans) + 1
        raise DefinitionError(
            f"{self.pipeline.document.path}: the plan differs from the one locked for version {self.pipeline.version} "
            f"in {self.path.name}:\n{listed}Undo the change, or make it a new version: set `version: {next_version}`, "
            "add a line to `changes`, and run `noeva plan --lock`"
        )

    def record(self) -> bool:
        """Records today's plan, and tells whether it did. A version's plan is never replaced."""
        self.check()
        if self.path is None or self.pipeline.version in self.plans:
            return False
        self.plans[self.pipeline.version] = plan_of(self.pipeline)
        text = json.dumps({"format": 1, "versions": dict(sorted(self.plans.items()))}, indent=2, ensure_ascii=False)
        with staged(self.path) as file:
            file.write_text(text + "\n", encoding="utf-8")
        return True

    def history(self) -> list[dict[str, Any]]:
        """Lists every known version, oldest first, with what differs from the last known plan before it."""
        pipeline = self.pipeline
        before = None
        versions: list[dict[str, Any]] = []
        plans = {pipeline.version: plan_of(pipeline)} | self.plans
        for version in sorted({*plans, *pipeline.changes}):
            plan = plans.get(version)
            versions.append(
                {
                    "version": version,
                    "locked": version in self.plans,
                    "changes": pipeline.changes.get(version),
                    "differences": differences(before, plan) if before and plan else [],
                }
            )
            before = plan or before
        return versions
