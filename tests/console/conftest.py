import shutil
import socket

import httpx
import pytest

from noeva_dagster.console.app import console_app, serving
from noeva_dagster.console.desk import Desk
from tests.support import ROOT


@pytest.fixture
def console(project):
    """A client with the token, for the console of this project. The console's own 404 stands for an absent Dagster."""
    project.write("workspace.yaml", "")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with (
            serving(console_app(Desk(project.path, address, f"{address}/static"), "the-token"), listener),
            httpx.Client(base_url=address, headers={"Authorization": "Bearer the-token"}, timeout=60) as client,
        ):
            yield client


@pytest.fixture
def shop(project):
    shutil.copytree(ROOT / "assets/product_feed", ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    return project
