import shutil

import pytest

from tests.servers import console_of
from tests.support import ROOT


@pytest.fixture
def console(project):
    project.write("workspace.yaml", "")
    with console_of(project.path) as client:
        yield client


@pytest.fixture
def shop(project):
    shutil.copytree(ROOT / "assets/product_feed", ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    return project
