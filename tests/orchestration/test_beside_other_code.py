"""Our definitions, merged with somebody else's."""

import subprocess
import sys

import dagster as dg
import pytest

from noeva_dagster import DefinitionError, ProcessLauncher, Store, Vault, build_definitions, load_definitions, run
from noeva_dagster import load_pipeline as load
from noeva_dagster.orchestration.workspace import workspace_resources
from noeva_dagster.state.home import Home
from tests.support import ROOT

pytestmark = pytest.mark.slow

READ = {"action": "read", "from": "in", "only_new": True}
PARSE = {"action": "parse", "format": "csv"}
CHECK = {"action": "validate", "fields": {"n": "integer"}}
FILES = {"action": "serialize", "format": "csv", "group_by": "_file", "file_name": "{{_file}}"}
WRITE = {"action": "write", "to": "out"}
HOOKS = {f"on_{status}": f"echo {status} >> notes" for status in ("success", "partial", "failure")}


def materialize_all(project, instance, *assets, **options):
    merged = dg.Definitions.merge(dg.Definitions(assets), load_definitions(project.path))
    return merged.resolve_implicit_global_asset_job_def().execute_in_process(
        instance=instance, raise_on_error=False, **options
    )


def statuses(project):
    return [row["status"] for row in reversed(Home.of(project.path).operations.executions())]


def status_tag(instance, result):
    return instance.get_run_by_id(result.run_id).tags["noeva/status"]


def notes(project):
    return (project.path / "notes").read_text().split()


def test_their_executor_and_resources_stay_theirs_and_our_jobs_keep_ours(project):
    project.define(READ)
    theirs = dg.Definitions(
        [dg.asset(name="own")(lambda: 1)],
        jobs=[dg.define_asset_job("job", ["own"])],
        resources={"store": "theirs", "vault": "theirs"},
    )
    ours = {"noeva_store": Store(), "launcher": ProcessLauncher(), "vault": None}
    for executor in (None, dg.in_process_executor):
        merged = dg.Definitions.merge(theirs, dg.Definitions(executor=executor), load_definitions(".", ours))
        assert merged.resolve_job_def("job").executor_def is (executor or dg.multi_or_in_process_executor)
        assert merged.resolve_job_def("p").executor_def.name == "noeva"
    assert load_definitions(".").resolve_implicit_global_asset_job_def().executor_def.name == "noeva"


def test_a_new_project_binds_the_store_under_one_key(project):
    assert project.command("init", "shop").exit_code == 0
    folder = project.path / "shop/assets"
    repository = load_definitions(folder, workspace_resources(folder)).get_repository_def()
    assert [key for key in repository.get_top_level_resources() if "store" in key] == ["noeva_store"]


def test_two_sets_of_ours_merge_and_lend_their_launcher_and_vault(project, instance):
    @dg.asset
    def own(launcher: ProcessLauncher, vault: Vault):
        return vault.masked(launcher.run(["/bin/echo", "hi"], timeout_ms=5000).stdout.decode())

    sets = (build_definitions([load(project.define({"command": "true"}, name=name))]) for name in "ab")
    job = dg.Definitions.merge(*sets, dg.Definitions([own])).resolve_implicit_global_asset_job_def()
    assert job.execute_in_process(instance=instance).output_for_node("own") == "hi\n"


def test_an_asset_between_two_steps_sees_the_first_and_holds_back_the_second(project, instance):
    @dg.asset(ins={"rows": dg.AssetIn(["p", "validate"])})
    def between(rows):
        assert project.delivered() == {}
        project.write("notes", f"saw-{rows.height} ")

    project.write("in/a.csv", "n,k\n1,k\nx,v\n")
    project.define(READ, PARSE, CHECK, FILES, WRITE | {"upstream": "between"}, hooks=HOOKS)
    result = materialize_all(project, instance, between)

    assert result.success is True
    assert status_tag(instance, result) == "partial"
    assert notes(project) == ["saw-1", "partial"]
    assert project.delivered() == {"a.csv": "n\n1\n"}
    assert len(project.letters()) == 1
    assert result.asset_materializations_for_node("p__validate")[-1].metadata["dagster/row_count"].value == 1
    assert project.run().steps[0].records_out == 0  # the file counts as taken


@pytest.mark.parametrize("first", [{}, {"enabled": "{{on}}"}])
def test_a_failed_upstream_asset_starts_nothing_and_takes_nothing(project, instance, first):
    project.write("in/a.csv", "n,k\n1,k\n")
    project.define(READ | first | {"upstream": ["their/export"]}, WRITE, params={"on": True})
    export = dg.asset(key=["their", "export"])(lambda: 1 / 0)
    assert not materialize_all(project, instance, export).success
    assert statuses(project) == []
    assert project.delivered() == {}
    assert materialize_all(project, instance, dg.asset(key=["their", "export"])(lambda: 1)).success
    assert statuses(project) == ["success"]
    assert [*project.delivered()] == ["a.csv"]


