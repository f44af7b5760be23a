import hashlib
import json
from decimal import Decimal
from pathlib import Path

import pytest

from noeva_dagster import DefinitionError, Input, Pipeline, Process, Read, Write, load_pipeline, run
from tests.formats.workbooks import workbook
from tests.support import letters, program, step

READ = {"action": "read", "files": {"a.txt": "one\n", "b.txt": "two\n"}}
ONE = {"action": "read", "files": {"a.txt": "one\n"}}
WRITE = {"action": "write", "to": "out"}
PARSE = {"action": "parse", "format": "csv"}


@pytest.fixture(autouse=True)
def no_folder_is_left(project):
    yield
    assert list(project.path.glob("work/*")) == []


def refusal(project, text, **options):
    result = project.run(ONE, program(text, **options))
    assert result.status == "partial"
    [letter] = letters(result)
    return letter


def test_files_go_there_and_back_with_subfolders_in_name_order(project):
    text = """mkdir -p uscita/z uscita/m/n; cp "$0" uscita/z/copy; touch uscita/m/n/deep uscita/m.txt uscita/.dot
        ln -s /etc/passwd uscita/link; ln -s /etc uscita/folder; mkfifo uscita/fifo; echo '{"n": 1.10}'"""
    options = {"record_args": ["ingresso/{{name}}"], "output_name": "{{stem}}/{{produced}}"}
    result = project.run(READ, program(text, **options), WRITE)

    first = result.records("process").row(0, named=True)
    assert first["name"] == "a.txt"
    assert first["summary"] == '{"n": 1.10}'
    assert first["files"] == ["a/.dot", "a/m.txt", "a/m/n/deep", "a/z/copy"]
    assert project.delivered()["b/z/copy"] == "two\n"
    assert len(project.delivered()) == 8
    assert step(result, "process").records_out == 2
    assert step(result, "write").records_in == 8


def test_an_input_in_the_output_folder_comes_back_untouched(project):
    project.run(READ, program("echo null", input="uscita/{{name}}"), WRITE)
    assert project.delivered() == READ["files"]


def test_an_output_folder_that_became_a_link_gives_nothing(project):
    result = project.run(ONE, program("rmdir uscita; ln -s ingresso uscita; echo 1"))
    assert result.records("process")["files"].to_list() == [[]]


@pytest.mark.slow
def test_a_large_file_streams_through_stdin_and_stdout(project):
    project.write("in/big.txt", "abc\n" * 1_000_000)
    project.run(
        {"action": "read", "from": "in"}, program("tr a-z A-Z", stdin=True, stdout={"file": "{{stem}}.up"}), WRITE
    )
    assert project.delivered() == {"big.up": "ABC\n" * 1_000_000}


def test_a_program_that_reads_stdin_finds_it_empty(project):
    assert project.run(ONE, program("wc -c")).records("process")["summary"].to_list() == ["0"]


def test_parse_takes_the_produced_files_and_a_rerun_settles_their_dead_letters(project):
    def run(rows):
        read = ONE | {"match": r"(?P<shop>\w+)"}
        return project.run(read, program(f"printf 'x,y\\n{rows}' > uscita/t.csv; echo 1"), PARSE)

    first = run("1,2\\n3\\n")
    assert first.records("parse").select("x", "shop", "_file").rows() == [("1", "a", "t.csv")]
    assert letters(first)[0]["state"] == "open"
    assert run("1,2\\n").status == "success"
    assert letters(first)[0]["state"] == "resolved"


def test_a_second_program_takes_the_files_of_the_first(project):
    second = program("rev", name="second", stdin=True, stdout={"file": "{{name}}"})
    project.run(READ, program("tr a-z A-Z", stdin=True, stdout={"file": "{{name}}"}), second, WRITE)
    assert project.delivered() == {"a.txt": "ENO\n", "b.txt": "OWT\n"}


def test_arguments_arrive_as_they_are(project):
    values = ["; rm -rf x", "$(touch ran) `touch ran`", "two  words", "a\nb", "", "{{run_id}} *", "-x"]
    rows = "v,n\n" + "".join(f'"{value}",{n}\n' for n, value in enumerate(values))
    text = """printf '%s|%s|%s' "$#" "$0" "$1" > uscita/seen; echo 1"""
    echo = program(text, "fixed $HOME", record_args=["{{v}}"], output_name="{{n}}")
    project.write("in/a.csv", rows)
    project.run({"action": "read", "from": "in"}, PARSE, echo, WRITE)
    assert list(project.delivered().values()) == [f"1|fixed $HOME|{value}" for value in values]


