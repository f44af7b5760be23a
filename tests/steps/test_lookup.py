import pytest

from noeva_dagster.engine import memory
from tests.formats.workbooks import workbook
from tests.support import letters, refusal, step

TABLE = [
    {"name": "table_file", "action": "read", "from": "table"},
    {"name": "known", "action": "parse", "format": "csv"},
]
READ, PARSE = {"action": "read", "from": "in", "depends": "none"}, {"action": "parse", "format": "csv"}
OWNER = {"action": "lookup", "table": "known", "match": {"account": "code"}, "take": ["owner"]}
DELIVERY = [
    {"action": "serialize", "format": "csv", "group_by": "_file", "file_name": "{{_file}}"},
    {"action": "write", "to": "out"},
]


@pytest.fixture(params=[None, pytest.param("1GB", marks=pytest.mark.slow)], ids=["whole", "in batches"])
def looked_up(project, request, monkeypatch):
    """Gives a function that looks rows up in a table. The rows come in two files, which a memory limit keeps apart."""
    monkeypatch.setattr(memory, "_BATCHES_IN_LIMIT", 10**8)

    def run(table, rows, **options):
        header, *lines = rows.splitlines()
        project.write("table/t.csv", table)
        for number, part in enumerate((lines[:1], lines[1:])):
            project.write(f"in/{number}.csv", "\n".join([header, *part]))
        return project.run(*TABLE, READ, PARSE, OWNER | options, memory_limit=request.param)

    return run


def column(result, name="owner"):
    return result.records("lookup")[name].to_list()


@pytest.mark.parametrize(
    ("unmatched", "owners", "refused", "filtered"),
    [
        ("refuse", ["Shop", "Farm"], 2, 0),
        ("keep", ["Shop", None, "Farm", None], 0, 0),
        ("drop", ["Shop", "Farm"], 0, 2),
    ],
)
def test_keys_are_trimmed_text_and_an_empty_one_matches_nothing(looked_up, unmatched, owners, refused, filtered):
    table = "code,owner\n0017,Shop\n B ,Farm\n,Nobody\n0017,Shop\n"
    result = looked_up(table, "account,n\n 0017,1\n17,2\nB,3\n,4", unmatched=unmatched)
    report = step(result, "lookup")
    assert column(result) == owners
    assert report.dead_letters == refused
    assert report.filtered == filtered


def test_two_answers_are_both_named(looked_up):
    result = looked_up(
        "code,owner,note\nA,Shop,x\nB,Farm,x\nA,Bar,x\nB,Farm,y\n", "account,n\nA,1\nB,2", unmatched="drop"
    )
    assert column(result) == ["Farm"]
    assert [letter["message"] for letter in letters(result)] == [
        "account: the table `known` has two different answers (found 'A', in t.csv line 2 and t.csv line 4)"
    ]


def test_several_keys_and_new_names(looked_up):
    options = {"match": ["a", "b"], "take": {"n": "owner", "source": "_line"}, "unmatched": "keep"}
    result = looked_up("a,b,owner\nx|y,z,One\nx,y|z,Two\n", "a,b,n\nx,y|z,1\nx,z,2", **options)
    assert column(result, "n") == ["Two", "2"]
    assert column(result, "source") == [3, None]


def test_the_first_keyword_of_the_table_wins_as_plain_text(looked_up):
    table = "word,owner\n,Empty\na.c,Dot\nbus pass,Pass\nstraße,Street\nbus,Bus\nBUS,Again\n"
    rows = "text,n\nabc,1\nThe Bus Pass,2\nbus,3\nBus STRASSE,4\nA.C,5\n,6"
    result = looked_up(table, rows, match={"text": {"contains": "word"}}, unmatched="keep")
    assert column(result) == [None, "Pass", "Bus", "Street", "Dot", None]


def test_a_keyword_within_a_key(looked_up):
    match = {"account": "code", "text": {"contains": "word"}}
    result = looked_up("code,word,owner\nA,fee,One\nB,fee,Two\n", "account,text\nB,a fee\nC,fee", match=match)
    assert column(result) == ["Two"]
    assert len(letters(result)) == 1


@pytest.mark.parametrize("match", [{"account": "code"}, {"account": {"contains": "code"}}])
@pytest.mark.parametrize(("table", "cause"), [("code,owner\n", "has no rows"), ("", "that `known` refused")])
@pytest.mark.parametrize("unmatched", ["keep", "drop"])
def test_an_empty_table_is_the_cause_and_neither_keeps_nor_drops(looked_up, table, cause, match, unmatched):
    result = looked_up(table, "account,n\nA,1", unmatched=unmatched, match=match)
    assert cause in letters(result)[-1]["message"]
    assert step(result, "lookup").filtered == 0
    assert column(result) == []


def test_an_empty_table_may_be_declared_complete(looked_up):
    result = looked_up("code,owner\n", "account,n\nA,1", unmatched="keep", table_is_complete=True)
    assert result.status == "success"
    assert column(result) == [None]