def test_the_tag_says_failure_when_their_asset_fails_and_ours_did_not(project, instance):
    project.define({"command": "true"})
    result = materialize_all(project, instance, dg.asset(name="late", deps=[["p", "s1"]])(lambda: 1 / 0))
    assert result.success is False
    assert status_tag(instance, result) == "failure"
    assert statuses(project) == ["success"]


def test_a_failed_step_shows_as_that_step_and_the_hook_runs_once(project, instance):
    project.define({"command": "true"}, {"command": "exit 3"}, {"command": "true", "depends": "none"}, hooks=HOOKS)
    result = materialize_all(project, instance)
    errors = {event.step_key: event.step_failure_data.error.message for event in result.get_step_failure_events()}
    assert "exited with code 3" in errors.pop("p__s2")
    assert "not started: s2 failed" in errors.pop("p__s3")
    assert errors == {}
    assert notes(project) == ["failure"]
    assert status_tag(instance, result) == "failure"


def test_names_that_dagster_would_refuse_load_or_are_set_aside_alone(project, instance):
    for name, step in {"2026-orders": "s", "x": "s", "x_replay": "s", "a": "b__c", "a__b": "c"}.items():
        project.define({"name": step, "action": "read", "files": {"a": ""}}, name=name, file=f"{name}/pipeline.yaml")
    for name, other in (("y", "z"), ("z", "y")):
        project.define({"command": "true", "upstream": f"{other}/s1"}, name=name, file=f"{name}/pipeline.yaml")
    definitions = load_definitions(".")
    dg.Definitions.validate_loadable(definitions)
    notices = {each.key.path[1]: each.description for each in definitions.assets if isinstance(each, dg.AssetSpec)}
    assert "would both use the name `a__b__c`" in notices["a__b_pipeline_yaml"]
    assert "makes a cycle" in notices["z_pipeline_yaml"]
    assert {"x", "x_replay", "x_replay_", "y"} < {job.name for job in definitions.resolve_all_job_defs()}
    assert run("2026-orders").status == "success"
    with pytest.raises(DefinitionError, match="two pipelines are named `x`"):
        build_definitions([load("x"), load("x")])


def test_the_replay_job_refuses_other_params_and_takes_the_launchpads_defaults(project, execute):
    project.define({"action": "read", "files": {"a": ""}}, WRITE | {"to": "{{to}}"}, params={"to": "out"})
    run(project.path, {"to": "first"})

    def replayed(to):
        return execute("p_replay", run_config={"resources": {"p_params": {"config": {"to": to}}}}).success

    assert replayed("out") is True
    assert replayed("other") is False
    assert "`to` cannot be set" in Home.of(project.path).operations.executions()[0]["metrics"]["error"]
    assert [project.delivered(folder) for folder in ("first", "out", "other")] == [{"a": ""}, {}, {}]


def test_going_on_from_a_failure_says_that_the_input_is_the_kept_one(project):
    project.write("in/a.csv", "n,k\nx,v\n")
    failed = project.run(READ, PARSE, CHECK, dead_letters=None)
    project.write("in/a.csv", "n,k\n1,k\n")
    assert "read them anew" not in failed.first_error
    assert f"from run {failed.run_id[:8]}, with the files as" in run(project.path, resume=failed.run_id).first_error


def test_materialize_all_in_their_processes_locks_commits_and_keeps_their_values(project):
    project.write("dagster.yaml", (ROOT / "dagster.yaml").read_text())
    project.write("pipes/in/a.csv", "n,k\n1,k\nx,v\n")
    alone = {"command": "mkdir busy; sleep 2; rmdir busy", "depends": "none"}
    project.define(READ, PARSE, CHECK, FILES, WRITE, alone, hooks=HOOKS, file="pipes/pipeline.yaml")
    code = """import dagster as dg, noeva_dagster
own = dg.Definitions([dg.asset(name="own")(lambda: 7)], executor=dg.multiprocess_executor)
defs = dg.Definitions.merge(own, noeva_dagster.load_definitions("pipes"))"""
    command = [sys.executable, "-m", "dagster", "asset", "materialize", "--select", "*", "-f"]
    command += [project.write("defs.py", code), "-a", "defs"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DAGSTER_HOME", str(project.path))
        dg.DagsterInstance.get().get_runs()
        both = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(2)]
        errors = [process.communicate()[1] for process in both]
        assert [process.returncode for process in both] == [0, 0], errors
        tags = sorted(each.tags["noeva/status"] for each in dg.DagsterInstance.get().get_runs())
    assert tags == sorted((project.path / "pipes/notes").read_text().split()) == ["partial", "success"]
    assert project.delivered("pipes/out") == {"a.csv": "n\n1\n"}
    assert (project.path / ".noeva/dagster/storage/own").exists()