def test_a_program_sees_the_header_env_its_own_and_what_is_passed(project, monkeypatch):
    monkeypatch.setenv("PASSED", "p")
    shown = {"executable": "/usr/bin/env", "args": [], "stdout": {"file": "env"}, "pass_env": ["PASSED"]}
    project.run(ONE, program("", env={"B": 2}, **shown), WRITE, env={"A": True, "B": "header"})
    assert sorted(project.delivered()["env"].split()) == ["A=true", "B=2", "PASSED=p"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["../x", "/etc/x", "a\\b", "a//b", "a/../b", "a/", "x" * 300])
def test_a_bad_input_name_refuses_the_record(project, name):
    result = project.run(ONE, program("echo 1", input="{{where}}"), params={"where": name}, defaults={"where": ""})
    assert letters(result)[0]["code"] == "bad_input_name"


def test_a_failure_keeps_the_end_of_stderr_and_none_of_its_files(project):
    text = 'echo SECRET; touch uscita/$0; [ $0 = b ] || { seq 2000 >&2; echo "it é broke" >&2; exit 3; }'
    result = project.run(READ, program(text, record_args=["{{stem}}"], stdout={"file": "printed"}), WRITE)
    [letter] = letters(result)
    assert letter["code"] == "exit_code"
    assert letter["message"] == "the program exited with code 3: it é broke"
    assert letter["details"]["exit_code"] == 3
    assert letter["details"]["signal"] is None
    assert letter["file"] == "a.txt"
    assert len(letter["details"]["stderr"]) == 2000
    assert list(project.delivered()) == ["b", "printed"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "options", "code", "said"),
    [
        ("kill -9 $$", {}, "signal", "SIGKILL"),
        ("sleep 60", {"timeout_ms": 50}, "timeout", "50 ms"),
        ("true", {}, "invalid_json", "empty"),
        ("echo SECRET", {}, "invalid_json", "line 1"),
        ("""echo '{} "SECRET"'""", {}, "invalid_json", "Extra data"),
        ("echo NaN", {}, "invalid_json", "not finite"),
        (r"printf 'SECRET\377'", {}, "invalid_json", "UTF-8"),
        ("yes [ | head -c 900000", {}, "invalid_json", "nested"),
        ("yes SECRET", {}, "stdout_too_large", "1,000,000"),
        (r"touch 'uscita/a\b'; echo 1", {}, "bad_output_name", "not safe"),
        (r"touch uscita/$(printf '\377'); echo 1", {}, "bad_output_name", "not safe"),
        ("echo {}", {"summary": {"fields": {"n": "integer"}}}, "invalid_summary", "n: missing"),
        ("""echo '"SECRET"'""", {"summary": {"fields": {"n": "text"}}}, "invalid_summary", "not a JSON object"),
        ("""echo '{"n": "SECRET"}'""", {"summary": {"fields": {"n": "integer"}}}, "invalid_summary", "n: not a"),
        ("""echo '{"n": "SECRET"}'""", {"summary": {"fields": {"n": "list"}}}, "invalid_summary", "n: not a list"),
        ("""echo '{"n": ["SECRET"]}'""", {"summary": {"fields": {"n": "text"}}}, "invalid_summary", "single"),
        ("""echo '{"n": 1.005}'""", {"summary": {"fields": {"n": "decimal"}}}, "invalid_summary", "n: "),
        ("""echo '{"n": "SECRET", "SECRET": 1}'""", {"summary": {"model": "m:M"}}, "invalid_summary", "n: value"),
    ],
)
def test_each_fault_has_its_code_and_stdout_never_shows(project, text, options, code, said):
    project.write(
        "m.py",
        "import pydantic\nclass M(pydantic.BaseModel, extra='forbid'):\n    n: str\n"
        "    @pydantic.field_validator('n')\n    def check(n): raise ValueError(n)",
    )
    letter = refusal(project, text, **options)
    assert letter["code"] == code, letter["message"]
    assert said in letter["message"]
    assert "SECRET" not in str(letter)


def test_a_summary_that_meets_its_contract_passes(project):
    fields = {"a": "list", "b": "decimal", "c": "date", "d": {"type": "boolean", "one_of": [True]}, "e": "integer"}
    text = """echo '{"a": [], "b": 1.5e1, "c": "2026-01-31", "d": true, "e": 7, "more": {}}'"""
    assert project.run(ONE, program(text, summary={"fields": fields})).status == "success"


