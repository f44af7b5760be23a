"""A path that starts with a param which the caller set is relative to the caller's folder, as on any command line."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from noeva_dagster.definition.params import Param
from noeva_dagster.engine.protocols import Addressed
from noeva_dagster.engine.step import Step
from noeva_dagster.locations.registry import scheme_of
from noeva_dagster.model.options import Options
from noeva_dagster.model.placeholders import PLACEHOLDER
from noeva_dagster.steps.read.step import Read


def with_caller_paths(written: Step, filled: Step, overrides: Mapping[str, Param], caller: Path | None) -> Step:
    """Returns the filled step with those paths made absolute. Only the step as written shows their placeholders."""
    if caller is None or not isinstance(filled, Addressed):
        return filled
    changes = _absolute_paths(written, filled, filled.locations, overrides, caller)
    if isinstance(written, Read) and isinstance(filled, Read) and written.after and filled.after and not filled.scheme:
        folders = _absolute_paths(written.after, filled.after, ("taken", "refused"), overrides, caller)
        changes["after"] = filled.after.model_copy(update=folders)
    return filled.model_copy(update=changes)


def _absolute_paths(
    written: Options, filled: Options, options: Iterable[str], overrides: Collection[str], caller: Path
) -> dict[str, Any]:
    paths = {}
    for option in options:
        leading_placeholder = PLACEHOLDER.match(getattr(written, option) or "")
        if leading_placeholder is None or leading_placeholder[1] not in overrides:
            continue
        location = getattr(filled, option)
        if not scheme_of(location):
            paths[option] = str(caller / Path(location).expanduser())
    return paths