@pytest.mark.parametrize("unmatched", ["keep", "drop"])
@pytest.mark.slow
def test_a_row_waits_while_its_match_may_be_a_refused_row_of_the_table(project, unmatched):
    project.write("table/t.csv", "code,owner\nA,Shop\nB,Farm,x\n")
    project.write("in/a.csv", "account,n\nA,1\nB,2\nC,3\n")
    project.run(*TABLE, READ | {"only_new": True}, PARSE, OWNER | {"unmatched": unmatched}, *DELIVERY)
    assert project.delivered() == {"a.csv": "account,n,owner\nA,1,Shop\n"}
    project.write("table/t.csv", "code,owner\nA,Shop\nB,Farm\n")
    assert project.replay().status == "success"
    last_line = "C,3,\n" if unmatched == "keep" else ""
    assert project.delivered() == {"a.csv": f"account,n,owner\nA,1,Shop\nB,2,Farm\n{last_line}"}


@pytest.mark.slow
def test_discarding_the_refused_row_of_the_table_lets_the_unmatched_pass(project):
    project.write("table/t.csv", "code,owner\nA,Shop\nB,Farm,x\n")
    project.write("in/a.csv", "account,n\nC,3\n")
    project.run(*TABLE, READ, PARSE, OWNER | {"unmatched": "keep"}, *DELIVERY)
    (broken,) = [letter for letter in project.letters() if letter["step"] == "known"]
    project.command("dead-letters", "discard", ".", broken["id"])
    assert project.replay().status == "success"
    assert project.delivered() == {"a.csv": "account,n,owner\nC,3,\n"}


def test_a_table_of_only_new_files_drops_no_row_that_an_earlier_file_knew(project):
    project.write("table/1.csv", "code,owner\nA,Shop\n")
    project.write("in/a.csv", "account,n\nA,1\n")
    steps = [TABLE[0] | {"only_new": True}, TABLE[1], READ, PARSE, OWNER | {"unmatched": "drop"}, *DELIVERY]
    assert project.run(*steps).status == "success"
    project.write("table/2.csv", "code,owner\nB,Farm\n")
    (letter,) = letters(project.run())
    assert "read with `only_new`; to drop the row even so, set `table_is_complete`" in letter["message"]


def test_no_rows_give_no_rows(looked_up):
    assert column(looked_up("code,owner\nA,Shop\n", "account,n")) == []


def test_a_field_that_the_table_lacks_is_named(looked_up):
    result = looked_up("code,owners\nA,x\n", "account,n\nA,1")
    assert "has no field `owner`; did you mean `owners`?" in result.first_error


def test_an_unknown_table_is_refused_on_loading(project):
    assert "unknown step `nown`" in refusal(project, *TABLE, READ, PARSE, OWNER | {"table": "nown"})


def test_a_failed_table_is_named_and_no_file_counts_as_taken(project):
    project.write("in/a.csv", "account,n\nA,1\n")
    steps = [TABLE[0] | {"continue_on_error": True}, TABLE[1], READ | {"only_new": True}, PARSE, OWNER, *DELIVERY]
    assert step(project.run(*steps), "lookup").warnings == ["its table `known` is missing, since `table_file` failed"]
    project.write("table/t.csv", "code,owner\nA,Shop\n")
    assert project.run().status == "success"
    assert project.delivered() == {"a.csv": "account,n,owner\nA,1,Shop\n"}


@pytest.mark.slow
def test_one_replay_with_the_mended_table_resolves_the_letters_of_every_run(project):
    project.write("table/t.csv", "code,owner\nA,Shop\n")
    for name in "ab":
        project.write(f"in/{name}.csv", f"account,n\nA,{name}\nB,{name}\n")
        project.run(*TABLE, READ | {"only_new": True}, PARSE, OWNER, *DELIVERY)
    project.write("table/t.csv", "code,owner\nA,Shop\nB,Farm\n")
    assert len(project.letters()) == 2
    assert project.replay().status == "success"
    assert project.letters() == []
    assert project.delivered() == {f"{n}.csv": f"account,n,owner\nA,{n},Shop\nB,{n},Farm\n" for n in "ab"}


def test_a_fix_of_the_key_or_of_the_table_is_replayed(project):
    project.write("table/t.csv", 'code,owner\nA,Shop\nB,Farm,"x"\n')
    project.write("in/a.csv", "account,n\na,1\nB,2\n")
    project.run(*TABLE, READ, PARSE, OWNER, *DELIVERY)
    found = {(letter["step"], letter["line"]): letter for letter in project.letters()}
    project.fix(found["lookup", 2], account="A")
    project.fix(found["known", 3], owner="Barn")
    assert project.replay().status == "success"
    assert project.delivered() == {"a.csv": "account,n,owner\nA,1,Shop\nB,2,Barn\n"}
    assert project.letters() == []


def test_a_number_cell_stays_one(project):
    project.write("table/t.xlsx", workbook({"S": [["code", "rate"], [17, 1.25]]}))
    project.write("in/a.csv", "account,n\n17,1\n")
    contract = {"action": "validate", "fields": {"rate": {"type": "decimal", "decimal_mark": ","}}}
    result = project.run(TABLE[0], TABLE[1] | {"format": "xlsx"}, READ, PARSE, OWNER | {"take": "rate"}, contract)
    assert str(result.records("validate")["rate"][0]) == "1.25"