def test_a_file_that_is_no_program_is_start_failed(project):
    project.write("tool", "#!/bin/sh\r\necho 1\r\n").chmod(0o755)
    letter = refusal(project, "", executable="./tool")
    assert letter["code"] == "start_failed"
    assert "CRLF" in letter["message"]


def test_a_missing_executable_is_said_once(project):
    result = project.run(READ, program("", executable="sh", pass_env=[]))
    assert result.status == "failure"
    assert result.dead_letters == 0
    assert "pass_env: [PATH]" in step(result, "process").error


def test_sha256_pins_the_executable(project):
    right = hashlib.sha256(Path("/bin/sh").read_bytes()).hexdigest()
    assert project.run(ONE, program("echo 1", sha256=right)).status == "success"
    assert right in step(project.run(ONE, program("echo 1", sha256="a" * 64)), "process").error


def test_retry_is_for_each_record_and_in_a_new_folder(project):
    text = '[ -e dirty ] && exit 9; touch dirty; echo $1 >> "$0"; [ $(grep -c $1 "$0") = 2 -o $1 = b ] && echo 1'
    log = project.path / "log"
    retried = program(text, str(log), record_args=["{{stem}}"], retry={"attempts": 3, "delay": "1ms"})
    assert project.run(READ, retried).status == "success"
    assert log.read_text().split() == ["a", "a", "b"]


def test_without_dead_letters_the_first_failure_stops_the_launches(project):
    log = project.path / "log"
    result = project.run(READ, program('echo x >> "$0"; exit 4', str(log)), WRITE, dead_letters=None)
    assert result.status == "failure"
    assert log.read_text() == "x\n"
    assert step(result, "process").error == "a.txt: the program exited with code 4"


def test_caught_files_can_be_delivered_elsewhere(project):
    caught = program("[ $0 = a ] && echo 1", record_args=["{{stem}}"], on_error="catch")
    result = project.run(READ, caught, WRITE | {"depends": ["process.catch"]})
    assert result.status == "success"
    assert project.delivered() == {"b.txt": "two\n"}


def test_records_overlap_up_to_concurrency_and_keep_their_order(project):
    files = {"action": "read", "files": dict.fromkeys("abcdefgh", "")}
    text = """cd "$0"; touch $1; [ $1 = a ] && while [ ! -e h ]; do sleep .01; done; echo "[\\"$1\\"]" """
    result = project.run(files, program(text, str(project.path), record_args=["{{name}}"], concurrency=2))
    assert list(map(json.loads, result.records("process")["summary"])) == [[name] for name in "abcdefgh"]


def test_a_transform_gets_the_summary_as_a_document(project):
    project.write("own.py", "def each(record):\n    return record | {'twice': record['summary']['n'] * 2}")
    twice = {"action": "transform", "each": "own:each"}
    result = project.run(ONE, program("""echo '{"n": 1.10}'"""), twice, twice | {"name": "again"})
    assert result.records("again").select("twice", "summary").rows() == [(Decimal("2.20"), '{"n": 1.10}')]


def test_python_functions_give_the_input_and_make_the_next_record(project):
    def lay_out(record):
        assert record["name"] != "b.txt", "not this one"
        return Input({"in/x": record.read_bytes(), "in/y": "and more\n"}, ["in/x", "in/y"])

    def merge(record, produced):
        return {"source": record["name"], "lines": produced.summary, "text": produced.files["both"].decode()}

    options = program('cat "$@" | tee uscita/both | wc -l', "sh", name="joined", input=lay_out, merge=merge)
    steps = [Read(name="read", **READ), Process(**options), Write(name="write", to="out")]
    result = project.run(pipeline=Pipeline(name="p", dead_letters="dead", steps=steps))

    assert result.records("joined").select("source", "lines", "text").rows() == [("a.txt", 2, "one\nand more\n")]
    assert project.delivered() == {"both": "one\nand more\n"}
    assert "not this one" in letters(result)[0]["message"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"executable": ""}, "executable"),
        ({"executable": "{{tool}}"}, "cannot hold a placeholder"),
        ({"timeout_ms": 0}, "timeout_ms"),
        ({"timeout_ms": 1.5}, "timeout_ms"),
        ({"timeout_ms": True}, "timeout_ms"),
        ({"pass_env": ["A-B"]}, "variable"),
        ({"env": {"1A": "x"}}, "variable"),
        ({"args": ["{{name}}"]}, "unknown placeholder `name`"),
        ({"output_dir": "../x"}, "output_dir"),
        ({"summary": {"model": "nowhere:M"}}, "summary.model"),
        ({"summary": {"fields": {"n": "text"}}, "stdout": {"file": "x"}}, "no summary"),
    ],
)
def test_a_wrong_configuration_is_refused_on_loading(project, options, message):
    with pytest.raises(DefinitionError, match=message):
        load_pipeline(project.define(ONE, program("", **options), params={"tool": "x"}))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"on_error": "fail"}, {"merge": "own:merge"}], ids=str)
