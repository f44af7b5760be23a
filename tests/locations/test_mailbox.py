import json
from datetime import UTC, datetime, timedelta

import pytest

from noeva_dagster import load_pipeline
from noeva_dagster.runs.run import Services
from noeva_dagster.service.checks import Cursor, Service
from tests import servers
from tests.kills import killed
from tests.servers import mail
from tests.support import refusal

pytestmark = pytest.mark.slow

WRITE = {"action": "write", "to": "out"}
PARSE = {"action": "parse", "format": "csv"}
CHECK = {"action": "validate", "fields": {"n": "integer", "sender": "text", "subject": "text"}}
PER_FILE = {"action": "serialize", "format": "csv", "group_by": "_file", "file_name": "{{_file}}"}
AFTER = {"after": {"taken": "Done/Già", "refused": "Refused"}}
ONCE = {"retry": {"attempts": 1}}
MARCH = datetime(2026, 3, 2, 9, 30, tzinfo=UTC)


@pytest.fixture(scope="module")
def dovecot():
    with servers.imap_server() as new_account:
        yield new_account


@pytest.fixture
def account(dovecot, project):
    account = dovecot()
    project.keep(password=account.password)
    return account


def read(account, folder="", **options):
    return {"action": "read", "from": f"{account.url}/{folder}"} | account.options | options


def taken(project, *steps, **header):
    result = project.run(*steps, **header)
    assert result.status != "failure", result.steps
    return [name.split("_", 2)[2] for name in result.records("read")["name"]]


def wants_a_run(project):
    return Service(load_pipeline(project.path / "pipeline.yaml"), Services(), Cursor()).wants_a_run()


def reasons(project):
    return sorted((row["state"], row["why"]) for row in json.loads(project.command("files", ".", "--json").stdout))


def test_each_attachment_is_taken_once_and_nothing_is_marked(project, account):
    first = mail("one", {"a.csv": "1", "b.csv": "2"})
    account.send(first, mail("two", {"a.csv": "3"}), first)
    assert taken(project, read(account), WRITE) == ["a.csv", "b.csv", "a.csv"]
    assert taken(project) == []
    account.send(mail("three", {"a.csv": "3"}))
    assert taken(project) == ["a.csv"]
    assert sorted(project.delivered().values()) == ["1", "2", "3", "3"]
    with account.client() as box:
        assert [set(each.flags) - {"\\Recent"} for each in box.fetch(mark_seen=False)] == [set()] * 4


def test_new_numbers_on_the_server_change_nothing(project, account):
    def validity():
        with account.client() as box:
            return box.folder.status()["UIDVALIDITY"]

    account.send(mail("gone", {"a": "1"}), mail("kept", {"b": "2"}, **{"Message-ID": None}))
    assert taken(project, read(account), WRITE) == ["a", "b"]
    with account.client() as box:
        box.delete("1")
    before = validity()
    account.renumber()
    account.send(mail("new", {"c": "3"}))  # under the UID that `kept` had
    assert validity() != before
    assert taken(project) == ["c"]
    assert taken(project) == []


def test_a_check_downloads_no_mail_twice_and_none_that_is_filtered(project, account):
    account.send(
        mail("s", {"a.csv": "1"}), mail("s"), mail("s", {"a.pdf": ""}), mail("s", {"b.csv": ""}, "x@y.example")
    )
    project.define(read(account, match=r"^a\.csv$", sender="@Bank.example"), WRITE, trigger={"files": "read"})
    assert taken(project) == ["a.csv"]
    assert account.downloads() == 3
    assert not wants_a_run(project)
    assert taken(project) == []
    assert [why[:27] for state, why in reasons(project) if state == "ignored"] == [
        "does not fit `match`",
        "the mail does not fit `send",
        "the mail has no attachment",
    ]
    assert account.downloads() == 3
    account.send(mail("s", {"a.csv": "2"}))
    assert wants_a_run(project)
    assert wants_a_run(project)
    assert account.downloads() == 4
    assert taken(project) == ["a.csv"]
    assert taken(project, read(account, match="csv"), WRITE) == ["b.csv"]


def test_filters_in_a_folder_that_is_not_ascii(project, account):
    folder = 'Banche.Città "1" & più'
    account.send(mail("Estratto più recente", {"old": ""}), folder=folder, received=MARCH - timedelta(days=2))
    mails = mail("Estratto più recente", {"good": ""}), mail("Estratto", {"other": ""})
    account.send(
        *mails, mail("più", {"fake": ""}, "statements@bank.example.evil.example"), folder=folder, received=MARCH
    )
    filters = {"sender": ["statements@bank.example"], "subject": "più", "received_since": MARCH.date()}
    assert taken(project, read(account, folder.replace(".", "/"), **filters)) == ["good"]
    assert taken(project, read(account, folder.replace(".", "/"), received_since="1h")) == []


