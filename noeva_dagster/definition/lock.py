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
        path = pipeline.file.with_suffix(".lock.json") if pipeline.file and not pipeline.is_sealed else None
        if path is None or not path.exists():
            return cls(pipeline, path, {})
        try:
            return cls(pipeline, path, _LockFile.model_validate_json(path.read_text(encoding="utf-8-sig")).versions)
        except (ValidationError, UnicodeError):
            raise DefinitionError(f"{path} is damaged, or was written by a newer release of Noeva") from None

    def broken_by(self) -> list[str]:
        """How today's plan differs from the one recorded for its version."""
        locked = self.plans.get(self.pipeline.version)
        return differences(locked, plan_of(self.pipeline)) if locked else []

    def check(self) -> None:
        if changes := self.broken_by():
            assert self.path and self.pipeline.document
            version, following = self.pipeline.version, max(self.plans) + 1
            raise DefinitionError(
                f"{self.pipeline.document.path}: the plan differs from the one locked for version {version} in "
                f"{self.path.name}:\n" + "".join(f"  {change}\n" for change in changes) + "Undo the change, or make it "
                f"a new version: set `version: {following}`, add a line to `changes`, and run `noeva plan --lock`"
            )

    def record(self) -> bool:
        """Whether there was anything to record. A version's plan is never replaced."""
        self.check()
        if self.path is None or self.pipeline.version in self.plans:
            return False
        self.plans[self.pipeline.version] = plan_of(self.pipeline)
        text = json.dumps({"format": 1, "versions": dict(sorted(self.plans.items()))}, indent=2, ensure_ascii=False)
        with staged(self.path) as file:
            file.write_text(text + "\n", encoding="utf-8")
        return True

    def history(self) -> list[dict[str, Any]]:
        """Every version known, oldest first, with what differs from the last one before it whose plan is known."""
        pipeline, before = self.pipeline, None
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
