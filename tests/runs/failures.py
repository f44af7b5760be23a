"""Makes a run fail at a chosen point."""

from unittest.mock import patch

from noeva_dagster import Read
from noeva_dagster.engine import wrapper
from noeva_dagster.engine.reuse import Reuse
from noeva_dagster.model.errors import NoevaError


def failing(action):
    """As a step of this action starts, or with `commit` when all have ended."""

    def reuse(step, context):
        if step.action == action:
            raise NoevaError("made to fail")
        return Reuse(step, context)

    if action == "commit":
        return patch.object(Read, "commit", side_effect=NoevaError("made to fail"))
    return patch.object(wrapper, "Reuse", reuse)
