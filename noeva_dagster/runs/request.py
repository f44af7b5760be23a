"""What a run was asked to do, and what it starts from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from noeva_dagster.definition.params import Param
from noeva_dagster.state.shares import Pass


class RunRequest(BaseModel):
    """It is kept in the run's folder, so that another process can take part in the run, or finish it."""

    model_config = ConfigDict(frozen=True)

    run_id: str
    steps: list[str]
    params: dict[str, Param] = Field(default_factory=dict)
    caller: Path | None = None  # where paths in `params` start from
    strict: bool = False
    allow_shrink: bool = False
    force: bool = False
    no_cache: bool = False
    in_one_step: bool = False  # of Dagster's, under an executor that is not ours
    is_continued: bool = False  # a further run will take its other steps, and run the hooks unless this one fails
    is_dry: bool = False
    is_draft: bool = False  # a dry run of unsaved changes, on the earlier records as they are
    wants_diff: bool = False
    resumes: str | None = None  # the run that it goes on from
    replays: str | None = None  # the run whose kept input it takes; empty for the default
    part_of: str | None = None  # of a pass: the run that takes this older arrival again, and holds the lock

    @property
    def lock_owner(self) -> str:
        return self.part_of or self.run_id


class RunInputs(BaseModel):
    """What a run's results follow from, besides its definition and its request. It is settled as the run begins."""

    run_date: str
    named_by: str  # its `{{run_id}}`: the run that first read its files, so that a replay gives the same names
    arrival: int = 0
    corrections_seen: int = 0
    keys: dict[str, str] = Field(default_factory=dict)
    records_from: str | None = None
    reuses: str | None = None  # the run whose results its pure steps may take over
    kept_input: list[str] = Field(default_factory=list)
    leaves_later: bool = False  # it passes over what a later run delivered, where another would be refused
    restores: bool = False  # it delivers again what it had delivered and someone has taken away
    passes: list[Pass] = Field(default_factory=list)  # the arrivals that it has taken again so far

    @classmethod
    def stored(cls, inputs: Mapping[str, Any]) -> "RunInputs":
        return cls.model_validate({"named_by": inputs["request"]["run_id"], **inputs})
