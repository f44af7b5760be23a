"""`make cluster` runs these. They share one database, one broker and two workers."""

import base64
import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack

import dagster as dg
import lxml.html
import pytest

from noeva_dagster.console.runs.progress import ProgressReader
from noeva_dagster.console.workspace import Workspace
from noeva_dagster.orchestration.workspace import open_instance
from noeva_dagster.state.home import Home
from noeva_dagster.state.tables import metadata
from tests.cluster.support import configure, kill, worker
from tests.formats.statements import as_mt940
from tests.servers import console_of, imap_server, mail, postgres, redis_server
from tests.support import ROOT, Project, free_port, is_alive, pids_in, program

pytestmark = pytest.mark.slow

READ = {"action": "read", "from": "in", "only_new": True}
WRITE = {"action": "write", "to": "out"}
HOLD = {"name": "hold", "command": "echo $$ $PPID >> pids; while test -f hold; do sleep 0.05; done", "timeout_ms": 0}


class Cluster(Project):
    def pipeline(self, name, *steps, **header):
        """Defines it in a folder of its own, with one input file."""
        pipeline = Project(self.path / "assets" / name)
        pipeline.write("in/a.txt", "a")
        pipeline.define(*steps, name=name, **header)
        return pipeline

    def rows(self, name):
        return Home.of(self.path).operations.executions(pipeline=name)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    with ExitStack() as cluster.stack, pytest.MonkeyPatch.context() as patch:
        for name in ("NOEVA_HOME", "DAGSTER_HOME", "NOEVA_VAULT_IDENTITY"):
            patch.delenv(name, raising=False)
        patch.setenv("NOEVA_VAULT_IDENTITY_FILE", f"{cluster.path}-identity")
        cluster.database = cluster.stack.enter_context(postgres())
        port = free_port()
        cluster.stack.enter_context(redis_server(port))
        cluster.broker = f"redis://127.0.0.1:{port}/0"
        cluster.write("workspace.yaml", "")
        configure(cluster.path, cluster.database.url, cluster.broker)
        cluster.workers = [cluster.stack.enter_context(worker(cluster.path)) for _ in range(2)]
        yield cluster


def held(cluster, name, **header):
    """A run that is in the middle of a step, and would deliver next."""
    pipeline = cluster.pipeline(name, READ, HOLD, WRITE | {"depends": ["read", "hold"]}, **header)
    pipeline.write("hold", "")
    return pipeline, pipeline.start("run", ".", "--json"), pids_in(pipeline.path / "pids", 2)


def ended(process):
    return json.loads(process.communicate(timeout=120)[0])


def balance(summary):
    return [
        {key: value for key, value in step.items() if key not in ("elapsed_ms", "destination")}
        for step in summary["steps"]
    ]


@pytest.mark.parametrize("example", ["movimenti_per_conto", "report_mensili", "product_feed"])
def test_an_example_gives_the_same_bytes_as_on_one_machine(cluster, tmp_path, example):
    results = []
    for folder in (tmp_path / example, cluster.path / "assets" / example):
        pipeline = Project(shutil.copytree(ROOT / "assets" / example, folder, ignore=shutil.ignore_patterns("out")))
        summary = ended(pipeline.start("run", ".", "--json"))
        assert summary["status"] != "failure", summary.get("error")
        files = {path.relative_to(folder): path.read_bytes() for path in folder.glob("out/**/*") if path.is_file()}
        results.append((balance(summary), files))
        assert files
    on_one_machine, on_workers = results
    assert on_workers == on_one_machine
    with open_instance(Home.of(cluster.path)) as instance:
        assert any("in celery worker" in (event.message or "") for event in instance.all_logs(summary["run_id"]))


