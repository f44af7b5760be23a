import gc
import json
import shutil

import pytest

from noeva_dagster.triage import stored_run
from tests.support import HEADER, ROOT, program


def traces(project, where):
    traced = project.command("trace", ".", "--json", f"--where={where}")
    assert traced.exit_code == 0, traced.stderr
    return json.loads(traced.stdout)


def stops(trace):
    return [(stop["step"], stop["what"]) for stop in trace["stops"]]


def last_stop(project, where):
    """Returns where the first matching record ended."""
    return traces(project, where)[0]["stops"][-1]


def test_a_delivered_record_is_followed_from_its_line_to_its_file(project):
    project.sample().run()
    (trace,) = traces(project, "importo=-84.90")
    assert trace["line"] == 4
    assert stops(trace) == [
        ("righe", "passed"),
        ("movimenti", "passed"),
        ("ordina", "passed"),
        ("componi_file", "in movimenti-IT001.csv"),
        ("file_per_conto", f"delivered in movimenti-IT001.csv to {project.path / 'out'}"),
    ]
    assert "2026-01.csv, line 4" in project.command("trace", ".", "--where", "importo=-84.90").stdout


def test_a_refused_record_ends_at_its_dead_letter(project):
    project.sample(a=HEADER + "A;2026-01-01;x;n.d.\nA;short\n").run()
    found = sorted(traces(project, "conto=A"), key=lambda trace: trace["line"])
    assert [trace["line"] for trace in found] == [2, 3]
    ends = [trace["stops"][-1] for trace in found]
    assert [end["step"] for end in ends] == ["movimenti", "righe"]
    assert all(end["what"].startswith("dead letter") for end in ends)


def test_a_filtered_record_names_the_skip_or_the_rule(project):
    rules = {"action": "rules", "rules": [{"name": "no b", "exclude": {"==": [{"var": "x"}, "b"]}}]}
    project.parse("x,y\nb,1\ntotal,1\n", rules, skip=[{"column": "x", "matches": "total"}])
    end = last_stop(project, "x=b")
    assert end["step"] == "rules"
    assert end["what"] == "filtered by the rule `no b`"
    assert "skip" in last_stop(project, "x=total")["what"]


@pytest.mark.slow
def test_a_record_is_followed_through_a_program(project):
    launch = program('touch "uscita/$0.txt"; echo {}', record_args=["{{x}}"])
    project.parse("x,y\na,1\nb,2\n", launch, {"action": "write", "to": "out"})
    assert last_stop(project, "x=b")["what"].startswith("delivered in b.txt")


@pytest.mark.slow
def test_a_product_is_followed_through_the_merge_to_every_channel(project):
    shutil.copytree(ROOT / "assets/product_feed", ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    project.run()
    by_step = dict(stops(traces(project, "id=0017")[0]))
    assert "price from `prices`" in by_step["catalogue"]
    assert by_step["google"].startswith("delivered in google.xml")


def test_an_unknown_field_is_named(project):
    project.sample().run()
    assert "did you mean `conto`" in project.command("trace", ".", "--where", "konto=1").stderr


def test_an_unknown_value_finds_nothing(project):
    project.sample().run()
    assert traces(project, "conto=none") == []


@pytest.mark.slow
def test_a_trace_lets_go_of_each_run_before_the_next(project):
    for _ in range(3):
        project.sample().run()
    gc.collect()
    gc.disable()
    try:
        assert traces(project, "conto=none") == []
        assert [each for each in gc.get_objects() if type(each) is stored_run._CachingRunFolder] == []
    finally:
        gc.enable()
