"""The wheel, installed away from the checkout."""

import json
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


def test_the_wheel_makes_a_project_and_runs_its_sample(project):
    def call(*command, cwd=None):
        return subprocess.run(command, cwd=cwd, capture_output=True, text=True)

    built = call(sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={project.path}", cwd=ROOT)
    assert built.returncode == 0, built.stderr
    [wheel] = project.path.glob("*.whl")
    assert {name.split("/")[0].split("-")[0] for name in zipfile.ZipFile(wheel).namelist()} == {"noeva_dagster"}

    environment = project.path / "venv"
    venv.create(environment, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python"]
    assert call(*pip, "install", "--no-deps", "--no-index", wheel).returncode == 0
    # The dependencies are borrowed. A folder added this way has its .pth files ignored, and so hides the checkout.
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    found = call(environment / "bin/python", "-c", "import noeva_dagster; print(noeva_dagster.__file__)")
    assert found.stdout.startswith(str(environment))

    call(environment / "bin/noeva", "init", "new")
    ran = call(environment / "bin/noeva", "run", "new/assets/movimenti_per_conto/pipeline.yaml")
    assert ran.returncode == 2
    assert json.loads(ran.stdout)["dead_letters"] == 1
    assert len(project.delivered("new/assets/movimenti_per_conto/out")) == 2
    call(environment / "bin/noeva", "init", "books", "--example", "month_end")
    assert call(environment / "bin/noeva", "run", "books/assets/month_end").returncode == 0