def test_shards_the_ledger_hooks_the_console_and_replay_work_and_no_secret_reaches_the_broker(cluster):
    cluster.keep(token="very-secret-value")
    script = 'echo $PPID >> "$0"; sleep 0.7; echo $T >&2; test "$1" != bad && touch "uscita/$1" && echo "\\"$T\\""'
    pids = cluster.path / "shard-pids"
    sharded = program(script, str(pids), record_args=["{{word}}"], shards=2, secrets={"T": "token"})
    steps = (
        READ,
        {"action": "parse", "format": "csv"},
        sharded,
        WRITE,
        {"command": "echo $T", "secrets": {"T": "token"}, "output": "X"},
    )
    pipeline = cluster.pipeline("sharded", *steps, hooks={"on_partial": "echo >> hooked"})
    pipeline.write("in/a.txt", "word,n\na,1\nbad,2\nc,3\nd,4\n")
    with (
        (cluster.path / "broker.log").open("w") as log,
        subprocess.Popen(["redis-cli", "-u", cluster.broker, "monitor"], stdout=log) as monitor,
    ):
        summary = ended(pipeline.start("run", ".", "--json"))
        monitor.terminate()

    assert summary["status"] == "partial"
    assert list(pipeline.delivered()) == list("acd")
    assert (pipeline.path / "hooked").read_text() == "\n"
    launching_processes = pids.read_text().split()
    assert len(launching_processes) == 4
    assert len(set(launching_processes)) == 2
    said = (cluster.path / "broker.log").read_text()
    bodies = "".join(base64.b64decode(body).decode() for body in re.findall(r'body\\": \\"([\w+/=]+)', said))
    assert "sharded__process" in bodies
    assert "very-secret-value" not in said + bodies

    with console_of(cluster.path) as console:
        name = lxml.html.fromstring(console.get("/projects/sharded/triage").text).xpath("//*[@name='ticked']/@value")[0]
        answer = console.post("/projects/sharded/triage", data={"do": f"fix {name}", f"{name} word": "b"})
        assert "Fixed 1" in answer.text
    assert ended(pipeline.start("replay", ".", "--json"))["status"] == "success"
    assert list(pipeline.delivered()) == list("abcd")
    assert len(pids.read_text().split()) == 5
    workspace = Workspace(cluster.path, "", "")
    progress = ProgressReader(workspace, workspace.pipeline("sharded")).state()
    assert {stage["state"] for stage in progress["stages"]} == {"done"}
    assert json.loads(pipeline.noeva("files", ".", "--json").stdout)[0]["state"] == "taken"


def test_independent_steps_go_one_at_a_time_in_the_order_written(cluster):
    steps = [{"command": f"echo {n} >> order; sleep 0.3; echo {n} >> order"} for n in "abc"]
    pipeline = cluster.pipeline("ordered", steps[0], steps[1], steps[2] | {"depends": "none"})
    assert ended(pipeline.start("run", ".", "--json"))["status"] == "success"
    assert (pipeline.path / "order").read_text().split() == list("aabbcc")


def test_of_two_hosts_that_start_one_pipeline_one_waits_and_a_cancelled_step_ends(cluster):
    pipeline, first, (pid, _) = held(cluster, "serial")
    shutil.rmtree(cluster.path / ".noeva/locks")  # so that only the database can tell
    second = pipeline.start("run", ".")
    assert "Waiting for another run" in second.stderr.readline()
    first.send_signal(signal.SIGINT)
    assert ended(first)["status"] == "failure"
    assert is_alive(pid) is False
    assert pipeline.delivered() == {}
    (pipeline.path / "hold").unlink()
    assert ended(second)["status"] == "success"
    assert pipeline.delivered() == {"a.txt": "a"}


@pytest.mark.parametrize("what", ["process", "host"])
def test_a_worker_that_is_killed_in_a_step_fails_the_run_and_the_next_delivers(cluster, what):
    pipeline, run, (pid, step_process) = held(cluster, what, hooks={"on_failure": "echo >> failed"})
    if what == "host":
        with pytest.raises(subprocess.TimeoutExpired):  # a long step is not taken for a dead one
            run.wait(20)
        kill(next(each for each in cluster.workers if each.pid == os.getpgid(step_process)))
        cluster.workers.append(cluster.stack.enter_context(worker(cluster.path)))
    else:
        os.kill(step_process, signal.SIGKILL)
    summary = ended(run)
    assert summary["steps"][1]["error"] == "the step's worker died"
    assert pipeline.delivered() == {}
    assert (pipeline.path / "failed").read_text() == "\n"
    assert is_alive(pid) is False
    (pipeline.path / "hold").unlink()
    assert ended(pipeline.start("run", ".", "--json"))["status"] == "success"
    assert pipeline.delivered() == {"a.txt": "a"}


