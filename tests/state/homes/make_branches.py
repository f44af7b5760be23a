"""Writes a home of format 2, in which the branches of a row shared one id.

Usage, with the last release of that format on PYTHONPATH: python tests/state/homes/make_branches.py

Each row has a price for DE and one for FR, and the two branches meet in a `validate`. The row's `sku` says what became
of its dead letters. The replay that delivered the first fix also wrote it over the good price of DE. The
pipeline in `shared.yaml` has run once on the same file, and nothing of it was corrected.
"""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from noeva_dagster.state.home import FORMAT_VERSION
from tests.support import Project

PRICES = "sku,DE,FR\ndelivered,1,?\nwaiting,3,?\ndiscarded,5,?\nopen,7,?\nboth fixed,?,?\n"
STEPS = [
    {"action": "read", "from": "in"},
    {"action": "parse", "format": "csv"},
    {"name": "de", "action": "rules", "rules": [{"set": {"id": "'DE'", "amount": "DE"}}]},
    {"name": "fr", "action": "rules", "depends": "parse", "rules": [{"set": {"id": "'FR'", "amount": "FR"}}]},
    {"action": "validate", "depends": ["de", "fr"], "fields": {"sku": "text", "id": "text", "amount": "integer"}},
    {"action": "serialize", "format": "csv"},
    {"action": "write", "to": "out"},
]

if __name__ == "__main__":
    assert FORMAT_VERSION == 2
    archive = Path(__file__).resolve().with_name("branches-2")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        project = Project(Path(folder))
        project.write("in/a.csv", PRICES)
        project.run(*STEPS)
        letters = {letter["record"]["sku"]: letter for letter in project.letters()}
        project.fix(letters["delivered"], amount="2")
        project.fix(letters["both fixed"], amount="9")
        project.replay()
        project.fix(letters["waiting"], amount="4")
        project.command("dead-letters", "discard", ".", letters["discarded"]["id"])
        project.run(pipeline=project.define(*STEPS[:-2], file="shared.yaml", name="shared"))
        shutil.rmtree(".noeva/locks")
        shutil.make_archive(str(archive), "zip", folder)
