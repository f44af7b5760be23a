"""`resources/noeva.yaml`: what a workspace decides for all its pipelines, and must be known before any is loaded."""

from pathlib import Path
from typing import Annotated, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveInt, ValidationError, model_validator

from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.yaml_file import BoundedLoader


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    require_seals: bool = False
    keep_days: NonNegativeFloat = 30
    keep_runs: PositiveInt = 5
    database: Annotated[str, Field(pattern="^postgresql://")] | None = None
    broker: Annotated[str, Field(pattern="^rediss?://")] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.broker and not self.database:
            raise ValueError("`broker` needs `database`, where workers can see the run's lock")
        return self

    @classmethod
    def of(cls, workspace: Path | None) -> "Settings":
        if workspace is None:
            return cls()
        path = workspace / "resources" / "noeva.yaml"
        if not path.is_file():
            return cls()
        try:
            return cls.model_validate(yaml.load(path.read_bytes(), BoundedLoader) or {})
        except yaml.YAMLError as error:
            raise NoevaError(f"{path}: {' '.join(str(error).split())}") from None
        except ValidationError as error:
            problem = error.errors()[0]
            raise NoevaError(": ".join(map(str, [path, *problem["loc"], problem["msg"]]))) from None
