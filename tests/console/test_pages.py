import shutil

from tests.support import ROOT, step

PROJECT = "/projects/month_end"


def test_a_held_statement_and_merged_rows_are_shown(project, console):
    shutil.copytree(ROOT / "assets/month_end", "assets/month_end", ignore=shutil.ignore_patterns("out"))
    february = project.path / "assets/month_end/inbox/talbank-2026-02.csv"
    february.write_text(february.read_text().replace("-500,00", "-50,00"))
    result = project.run(pipeline="assets/month_end/pipeline.yaml")
    assert "the statement does not add up" in console.get(f"{PROJECT}/triage").text
    # Every row of the held statement is listed, although its dead letter stands for one of them.
    listed = {"proved": 2, "book": step(result, "book").merged, "totals": step(result, "totals").merged}
    for name, count in listed.items():
        page = console.get(f"{PROJECT}/runs/{result.run_id}/records", params={"step": name, "count": "merged"})
        assert (name, page.text.count("/trace?")) == (name, count)