def test_files_come_in_the_order_of_receipt_and_wait_for_min_age(project, account):
    for hours in (3, 5, 0, 4):
        account.send(mail("s", {f"{hours}": ""}), received=datetime.now(UTC) - timedelta(hours=hours))
    assert taken(project, read(account, min_age="1h")) == ["5", "4", "3"]


def test_the_fields_reach_the_rows_and_survive_a_fix_and_a_replay(project, account):
    account.send(mail("März", {"conto_7.csv": "n,k\n1,a\n?,b\n"}), received=MARCH)
    step = read(account, match=r"^conto_(?P<account>\d)")
    first = project.run(step, PARSE, CHECK, PER_FILE, WRITE)
    fields = ("sender", "subject", "received", "account")
    assert first.records("parse").select(fields).row(0) == ("statements@bank.example", "März", MARCH, "7")
    with account.client() as box:
        box.delete("1")
    project.fix(*project.letters(), n="2")
    again = project.replay()
    assert again.records("parse").select(fields).equals(first.records("parse").select(fields))
    ((name, text),) = project.delivered().items()
    assert name.startswith("2026-03-02_")
    assert name.endswith("_conto_7.csv")
    assert [line[:30] for line in text.splitlines()[1:]] == [f"{n},statements@bank.example,März" for n in (1, 2)]


def test_an_empty_mailbox_and_a_failed_run(project, account):
    project.define(read(account, **AFTER), PARSE, CHECK, PER_FILE, WRITE, {"command": "test ! -e stop"})
    assert taken(project) == []
    account.send(mail("s", {"a.csv": "n,k\n1,a\n"}))
    project.write("stop", "")
    failed = project.run()
    assert failed.status == "failure"
    assert account.subjects() == ["s"]
    (project.path / "stop").unlink()
    result = project.run()
    assert result.status == "success"
    assert result.replayed == [failed.run_id]
    assert account.subjects() == []
    assert len(project.delivered()) == 1


def test_what_is_too_large_or_damaged_is_refused_once(project, account):
    cut = mail("s", {"cut.csv": "n" * 60}).as_bytes().rpartition(b"\n--")[0][:-10]
    account.send(mail("s", {"large.csv": "n" * 200}), cut, b"Content-Type: multipart/mixed\r\n\r\ntext")
    result = project.run(read(account, max_size="100B", match="csv"), WRITE)
    assert [text[:18] for text in result.refused()["message"]] == [
        "the file is larger",
        "the mail ends in t",
        "the mail cannot be",
    ]
    assert project.run().status == "success"
    assert project.replay(result.run_id).dead_letters == 3
    assert taken(project, read(account), WRITE) == ["large.csv"]


def test_a_copy_in_a_later_mail_is_left(project, account):
    account.send(mail("s", {"first.csv": "1"}), mail("s", {"b.csv": "1"}))
    assert taken(project, read(account, only_new="content", **AFTER), WRITE) == ["first.csv"]
    account.send(mail("s", {"c.csv": "1"}))
    assert taken(project) == []
    assert account.subjects() == []
    assert account.subjects("Done.Già") == ["s"] * 3


def test_a_mail_is_moved_once_all_its_attachments_are_done(project, account):
    good = "n,k\n1,a\n"
    bad = "n,k\n?,a\n"
    twice = mail("good", {"a.csv": good, "b.csv": good, "c.pdf": ""})
    account.send(twice, twice, mail("mixed", {"a.csv": good, "b.csv": bad, "c.csv": bad}), mail("chat"))
    project.run(read(account, match="csv", **AFTER), PARSE, CHECK, PER_FILE, WRITE, answers={"copy": "keep"})

    def places():
        return [account.subjects(folder) for folder in ("INBOX", "Done.Già", "Refused")]

    assert places() == [["chat"], ["good", "good"], ["mixed"]]
    with account.client("Refused") as box:
        box.move(box.uids(), "INBOX")
    assert taken(project) == ["b.csv", "c.csv"]
    assert places() == [["chat"], ["good", "good"], ["mixed"]]
    project.fix(project.letters()[0], n="1")
    project.replay()
    assert places() == [["chat"], ["good", "good"], ["mixed"]]
    project.fix(project.letters()[0], n="1")
    assert project.replay().warnings is None
    assert places() == [["chat"], ["good", "good", "mixed"], []]
    assert len(project.delivered()) == 5


def test_a_refused_mail_with_no_folder_stays_and_starts_no_run(project, account):
    account.send(mail("mixed", {"a.csv": "n,k\n1,a\n", "b.csv": "n,k\n?,a\n"}))
    project.run(read(account, after={"taken": "Done"}), PARSE, CHECK, trigger={"files": "read"})
    assert not wants_a_run(project)
    assert taken(project) == []
    assert account.subjects() == ["mixed"]