def test_shards_give_what_one_gives_and_launch_each_record_once(project, options):
    project.write("own.py", "def merge(record, produced): return {'made': produced.files[record['name']].decode()}")
    script = 'echo "$1" >> "$0"; test "$1" != c && echo "$1" > "uscita/$1" && echo 1'
    results = []
    for shards in (1, 3):
        log = project.path / f"launched-{shards}"
        sharded = program(script, str(log), record_args=["{{name}}"], shards="{{shards}}", **options)
        project.define({"action": "read", "files": dict.fromkeys("abcdefg", "")}, sharded, params={"shards": 1})
        result = run(project.path, {"shards": shards})
        report = result.steps[1].model_dump(exclude={"elapsed_ms", "progress"})
        passed = None
        if result.status != "failure":
            passed = [result.records(name).to_dicts() for name in ("process", "process.files")]
        results.append((result.status, report, passed, result.refused().drop("run_id", "at").to_dicts()))
    assert results[0] == results[1]
    assert log.read_text().split()[:4] == list("adgb")
    assert len(set(log.read_text().split())) == len(log.read_text().split())


@pytest.mark.slow
def test_stdout_can_be_ignored_however_much_it_is(project):
    result = project.run(ONE, program("yes | head -c 3000000; echo x > uscita/x", stdout="ignore"), WRITE)
    assert result.status == "success"
    assert project.delivered() == {"x": "x\n"}
    assert result.records("process")["summary"].to_list() == [None]


def skips_the_second_file(**options):
    return program('grep -q one ingresso/* && echo x > uscita/x; echo "{}"', **options)


def test_a_program_that_leaves_nothing_for_the_next_step_is_refused(project):
    result = project.run(READ, skips_the_second_file(), WRITE)
    [warning] = step(result, "process").warnings
    assert "b.txt. `min_files: 0` accepts that" in warning
    assert [(letter["file"], letter["code"]) for letter in letters(result)] == [("b.txt", "too_few_files")]


@pytest.mark.parametrize("steps", [[skips_the_second_file()], [skips_the_second_file(min_files=0), WRITE]])
def test_a_program_may_leave_nothing_if_no_step_takes_its_files_or_min_files_allows_it(project, steps):
    result = project.run(READ, *steps)
    assert step(result, "process").warnings is None
    assert letters(result) == []


def test_a_refusal_that_min_files_asks_for_needs_no_warning(project):
    result = project.run(READ, skips_the_second_file(min_files=1), WRITE)
    assert step(result, "process").warnings is None
    assert [(letter["file"], letter["code"]) for letter in letters(result)] == [("b.txt", "too_few_files")]


def test_a_timeout_is_a_duration_or_milliseconds_and_one_is_required(project):
    slow = {key: value for key, value in program("sleep 30").items() if key != "timeout_ms"}
    result = project.run(ONE, slow | {"timeout": "{{limit}}"}, defaults={"limit": "0.07s"})
    assert letters(result)[0]["message"] == "the program timed out after 70 ms"
    for options, message in (({}, "`timeout` is required"), ({"timeout": "1s", "timeout_ms": 5}, "give either")):
        with pytest.raises(DefinitionError, match=message):
            project.run(ONE, slow | options)


@pytest.mark.parametrize(
    ("option", "said"), [("input", "`input` must return an `Input`"), ("merge", "must return the record as a dict")]
)
def test_a_python_function_that_returns_the_wrong_thing_is_named(project, option, said):
    process = Process(**program("echo 1", name="process", **{option: lambda *_: "text"}))
    result = project.run(pipeline=Pipeline(name="p", steps=[Read(name="read", **ONE), process]))
    assert said in result.first_error


def test_a_field_of_the_rows_is_not_replaced_by_the_summary(project):
    assert "already have a field `summary`" in project.parse("id,summary\n1,a\n", program("echo 1")).first_error


def test_a_workbook_that_a_program_made_can_be_parsed(project):
    project.write("in/a.xlsx", workbook({"S": [["id", "n"], ["a", 1]]}))
    steps = program("cp ingresso/* uscita/; echo 1"), {"action": "parse", "format": "xlsx"}
    assert project.run({"action": "read", "from": "in"}, *steps).records("parse").select("id", "n").rows() == [
        ("a", "1")
    ]
