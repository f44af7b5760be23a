"""Writes a small home in today's format, for later releases to open. Usage: python -m tests.state.homes.make

It holds one run of the sample, whose source has gone, with a dead letter of each state that people can give.
"""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from noeva_dagster.state.home import FORMAT_VERSION
from tests.support import HEADER, Project

ROWS = "A;2026-01-01;good;1\nA;2026-01-02;fixed;?\nA;2026-01-03;discarded\nA;2026-01-04;open;?\n"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        project = Project(Path(folder)).sample(a=HEADER + ROWS)
        project.run()
        letters = {letter["record"]["descrizione"]: letter for letter in project.letters()}
        project.fix(letters["fixed"], importo="2")
        project.command("dead-letters", "discard", ".", letters["discarded"]["id"])
        for gone in ("estratti", "out", ".noeva/locks"):
            shutil.rmtree(gone)
        shutil.make_archive(str(Path(__file__).with_name(f"format-{FORMAT_VERSION}")), "zip", folder)