@pytest.mark.parametrize("abilities", ["", "IMAP4rev1 UIDPLUS", "IMAP4rev1"])
def test_a_move_expunges_no_other_mail(project, abilities):
    with servers.imap_server(f"imap_capability = {abilities}") as new_account:
        account = new_account()
        project.keep(password=account.password)
        account.send(mail("marked", {"a": "1"}), mail("new", {"b": "2"}))
        with account.client() as box:
            box.client.uid("STORE", "1", "+FLAGS", r"(\Deleted)")
        assert taken(project, read(account, **AFTER), WRITE) == ["b"]
        assert taken(project) == []
        only_marked = ["new"] * (abilities == "IMAP4rev1")
        assert account.subjects() == ["marked", *only_marked]
        assert account.subjects("Done.Già") == ["new"]


def test_a_move_that_the_server_refuses_is_a_warning(project, account):
    account.send(mail("s", {"a": "1"}))
    result = project.run(read(account, after={"taken": "~x//y"}), WRITE)
    assert result.status == "success"
    assert "the server says" in result.warnings[0]
    assert taken(project, read(account, **AFTER), WRITE) == []
    assert account.subjects() == []


@pytest.mark.parametrize("moment", [1, 2])
def test_the_next_run_finishes_the_moves_of_a_killed_one(project, account, moment):
    account.send(mail("one", {"a": "1", "b": "2"}), mail("two", {"a": "3"}))
    project.define(read(account, **AFTER), WRITE)
    killed("clients.imap:ImapFolder", "move", moment)
    account.renumber()
    assert taken(project) == []
    assert account.subjects() == []
    assert account.subjects("Done.Già") == ["one", "two"]


def test_a_mail_waits_for_every_step_that_reads_its_folder(project, account):
    account.send(mail("both", {"a.csv": "1", "b.pdf": "2"}), mail("one", {"a.csv": "3"}, "other@shop.example"))
    second = read(account, name="second", depends="none", match="pdf", sender="@bank.example")
    project.run(read(account, match="csv", **AFTER), WRITE, second | {"min_age": "1h"})
    assert account.subjects() == ["both"]
    result = project.run(read(account, match="csv", **AFTER), WRITE, second)
    assert [step.records_in for step in result.steps] == [0, 0, 1]
    assert account.subjects() == []


def test_a_dry_run_moves_nothing(project, account):
    account.send(mail("s", {"a": "1"}))
    project.define(read(account, **AFTER), WRITE)
    assert project.command("run", ".", "--dry-run").exit_code == 0
    assert account.subjects() == ["s"]
    assert taken(project) == ["a"]


def test_each_failure_names_its_cause_and_no_secret(project, account):
    def error(**options):
        return project.run(read(account, **ONCE) | options).steps[0].error

    assert "certificate is not trusted" in error(ca_file=None)
    assert "`ca_file` cannot be used" in error(ca_file="missing.pem")
    assert "doesn't exist: Nowhere" in error(**{"from": f"{account.url}/Nowhere"})
    account.send(mail("s", {"a": "x" * 200_000}))
    with servers.cutting_proxy(account.port, 50_000) as port:
        assert "connection was lost" in error(**{"from": f"imaps://127.0.0.1:{port}"})
    for wrong in ("a-wrong-secret", "a-wrong-secret\r\nx LOGOUT"):
        project.keep(password=wrong)
        assert f"refused the credentials of `{account.user}`" in error()
    assert "refused the credentials" in error(auth={"user": account.user, "token": "password"})
    stored = project.stored_bytes()
    assert b"a-wrong-secret" not in stored
    assert account.password.encode() not in stored


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"auth": None}, "needs `auth`"),
        ({"from": "imap://host"}, "did you mean `imaps`"),
        ({"from": "imaps://me:secret@host"}, "never part of a URL"),
        ({"only_new": False}, "taken once"),
        ({"recursive": True}, "one folder"),
        ({"sender": "bank.example"}, "neither an address"),
        ({"received_since": "yesterday"}, "expected a date"),
        ({"match": "(?P<sender>.*)"}, "has a field `sender`"),
        ({"after": {"taken": "inbox"}}, "that the files are read from"),
        ({"from": "in", "subject": "x"}, "only for a mailbox"),
    ],
)
def test_mistakes_are_refused_on_loading(project, options, cause):
    step = {"action": "read", "from": "imaps://host", "auth": {"user": "me", "password": "password"}}
    assert cause in refusal(project, step | options)


def test_a_param_cannot_hide_that_a_step_takes_only_new_files(project):
    step = {"action": "read", "from": "{{url}}", "auth": {"user": "me", "password": "password"}}
    assert "add `only_new: true`" in refusal(project, step, params={"url": "imaps://host"})
