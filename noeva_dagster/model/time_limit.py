"""A time limit, written as a duration or in milliseconds."""

import math
from typing import Self

from pydantic import model_validator

from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.options import Count, Duration, Options, seconds


class TimeLimited(Options):
    timeout_ms: Count | None = 30_000
    timeout: Duration | None = None
    """In place of `timeout_ms`: a duration, such as `90s` or `5m`."""

    @property
    def limit_ms(self) -> int:
        """The limit in milliseconds, or 0 if there is none."""
        if not self.timeout:
            return self.timeout_ms or 0
        milliseconds = round(seconds(self.timeout) * 1000, 6)  # so that a float's error is not rounded up
        return math.ceil(milliseconds)

    @property
    def has_own_limit(self) -> bool:
        return bool(self.model_fields_set & {"timeout", "timeout_ms"})

    @model_validator(mode="after")
    def _refuse_both(self) -> Self:
        if self.timeout is not None and "timeout_ms" in self.model_fields_set:
            raise OptionError("give either `timeout` or `timeout_ms`", "timeout")
        return self
