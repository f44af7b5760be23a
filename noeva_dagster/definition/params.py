"""Params, and the profiles that give them other defaults."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainValidator

from noeva_dagster.model.documents import Numeral
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.options import Options

Param = str | int | float | bool
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


def _param(default: Any) -> Any:
    if isinstance(default, Path):
        return str(default)
    if not isinstance(default, Param):
        raise OptionError("a param needs a default that is a text, a number, true or false")
    return default


Params = dict[str, Annotated[Param, PlainValidator(_param, json_schema_input_type=Param)]]


def with_overrides(defaults: Mapping[str, Param], overrides: Mapping[str, Param]) -> dict[str, Param]:
    """Returns a run's params. A text that overrides a number is marked as one, as `1.50` is in a definition."""
    params = dict(defaults)
    for name, value in overrides.items():
        default = defaults.get(name)
        overrides_a_number = isinstance(default, Numeral) or type(default) in (int, float)
        if overrides_a_number and isinstance(value, str) and _NUMBER.fullmatch(value):
            params[name] = Numeral(value)
        else:
            params[name] = value
    return params


class Profile(Options):
    """Another setting of the pipeline, such as one for trying changes. It has its own state."""

    params: Params = Field(default_factory=dict)
    """In place of their defaults."""

    prose = frozenset({"params"})  # so that none is read as a placeholder

    def as_written(self) -> dict[str, Any]:
        return {"params": self.params}
