"""What a run was asked to do."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from noeva_dagster.definition.pipeline import Param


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
    resumes: str | None = None  # the run that it goes on from
    replays: str | None = None  # the run whose kept input it takes; empty for the default
