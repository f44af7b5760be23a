import json
import threading
from itertools import pairwise

import pytest

from tests.support import program

EVENTS = "/api/projects/{}/pipeline/events"


def events(response):
    """Yields the id and the state of each server-sent event."""
    for line in response.iter_lines():
        name, _, value = line.partition(": ")
        if name == "id":
            event_id = value
        elif name == "data":
            yield event_id, json.loads(value)


def test_a_run_that_has_ended_shows_each_stage_with_its_counts(project, console):
    project.run({"action": "read", "files": {"a.csv": "n,m\n1,a\n2\n"}}, {"action": "parse", "format": "csv"})
    with console.stream("GET", EVENTS.format("p")) as response:
        _, state = next(events(response))
    fetching, parsing = state["stages"]
    assert fetching["state"] == "done"
    assert parsing["rows"] == [
        {"name": "read", "state": "done", "share": 1, "details": ["parse: 2 in, 1 out, 1 refused"]}
    ]


@pytest.mark.slow
def test_bars_never_move_backwards_and_end_complete(project, console):
    files = {"action": "read", "files": dict.fromkeys("abcdef", "")}
    project.define(
        files,
        program("sleep 0.25; touch uscita/$0; echo 1", record_args=["{{name}}"]),
        {"action": "write", "to": "out"},
    )
    running = threading.Thread(target=project.run)
    seen = []
    with console.stream("GET", EVENTS.format("p")) as response:
        for _, state in events(response):
            if state["status"] is None:
                running.start()
                continue
            seen.append({stage["name"]: stage["share"] for stage in state["stages"]})
            if state["status"] != "running":
                break
    running.join()
    assert seen[-1] == {"fetch": 1, "rules": 1, "export": 1}
    assert any(0 < shares["rules"] < 1 and shares["export"] == 0 for shares in seen)
    assert all(before[name] <= after[name] for before, after in pairwise(seen) for name in before)


@pytest.mark.slow
def test_a_late_visitor_sees_a_failed_source_and_a_reconnect_gets_only_news(shop, console):
    shop.run()
    (shop.path / "sources/prices.json").unlink()
    shop.run()
    with console.stream("GET", EVENTS.format("product_feed")) as response:
        last_id, state = next(events(response))
    stages = {stage["name"]: stage for stage in state["stages"]}
    assert list(stages) == ["fetch", "parse", "merge", "rules", "export"]
    assert [(row["name"], row["state"]) for row in stages["fetch"]["rows"]] == [
        ("products_file", "done"),
        ("prices_file", "failed"),
        ("stock_file", "done"),
        ("types_file", "done"),
    ]
    assert stages["fetch"]["state"] == "failed"
    assert stages["parse"]["rows"][1]["state"] == "skipped"
    assert [name for name, stage in stages.items() if stage["share"] == 1] == ["merge", "rules", "export"]

    with console.stream("GET", EVENTS.format("product_feed"), headers={"Last-Event-ID": last_id}) as response:
        later = shop.run()
        assert next(state for _, state in events(response))["run_id"] == later.run_id
    assert console.get(EVENTS.format("none")).status_code == 404


@pytest.mark.slow
def test_a_double_click_makes_one_run_and_another_request_meanwhile_is_told_to_wait(project, console):
    project.define({"command": "until test -e go; do sleep 0.05; done", "timeout": "1m"})
    try:
        first_click = console.post("/projects/p/run")
        second_click = console.post("/projects/p/run")
        replay = console.post("/projects/p/replay")
    finally:
        project.write("go", "")
    assert "Another run is under way" not in first_click.text
    assert "Another run is under way" not in second_click.text
    assert "Another run is under way" in replay.text
    with console.stream("GET", EVENTS.format("p")) as response:
        assert next(state for _, state in events(response) if not state["launched"])["status"] == "success"
    assert len(json.loads(project.command("runs", "--json").stdout)) == 1
