"""Each invented export is run as `noeva inspect` proposes it, unchanged."""

import shutil
from collections import Counter

import pytest

from noeva_dagster.model.records import PLACE
from tests.inspection.corpus import export, verdict

EXPORTS = 150


@pytest.mark.slow
def test_nine_in_ten_are_right_and_none_is_wrong(project):
    verdicts = {}
    for seed in range(EXPORTS):
        name, content, expected, _ = export(seed)
        shutil.rmtree(project.path / "in", ignore_errors=True)
        project.write(f"in/{name}", content)
        steps = project.command("inspect", f"in/{name}").stdout
        header = f"name: p{seed}\ndead_letters: dead\nsteps:\n  - {{name: files, action: read, from: in}}\n"
        project.write("pipeline.yaml", header + steps)
        result = project.run()
        verdicts[seed] = verdict(expected, result.records("checked").drop(PLACE).rows(), result.refused().height)
    print(Counter(verdicts.values()))
    assert [seed for seed in verdicts if verdicts[seed] == "wrong"] == []
    assert Counter(verdicts.values())["right"] >= 0.9 * EXPORTS