def test_a_run_that_lost_its_lock_delivers_nothing(cluster):
    pipeline, run, _ = held(cluster, "restarted")
    cluster.database.restart()
    (pipeline.path / "hold").unlink()
    assert "lost its lock" in ended(run)["error"]
    assert pipeline.delivered() == {}
    assert ended(pipeline.start("run", ".", "--json"))["status"] == "success"
    assert pipeline.delivered() == {"a.txt": "a"}
    assert [row["status"] for row in cluster.rows("restarted")] == ["success", "failure"]


def test_with_no_worker_a_run_fails_saying_so(cluster, project):
    project.write("workspace.yaml", "")
    project.define({"command": "true"})
    configure(project.path, cluster.database.url, cluster.broker.removesuffix("/0") + "/1")
    assert "start one with `noeva worker`" in ended(project.start("run", ".", "--json"))["error"]


def test_a_broker_that_is_down_is_named(cluster, project):
    project.write("workspace.yaml", "")
    project.define({"command": "true"})
    configure(project.path, cluster.database.url, f"redis://127.0.0.1:{free_port()}/0")
    assert "the broker cannot be reached" in ended(project.start("run", ".", "--json"))["error"]


def test_a_password_in_dagsters_settings_is_not_sent(cluster, project):
    project.write("workspace.yaml", "")
    project.define({"command": "true"})
    configure(project.path, cluster.database.url.replace("noeva@", "noeva:hidden@"), cluster.broker)
    assert "would pass through the broker" in ended(project.start("run", ".", "--json"))["error"]


def test_one_command_copies_a_home_whole(project):
    def everything():
        operations = Home.of(project.path).operations
        tables = {}
        for name, table in metadata.tables.items():
            rows = [dict(row) for row in operations.find(table)]
            tables[name] = repr(rows).replace(", tzinfo=datetime.timezone.utc", "")  # SQLite's times have no zone
        with open_instance(Home.of(project.path)) as instance:
            return {
                "tables": tables,
                "runs": [(run, len(instance.all_logs(run.run_id))) for run in instance.get_runs()],
                "partitions": instance.get_dynamic_partitions("movimenti_per_conto__scarti"),
                "latest": instance.get_latest_materialization_event(dg.AssetKey(["movimenti_per_conto", "ordina"])),
            }

    project.write("workspace.yaml", "")
    project.sample().noeva("run", ".")
    project.run(
        {"action": "read", "files": {"a": "k,v\n1,2\n"}},
        {"action": "parse", "format": "csv"},
        {"action": "merge", "merge_key": "k"},
        {"action": "serialize", "format": "csv"},
        {"action": "write", "to": "feed:"},
    )
    months = {"jan": as_mt940(0, 1, [(1, "x", 1)]), "mar": as_mt940(4, 5, [(2, "y", 1)])}
    project.run({"action": "read", "files": months}, {"action": "parse", "format": "mt940"}, {"action": "reconcile"})
    gap = re.search(r"gap (\w+) of", project.command("statements", ".").stdout)[1]
    project.command("statements", ".", "--accept", gap)
    with imap_server() as new_account:
        account = new_account()
        project.keep(password=account.password)
        account.send(mail("one", {"a": "1"}), mail("its copy", {"a": "1"}))
        read = {"action": "read", "from": account.url, "only_new": "content", **account.options}
        project.run(read, name="mail")
        project.run(read | {"after": {"taken": "Done"}}, name="mail")
    project.sample().fix(project.letters()[0], importo="1")
    before = everything()
    assert "[]" not in before["tables"].values()
    with postgres() as database:
        configure(project.path, database.url)
        assert "noeva copy-state" in project.command("runs").stderr
        assert project.command("copy-state").exit_code == 0
        assert everything() == before
        shutil.rmtree("estratti")
        assert ended(project.start("replay", ".", "--json"))["status"] == "success"
