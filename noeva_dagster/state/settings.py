"""`resources/noeva.yaml`: what a workspace decides for all its pipelines, and must be known before any is loaded."""

from pathlib import Path

import yaml
from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveInt, ValidationError

from noeva_dagster.errors import NoevaError


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    require_seals: bool = False
    keep_days: NonNegativeFloat = 30
    keep_runs: PositiveInt = 5

    @classmethod
    def of(cls, workspace: Path | None) -> "Settings":
        if workspace is None or not (path := workspace / "resources" / "noeva.yaml").is_file():
            return cls()
        try:
            return cls.model_validate(yaml.safe_load(path.read_bytes()) or {})
        except yaml.YAMLError as error:
            raise NoevaError(f"{path}: {' '.join(str(error).split())}") from None
        except ValidationError as error:
            problem = error.errors()[0]
            raise NoevaError(": ".join(map(str, [path, *problem["loc"], problem["msg"]]))) from None
