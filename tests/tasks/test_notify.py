import json
import time

import pytest

from noeva_dagster import NoevaError, load_pipeline
from noeva_dagster.runs.run import Services
from noeva_dagster.service.checks import Cursor, Service
from noeva_dagster.state.console import keep_address
from noeva_dagster.state.home import Home
from tests.servers import http_server
from tests.support import NASTY, refusal

ROWS = [
    {"action": "read", "from": "in"},
    {"action": "parse", "format": "csv"},
    {"action": "validate", "fields": {"n": "integer"}},
]
FLAKY = {"command": "test ! -s why || { cat why >&2; date +%T.%N >&2; cat why >&2; exit 1; }"}


@pytest.fixture
def chat():
    """A server that takes messages. `notify` is a task that sends it one, and `said` lists one key of each."""

    def answer(request):
        if server.is_down or "down" in request.path:
            return 500, {}, ""
        return ""

    with http_server(answer) as server:
        server.is_down = False
        server.notify = {"action": "notify", "to": server.url.replace("http", "json") + "/"}
        server.said = lambda key: [json.loads(request.body)[key] for request in server.seen]
        yield server


def test_by_default_it_says_what_was_refused_what_to_do_and_where_to_look(project, chat):
    keep_address(Home.of(project.path).create(), "https://console.example")
    project.keep(CHAT=chat.notify["to"])
    project.write("in/a.csv", "n,k\n1,v\nx,v\ny,v\n")
    result = project.run(*ROWS, runbook="Ask the bank", hooks={"on_partial": {"action": "notify", "to": "CHAT"}})
    assert chat.said("title") == ["p: partial"]
    assert chat.said("type") == ["warning"]
    assert chat.said("message")[0].splitlines() == [
        f"Run {result.run_id[:8]} of p: partial, with 2 refused records.",
        "validate refused 2 records: n: not a number",
        "    such as a.csv, line 3: 'x'",
        "",
        "What to do: Ask the bank",
        "Details: https://console.example/projects/p",
    ]


def test_own_words_stay_text_and_one_address_does_not_stop_another(project, chat):
    down = chat.notify["to"] + "down/SECRET"
    task = chat.notify | {"to": [down, chat.notify["to"]], "text": "{{word}}", "retry": {"attempts": 2, "delay": "1ms"}}
    result = project.run(task, defaults={"word": NASTY})
    assert [request.path for request in chat.seen] == ["/down/SECRET", "/down/SECRET", "/"]
    assert chat.said("message")[-1] == NASTY
    assert "did not get to JSON" in result.first_error
    assert "SECRET" not in result.first_error


@pytest.mark.parametrize(
    ("to", "message"), [("nosuch://SECRET", "Apprise knows no such service"), ("me@example.com", "needs its server")]
)
def test_a_wrong_address_is_refused_on_loading(project, to, message):
    said = refusal(project, FLAKY, hooks={"on_failure": {"action": "notify", "to": to}})
    assert "hooks.on_failure.to[0]: " in said
    assert message in said
    assert "SECRET" not in said


def test_a_service_alerts_once_for_a_cause_and_again_when_it_recovers(project, chat):
    handlers = {"failure": [chat.notify | {"text": "broke: {{Error}}"}, "echo >> cleaned"]}
    project.define(FLAKY, schedule="@daily", handlers=handlers)

    def run(fails_with="", chat_is_down=False):
        project.write("why", f"{fails_with}\n" if fails_with else "")
        chat.is_down = chat_is_down
        project.run()

    run()
    run(fails_with="disk", chat_is_down=True)
    run(fails_with="disk")
    run(fails_with="disk")
    run(fails_with="net")
    run(chat_is_down=True)
    run()
    run()
    said = [text.partition(".")[0].rpartition(" ")[2] for text in chat.said("message")]
    assert said == ["disk", "disk", "net", "recovered", "recovered"]  # the first of each pair did not arrive
    assert (project.path / "cleaned").read_text() == "\n" * 4


def test_a_pipeline_that_is_run_by_hand_alerts_every_time(project, chat):
    project.write("why", "disk")
    for _ in range(2):
        project.run(FLAKY, hooks={"on_failure": chat.notify})
    assert chat.said("title") == ["p: failure"] * 2


def test_checks_that_fail_and_files_that_do_not_come_alert_once_each(project, chat):
    trigger = {"files": "read", "expect_every": "1h"}
    project.define(ROWS[0] | {"only_new": True}, trigger=trigger, hooks={"on_failure": chat.notify})
    cursor = Cursor()
    service = Service(load_pipeline(project.path), Services(), cursor)

    def after_an_hour():
        cursor.came_at -= 3600
        service.wants_a_run()
        service.wants_a_run()  # which must not alert again

    for _ in range(2):
        with pytest.raises(NoevaError):
            service.wants_a_run()
    (project.path / "in").mkdir()
    after_an_hour()
    project.write("in/a", "")
    assert service.wants_a_run()
    after_an_hour()  # a file that stays there has not come again
    project.run()
    time.sleep(0.01)
    service.wants_a_run()
    assert chat.said("title") == [
        "p: failure",
        "p: recovered",
        "p: overdue",
        "p: recovered",
        "p: overdue",
        "p: recovered",
    ]
    assert "no such file or folder" in chat.said("message")[0]
    assert "`expect_every` is 1h" in chat.said("message")[2]


def test_expecting_files_needs_a_hook_to_alert(project):
    assert "alerts nobody" in refusal(project, ROWS[0], trigger={"files": "read", "expect_every": "1h"})


def test_a_message_that_is_redirected_has_not_arrived(project):
    with http_server(lambda seen: "sign in" if seen.path == "/login" else (302, {"Location": "/login"}, "")) as server:
        address = server.url.replace("http", "json") + "/hook"
        notify = {"action": "notify", "to": address, "text": "hello"}
        assert "the message did not get to" in project.run(notify).first_error
        assert project.run(notify | {"to": f"{address}?redirect=yes"}).status == "success"
