"""Dagster's UI and daemon for one workspace, on the instance that its command-line runs use."""

import logging
import os
import sys
import warnings
from pathlib import Path

import httpx

from noeva_dagster.launcher.launch import Launcher
from noeva_dagster.launcher.program import Finished, Program
from noeva_dagster.orchestration.dagster_internals import dev_command
from noeva_dagster.orchestration.workspace import dagster_home, open_instance
from noeva_dagster.state.home import Home

STOPPING_MS = 30_000  # for a run to be cancelled, and for its hooks


def serve_dagster(workspace: Path, port: int) -> Finished:
    """Serves until interrupted, as one process group under the watchdog, so none of it outlives even a `kill -9`."""
    home = Home.of(workspace)
    open_instance(home).dispose()  # its tables are made before several processes can try to at once
    env = os.environ | {"DAGSTER_HOME": str(dagster_home(home)), **home.variables}

    def show(piece: bytes) -> None:
        sys.stderr.buffer.write(piece)
        sys.stderr.flush()

    argv = [sys.executable, "-u", "-m", __name__, str(port)]
    return Launcher().launch(Program(argv, env, None, workspace, STOPPING_MS, stdout=show, stderr=show))


def reload_dagster(address: str) -> bool:
    """Asks Dagster to load the definitions again, and tells whether it has."""
    query = {"query": "mutation { reloadWorkspace { __typename } }"}
    try:
        answer = httpx.post(f"{address}/graphql", json=query, timeout=120, trust_env=False).raise_for_status()
    except httpx.HTTPError:
        return False
    return bool(answer.json()["data"]["reloadWorkspace"]["__typename"] == "Workspace")


def _dagster_dev(port: str) -> None:
    warnings.filterwarnings("ignore", "Function `dev_command` is superseded")
    # The workspace's own dagster.yaml is for plain `dagster dev`, and rightly unused here.
    logging.getLogger("dagster").addFilter(lambda record: "instance configuration value" not in record.getMessage())
    arguments = ["--host=127.0.0.1", f"--port={port}", "--workspace=workspace.yaml"]
    dev_command().main([*arguments, "--log-level=warning", "--code-server-log-level=warning"], standalone_mode=False)


if __name__ == "__main__":
    _dagster_dev(sys.argv[1])
