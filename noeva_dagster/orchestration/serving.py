"""Dagster's UI and daemon for one workspace, on the instance that its command-line runs use."""

import logging
import os
import warnings
from pathlib import Path

from dagster._cli.dev import dev_command

from noeva_dagster.orchestration.workspace import dagster_home, open_instance
from noeva_dagster.state.home import Home


def serve_workspace(workspace: Path, port: int) -> None:
    """Returns once interrupted, with everything that it started ended."""
    open_instance(workspace).dispose()
    os.environ.update(DAGSTER_HOME=str(dagster_home(workspace)), NOEVA_HOME=str(Home.of(workspace).path))
    os.chdir(workspace)  # what the paths in workspace.yaml start from
    warnings.filterwarnings("ignore", "Function `dev_command` is superseded")
    # The workspace's own dagster.yaml is for plain `dagster dev`, and rightly unused here.
    logging.getLogger("dagster").addFilter(lambda record: "instance configuration value" not in record.getMessage())
    arguments = ["--host=127.0.0.1", f"--port={port}", "--workspace=workspace.yaml"]
    dev_command.main([*arguments, "--log-level=warning", "--code-server-log-level=warning"], standalone_mode=False)
