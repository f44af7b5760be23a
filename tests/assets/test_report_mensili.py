import shutil

import openpyxl
import pytest

from tests.support import ROOT, letters, step


@pytest.mark.slow
def test_two_exports_give_reports_and_a_new_sheet_and_one_is_refused(project):
    shutil.copytree(ROOT / "assets/report_mensili", project.path / "p", ignore=shutil.ignore_patterns("out"))
    result = project.run(pipeline="p")

    out = project.path / "p/out"
    assert (out / "2026/01/report.txt").read_text().split()[-2:] == ["totale", "2504.15"]
    workbook = openpyxl.load_workbook(out / "2026-02.xlsx")
    assert workbook.sheetnames == ["Movimenti", "Riepilogo"]
    assert list(workbook["Riepilogo"].values) == [("affitto", -850), ("altro", -42.1), ("vendite", 1875.2)]
    assert result.records("report")["summary"][1] == '{"mese": "2026-02", "avvisi": ["row 4 has no category"]}'
    assert [(letter["file"], letter["code"]) for letter in letters(result)] == [("2026-03.xlsx", "exit_code")]
    assert step(project.run(pipeline="p"), "consegna").figures["unchanged"] == 4
