import sqlite3
import threading
import time

import dagster as dg
import pytest
import redis

from noeva_dagster import NoevaError, load_definitions, load_pipeline
from noeva_dagster.locations.local_source import LocalSource
from noeva_dagster.runs.run import Services
from noeva_dagster.service.checks import Cursor, Service
from noeva_dagster.service.listeners import watch_folder, watch_list
from noeva_dagster.service.listening import Debouncer
from noeva_dagster.state.check_requests import CheckRequests
from noeva_dagster.state.home import Home
from tests.servers import redis_server
from tests.support import free_port, refusal, wait_for

READ = {"action": "read", "from": "in"}


def service(project, step=None, **trigger):
    definition = project.define(step or {"command": "true"}, trigger=trigger)
    return Service(load_pipeline(definition), Services(), Cursor())


def test_every_check_must_hold_and_none_leaves_a_trace(project):
    project.write("checks.py", "import os\ndef ready():\n    return os.path.exists('function')")
    (project.path / "in").mkdir()
    database = sqlite3.connect("erp.db", isolation_level=None)
    database.execute("create table t (a)")
    query = {"url": "sqlite:///erp.db", "sql": "select a from t"}
    checked = service(project, READ, files="read", command="test -f command", query=query, function="checks:ready")
    assert not checked.wants_a_run()
    assert checked.cursor.reason == "no new file"

    project.write("in/a", "")
    assert not checked.wants_a_run()
    assert checked.cursor.reason == "the check `command` does not hold"

    project.write("command", "")
    assert not checked.wants_a_run()
    assert checked.cursor.reason == "the check `query` does not hold"

    database.execute("insert into t values (null)")
    assert not checked.wants_a_run()
    assert checked.cursor.reason == "the check `function` does not hold"

    project.write("function", "")
    assert checked.wants_a_run()
    assert Home.of(project.path).operations.executions() == []
    assert not (project.path / ".noeva/store").exists()


@pytest.mark.parametrize("check", ["no-such-program", {"command": "sleep 9", "timeout_ms": 50}])
def test_a_check_that_cannot_answer_is_an_error(project, check):
    with pytest.raises(NoevaError, match="the check `command` failed"):
        service(project, command=check).wants_a_run()


def test_files_already_taken_are_not_read_again(project, monkeypatch):
    project.write("in/a", "one")
    checked = service(project, READ, files="read")
    project.run()
    project.write("in/a", "one")
    time.sleep(0.05)
    assert not checked.wants_a_run()
    monkeypatch.delattr(LocalSource, "chunks")
    assert not checked.wants_a_run()


def test_untaken_files_are_tried_again_after_a_growing_pause(project):
    project.write("in/a", "")
    checked = service(project, READ, files="read", every="1h")
    pauses = []
    for _ in range(3):
        assert checked.wants_a_run() is True
        assert checked.wants_a_run() is False
        pauses.append(round(checked.next_check - time.time(), -1))
        checked.cursor.paused_until = 0
    assert pauses == [30, 60, 120]
    assert checked.wants_a_run()
    project.write("in/b", "")
    assert checked.wants_a_run()


def test_a_check_is_due_when_asked_for_or_when_a_file_is_old_enough(project):
    project.write("in/a", "")
    checked = service(project, READ | {"min_age": "1m"}, files="read", every="1h")
    assert checked.is_due() is True
    assert checked.wants_a_run() is False
    assert checked.is_due() is False
    assert 50 < checked.next_check - time.time() <= 60
    project.command("poke", "p", "--delay", "1m")
    assert not checked.is_due()
    project.command("poke", "p")
    project.command("poke", "pipeline.yaml")
    assert checked.is_due() is True
    assert checked.is_due() is False


def test_a_burst_asks_once_after_its_delay(project):
    asks = CheckRequests(Home.of(project.path), "p")
    burst = Debouncer(asks, delay=0.3)
    for _ in range(100):
        burst.notice()
    burst.ask_if_over()
    assert not asks.take_due()
    wait_for(lambda: burst.ask_if_over() or asks.take_due())
    burst.ask_if_over()
    assert not asks.take_due()


@pytest.fixture
def listen():
    """Starts a listener, and returns a function that waits for its next notice and tells whether one came."""
    noticed = threading.Event()
    stopped = threading.Event()

    def is_noticed(seconds=20):
        has_come = noticed.wait(seconds)
        noticed.clear()
        return has_come

    def start(listener, *arguments):
        threading.Thread(target=listener, args=(*arguments, noticed.set, stopped), daemon=True).start()
        return is_noticed

    yield start
    stopped.set()


def test_a_folder_is_watched_once_it_exists_and_reading_it_is_no_event(project, listen):
    is_noticed = listen(watch_folder, project.path / "in")
    file = project.write("in/a", "x")
    assert is_noticed()
    is_noticed(0.3)
    file.read_text()
    assert not is_noticed(0.3)
    file.rename("in/b")
    assert is_noticed()


@pytest.mark.slow
def test_a_redis_list_is_listened_to_again_after_it_was_down(listen):
    port = free_port()
    url = f"redis://127.0.0.1:{port}/0"
    with redis_server(port):
        is_noticed = listen(watch_list, url, "wake", None)
        redis.Redis.from_url(url).rpush("wake", "x")
        assert is_noticed()
    with redis_server(port):
        redis.Redis.from_url(url).rpush("wake", "x")
        assert is_noticed()


@pytest.mark.slow
def test_schedules_and_sensors_are_on_and_a_broken_definition_stops_no_other(project):
    project.define(
        {"command": "true"},
        schedule={"cron": "0 6 * * mon-fri", "timezone": "Europe/Rome"},
        trigger={"command": "false"},
    )
    project.write("broken/pipeline.yaml", "name: [")
    definitions = load_definitions(project.path)
    schedule, sensor = definitions.resolve_schedule_def("p_schedule"), definitions.resolve_sensor_def("p_trigger")
    assert schedule.default_status.value == "RUNNING"
    assert sensor.default_status.value == "RUNNING"
    assert schedule.execution_timezone == "Europe/Rome"
    assert dg.AssetKey(["not_loaded", "broken_pipeline_yaml"]) in definitions.resolve_all_asset_keys()
    with dg.instance_for_test() as instance:
        assert len(schedule.evaluate_tick(dg.build_schedule_context(instance)).run_requests) == 1
        assert sensor(dg.build_sensor_context(instance)).skip_message.startswith("the check `command` does not hold")


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"schedule": "61 * * * *"}, "`61` is not a minute"),
        ({"schedule": {"cron": "@daily", "timezone": "Rome"}}, "unknown time zone"),
        ({"trigger": {"every": "1m"}}, "give a check"),
        ({"trigger": {"files": "reed"}}, "did you mean `read`"),
        ({"trigger": {"function": "nowhere:go"}}, "cannot import `nowhere`"),
    ],
)
def test_a_wrong_service_is_refused_on_loading(project, header, message):
    assert message in refusal(project, READ, **header)


def test_a_request_without_a_delay_is_due_at_once(project):
    asks = CheckRequests(Home.of(project.path), "p")
    for _ in range(50):
        asks.add()
        assert asks.take_due()
