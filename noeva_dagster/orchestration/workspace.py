"""What a definition's nearest workspace binds: its resources and its Dagster instance."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import dagster as dg
import yaml

from noeva_dagster.model.errors import MissingExtra, NoevaError, describe
from noeva_dagster.model.yaml_file import BoundedLoader
from noeva_dagster.orchestration.dagster_internals import NO_COMPUTE_LOGS, InstanceRef
from noeva_dagster.security.user_code import import_beside
from noeva_dagster.state.home import Home, find_workspace
from noeva_dagster.state.staging import staged

_DEFAULTS = {
    "nux": {"enabled": False},
    "python_logs": {"python_log_level": "INFO"},
    "sensors": {"use_threads": True, "num_workers": 8},  # so that a slow check holds up no other service
    "retention": {
        kind: {"purge_after_days": {"skipped": 1, "failure": 7, "success": 30}} for kind in ("sensor", "schedule")
    },
}
_PROMPT_QUEUE = {"run_queue": {"dequeue_interval_seconds": 1}}
_NO_TELEMETRY = {"telemetry": {"enabled": False}}
# Capturing would start two `tail` processes for each run, and fill the log with the terminal's progress display.
_NO_CAPTURE = {"compute_logs": NO_COMPUTE_LOGS}


def workspace_resources(folder: Path) -> Mapping[str, Any]:
    workspace = find_workspace(folder)
    if workspace is None or not (workspace / "resources" / "__init__.py").is_file():
        return {}
    try:
        return dict(getattr(import_beside("resources", workspace), "RESOURCES", {}))
    except Exception as error:
        raise NoevaError(f"cannot import {workspace / 'resources'}: {describe(error)}") from error


def dagster_home(home: Home) -> Path:
    """Returns DAGSTER_HOME, or else a folder in the home, whose `dagster.yaml` it brings up to date."""
    chosen = os.environ.get("DAGSTER_HOME")
    if chosen and not home.is_apart:
        folder = Path(chosen).expanduser()
        if not folder.is_dir():
            raise NoevaError(f"DAGSTER_HOME is {chosen}, which is not a folder")
        return folder.absolute()
    target = home.create().path / "dagster" / "dagster.yaml"
    settings = yaml.safe_dump(_instance_settings(home))
    if not target.is_file() or target.read_text(encoding="utf-8") != settings:
        with staged(target) as file:
            file.write_text(settings, encoding="utf-8")
    return target.parent


def _instance_settings(home: Home) -> dict[str, Any]:
    """Returns the workspace's `resources/dagster.yaml`, laid over our defaults."""
    source = (home.workspace or home.folder) / "resources" / "dagster.yaml"
    from_workspace: dict[str, Any] = {}
    if source.is_file():
        from_workspace = yaml.load(source.read_bytes(), BoundedLoader) or {}
    if home.is_apart or home.profile:
        from_workspace = {key: value for key, value in from_workspace.items() if not key.endswith("storage")}

    defaults: dict[str, Any] = dict(_DEFAULTS)
    if "run_coordinator" not in from_workspace:
        defaults |= _PROMPT_QUEUE
    if home.settings.database:
        # dagster-postgres fails on psycopg 3, which SQLAlchemy takes by default.
        url = home.settings.database.replace("://", "+psycopg2://", 1)
        defaults["storage"] = {"postgres": {"postgres_url": url}}
    return {**defaults, **from_workspace, **_NO_TELEMETRY}


def open_instance(home: Home) -> dg.DagsterInstance:
    reference = InstanceRef.from_dir(str(dagster_home(home)), overrides=_NO_TELEMETRY | _NO_CAPTURE)
    if home.settings.database and not find_spec("dagster_postgres"):
        raise MissingExtra("`database`", "cluster")
    # Two first runs would otherwise create Dagster's tables at the same time.
    with home.create().lock(".dagster"):
        instance = dg.DagsterInstance.from_ref(reference)
        instance.get_runs(limit=1)
        # Unlike the calls on partitions, this one makes the event log's tables if a kill left some of them unmade.
        instance.has_asset_key(dg.AssetKey("any"))
    return instance
