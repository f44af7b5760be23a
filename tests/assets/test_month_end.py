import openpyxl
import pytest

from noeva_dagster.cli.project import init
from tests.support import step

PIPELINE = "assets/month_end/pipeline.yaml"


def test_the_month_is_proved_and_each_movement_counted_once(project):
    project.command("init", ".", "--example", "month_end")
    result = project.run(pipeline=PIPELINE)
    assert result.status == "success"
    assert step(result, "proved").figures["proved"] == 6
    assert step(result, "book").records_out == 16
    assert project.delivered("assets/month_end/out/accounts")["10203040.csv"].count("Invoice 1002") == 1
    totals = list(openpyxl.load_workbook("assets/month_end/out/monthly-totals.xlsx").active.values)
    assert totals[0] == ("Month", "Currency", "Category", "Total", "Movements")
    assert ("2026-01", "GBP", "Meals", -6.4, 2) in totals


@pytest.mark.slow
@pytest.mark.parametrize("example", init.params[1].type.choices)
def test_each_example_can_be_started_from(project, example):
    assert project.command("init", ".", "--example", example).exit_code == 0
    assert project.command("check", "assets").exit_code == 0
