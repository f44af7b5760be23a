"""What `noeva inspect` prints is pasted into a definition and run."""

import re
from datetime import date
from decimal import Decimal

import pytest

from noeva_dagster import NoevaError
from tests.support import ROOT


def proposed(project, content, name="bank.csv"):
    project.write(name, content)
    return project.command("inspect", name).stdout


def pasted(project, steps, name="bank.csv"):
    project.write("pipeline.yaml", f"name: p\nsteps:\n  - {{name: files, action: read, from: {name}}}\n{steps}")
    return project.run().records("checked").drop("_file", "_row", "_line").rows()


def test_a_european_export_runs_as_proposed(project):
    text = "Konto 0042\r\n\r\nTag;Text;Betrag;Nr\r\n31/12/2026;Bäcker;-1.234,56;007\r\n01/02/2026;Miete;12,00;010\r\n"
    assert pasted(project, proposed(project, text.encode("cp1252"))) == [
        (date(2026, 12, 31), "Bäcker", Decimal("-1234.56"), "007"),
        (date(2026, 2, 1), "Miete", Decimal("12.00"), "010"),
    ]


def test_a_workbook_runs_as_proposed(project):
    steps = proposed(project, (ROOT / "tests/cases/statements/typed_cells.xlsx").read_bytes(), "bank.xlsx")
    assert "format: xlsx" in steps
    assert re.search(r"data: (\{type: )?date", steps)


@pytest.mark.parametrize(
    ("values", "readings"),
    [
        (["03/04/2026", "05/06/2026"], [date(2026, 4, 3), date(2026, 3, 4)]),
        (["1.234", "2.500"], [Decimal("1.234"), 1234]),
    ],
)
def test_two_readings_are_both_shown_and_neither_is_chosen(project, values, readings):
    steps = proposed(project, "name;value\n" + "".join(f"x;{value}\n" for value in values))
    with pytest.raises(NoevaError, match="no records"):
        pasted(project, steps)
    kept = steps[: steps.rindex("      value:")]
    choices = re.findall(r"# (value: .*)", steps)
    assert {pasted(project, f"{kept}      {choice}\n")[0][1] for choice in choices} == set(readings)


def test_a_file_that_is_no_table_is_named(project):
    project.write("bank.csv", b"%PDF-1.7\n")
    assert "PDF" in project.command("inspect", "bank.csv").stderr
