import gc
import json
import shutil

from noeva_dagster.triage import stored_run
from tests.support import HEADER, ROOT, program


def stops(project, *where):
    traced = project.command("trace", ".", "--json", *(f"--where={each}" for each in where))
    assert traced.exit_code == 0, traced.stderr
    return [
        (each["line"], [(stop["step"], stop["what"]) for stop in each["stops"]]) for each in json.loads(traced.stdout)
    ]


def test_a_delivered_record_is_followed_from_its_line_to_its_file(project):
    project.sample().run()
    assert stops(project, "importo=-84.90") == [
        (
            4,
            [
                *((name, "passed") for name in ("righe", "movimenti", "ordina")),
                ("componi_file", "in movimenti-IT001.csv"),
                ("file_per_conto", f"delivered in movimenti-IT001.csv to {project.path / 'out'}"),
            ],
        )
    ]
    assert "2026-01.csv, line 4" in project.command("trace", ".", "--where", "importo=-84.90").stdout


def test_a_refused_record_ends_at_its_dead_letter(project):
    project.sample(a=HEADER + "A;2026-01-01;x;n.d.\nA;short\n").run()
    ends = sorted((line, *passed[-1]) for line, passed in stops(project, "conto=A"))
    assert [(line, name) for line, name, _ in ends] == [(2, "movimenti"), (3, "righe")]
    assert all(what.startswith("dead letter") for _, _, what in ends)


def test_a_filtered_record_names_the_skip_or_the_rule(project):
    rules = {"action": "rules", "rules": [{"name": "no b", "exclude": {"==": [{"var": "x"}, "b"]}}]}
    project.parse("x,y\nb,1\ntotal,1\n", rules, skip=[{"column": "x", "matches": "total"}])
    assert stops(project, "x=b")[0][1][-1] == ("rules", "filtered by the rule `no b`")
    assert "skip" in stops(project, "x=total")[0][1][-1][1]


def test_a_record_is_followed_through_a_program(project):
    launch = program('touch "uscita/$0.txt"; echo {}', record_args=["{{x}}"])
    project.parse("x,y\na,1\nb,2\n", launch, {"action": "write", "to": "out"})
    assert stops(project, "x=b")[0][1][-1][1].startswith("delivered in b.txt")


def test_a_product_is_followed_through_the_merge_to_every_channel(project):
    shutil.copytree(ROOT / "assets/product_feed", ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("out"))
    project.run()
    passed = dict(stops(project, "id=0017")[0][1])
    assert "price from `prices`" in passed["catalogue"]
    assert passed["google"].startswith("delivered in google.xml")


def test_an_unknown_field_is_named_and_an_unknown_value_finds_nothing(project):
    project.sample().run()
    assert "did you mean `conto`" in project.command("trace", ".", "--where", "konto=1").stderr
    assert stops(project, "conto=none") == []


def test_a_trace_lets_go_of_each_run_before_the_next(project):
    for _ in range(3):
        project.sample().run()
    gc.collect()
    gc.disable()
    try:
        assert stops(project, "conto=none") == []
        assert [each for each in gc.get_objects() if type(each) is stored_run._CachingRunFolder] == []
    finally:
        gc.enable()
