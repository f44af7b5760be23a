import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from noeva_dagster.security.vault import new_key
from tests.support import letters, needs, outputs, program, step

SECRET = "correct-horse"


@pytest.mark.slow
def test_the_commands_keep_list_and_remove(project):
    assert project.command("vault", "init").exit_code == 0
    identity = Path(os.environ["NOEVA_VAULT_IDENTITY_FILE"])
    assert identity.stat().st_mode & 0o777 == 0o600
    project.noeva("vault", "set", "token", input=f"{SECRET}\n")
    public = project.command("vault", "set", "key", "--new-key").stdout
    assert project.command("vault", "list").stdout == f"key  {public}token\n"
    measure = {"command": 'printf %s "$T" | wc -c', "secrets": {"T": "token"}, "output": "N"}
    assert outputs(project.run(measure)) == [str(len(SECRET))]
    project.command("vault", "remove", "token")
    assert "the vault has no `token`" in project.run().steps[0].error
    identity.write_text(new_key())
    assert "another vault identity" in project.command("vault", "list").stderr


def test_the_identity_may_come_from_the_environment_and_never_lives_in_the_home(project, monkeypatch):
    monkeypatch.setenv("NOEVA_VAULT_IDENTITY_FILE", ".noeva/identity")
    assert "inside the project or its home" in project.command("vault", "init").stderr
    monkeypatch.setenv("NOEVA_VAULT_IDENTITY", new_key())
    project.keep(token=SECRET)
    assert "AGE-SECRET" not in outputs(project.run({"command": "env", "secrets": ["token"], "output": "E"}))[0]


@pytest.mark.slow
def test_a_secret_reaches_one_child_and_shows_nowhere(project):
    project.keep(token=SECRET)
    # It prints the secret in two halves, on both streams. `${T%-*}` is the first half.
    split = "printf ${T%-*}; printf ${T%-*} >&2; sleep 0.2; echo -horse; echo -horse >&2; exit 1"
    project.define(
        {"command": split, "secrets": {"T": "token"}, "output": "SAID", "continue_on_error": True},
        {"command": 'echo "[$T]"', "output": "OTHER"},
        {"action": "read", "files": {"good": "", "bad": ""}},
        program('test -e ingresso/good && echo "\\"$T\\"" || { echo "$T" >&2; exit 1; }', secrets={"T": "token"}),
    )
    ran = project.noeva("run", "pipeline.yaml")
    first, second, *_ = json.loads(ran.stdout)["steps"]
    assert first["output"] == "***"
    assert first["error"] == "exited with code 1: ***"
    assert second["output"] == "[]"
    assert SECRET.encode() not in project.stored_bytes() + (ran.stdout + ran.stderr).encode()


def test_a_secret_in_a_refused_record_is_masked(project):
    project.keep(token=SECRET)
    (letter,) = letters(project.parse(f"a,b\n{SECRET},1\n", {"action": "validate", "fields": {"a": "integer"}}))
    assert letter["record"]["a"] == "***"
    assert "'***'" in letter["message"]


def test_an_export_reaches_later_tasks_of_every_pipeline(project):
    say = "printf 'a\\n::set-'; sleep 0.1; printf 'env TOKEN=%s\\n::set-env PATH=/x\\nb ::set-env TOKEN=c' correct-$0"
    first = project.run({"command": ["sh", "-c", say, "horse"], "exports": ["TOKEN"], "output": "O"}).steps[0]
    assert first.output == "a\nb ::set-env TOKEN=c"
    assert len(first.warnings) == 1
    assert outputs(project.run({"command": "echo $TOKEN ${#TOKEN}", "output": "O"}, name="other")) == ["*** 13"]
    assert SECRET.encode() not in project.stored_bytes()


def test_a_misspelt_export_fails_instead_of_leaving_the_old_value(project):
    result = project.run({"command": "echo ::set-env TOKN=fresh", "exports": ["TOKEN"]})
    assert "sets `TOKN`, which `exports` does not name, and not `TOKEN`" in result.first_error


def through_cat(source, target, stdin=None, stdout=None):
    return {"command": ["cat"], "stdin": {"file": source, "key": stdin}, "stdout": {"file": target, "key": stdout}}


def test_files_open_with_the_real_age_and_the_other_way_round(project):
    needs(shutil.which("age"), "age")
    subprocess.run(["age-keygen", "-o", "key"], check=True, capture_output=True)
    public = subprocess.check_output(["age-keygen", "-y", "key"], text=True).strip()
    project.keep(key=(project.path / "key").read_text(), public=public)
    content = project.write("plain", os.urandom(300_000)).read_bytes()
    subprocess.run(["age", "-r", public, "-o", "theirs.age", "plain"], check=True)
    outputs(
        project.run(through_cat("plain", "ours.age", stdout="public"), through_cat("theirs.age", "opened", stdin="key"))
    )
    assert subprocess.check_output(["age", "-d", "-i", "key", "ours.age"]) == content == Path("opened").read_bytes()


@pytest.fixture
def encrypted(project):
    project.keep(key=new_key())
    project.write("plain", SECRET * 20_000)
    project.run(through_cat("plain", "in/whole", stdout="key"))
    whole = (project.path / "in/whole").read_bytes()
    project.write("in/cut", whole[:-20])
    project.write("in/altered", whole[:200_000] + bytes([whole[200_000] ^ 1]) + whole[200_001:])


@pytest.mark.parametrize("name", ["cut", "altered"])
@pytest.mark.parametrize("command", ["cat", "head -c 1"])
def test_a_damaged_input_fails_a_command_and_replaces_nothing(project, encrypted, name, command):
    project.write("out/a", "old")
    result = project.run(through_cat(f"in/{name}", "out/a", stdin="key") | {"command": command})
    assert "cut short, altered" in result.steps[0].error
    assert project.delivered() == {"a": "old"}


def test_with_a_key_at_both_ends_no_plain_text_touches_the_disk(project, encrypted):
    check = f"cat; ! grep -rq {SECRET} .."
    both = program(check, stdin={"key": "key"}, stdout={"file": "{{name}}.age", "key": "key"})
    result = project.run({"action": "read", "from": "in"}, both, {"action": "write", "to": "out"})
    assert [(letter["file"], letter["code"]) for letter in letters(result)] == [
        ("altered", "unreadable_file"),
        ("cut", "unreadable_file"),
    ]
    assert step(result, "write").records_out == 1
    assert SECRET.encode() not in project.stored_bytes()
    project.run(through_cat("out/whole.age", "opened", stdin="key"))
    assert Path("opened").read_text() == SECRET * 20_000


def test_an_identity_file_may_hold_several_keys(project, monkeypatch):
    old, new = new_key(), new_key()
    monkeypatch.setenv("NOEVA_VAULT_IDENTITY", old)
    project.keep(old=old, both=f"# {new_key()}\n{new}\r\n\n# the one before\n{old}\n")
    monkeypatch.setenv("NOEVA_VAULT_IDENTITY", f"{new}\n{old}")
    project.write("plain", "text")
    there_and_back = [
        through_cat("plain", "a", stdout="old"),
        through_cat("a", "b", stdin="both"),
        through_cat("b", "c", stdout="both"),
        through_cat("c", "d", stdin="old"),
    ]
    outputs(project.run(*there_and_back))
    assert (project.path / "d").read_text() == "text"
    project.keep(changed="so that the first key now locks it")
    monkeypatch.setenv("NOEVA_VAULT_IDENTITY", new)
    name, *public_keys = project.command("vault", "list").stdout.splitlines()[0].split()
    assert name == "both"
    assert len(public_keys) == 2
