"""Runs through Dagster itself."""

import signal

import dagster as dg
import polars as pl
import pytest

from noeva_dagster import Parse, Pipeline, Read, Serialize, Transform, Write, build_definitions, load_definitions, run
from noeva_dagster.state.home import Home
from tests.support import HEADER

pytestmark = pytest.mark.slow

NAME = "movimenti_per_conto"
READ = {"action": "read", "files": {"a.csv": "n\n1\n"}}


def executions(project):
    return Home.of(project.path).operations.executions()


def status_tag(instance, run_id):
    return instance.get_run_by_id(run_id).tags["noeva/status"]


def test_a_partial_run_has_a_tag_a_warning_and_a_partition_with_its_reason(project, instance):
    result = run(project.sample().path)

    assert result.status == "partial"
    assert status_tag(instance, result.run_id) == "partial"
    key = dg.AssetKey([NAME, "movimenti"])
    check = instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(key, "nothing_refused")).evaluation
    assert check.passed is False
    assert check.severity == dg.AssetCheckSeverity.WARN
    shown = instance.get_latest_materialization_event(key).asset_materialization.metadata
    assert shown["dagster/row_count"].value == len(shown["preview"].records) == 7
    assert ("importo", "decimal(2)") in [(c.name, c.type) for c in shown["dagster/column_schema"].schema.columns]
    letters = instance.get_latest_materialization_event(dg.AssetKey([NAME, "scarti"])).asset_materialization
    assert instance.get_dynamic_partitions(f"{NAME}__scarti") == [letters.partition]
    assert letters.partition.endswith(result.run_id[:8])
    assert "importo" in letters.metadata["reasons"].records[0].data["cause"]


def test_a_clean_run_makes_no_partition(project, instance):
    result = run(project.sample(a=HEADER + "A;2026-01-01;x;1\n").path)
    assert status_tag(instance, result.run_id) == "success"
    assert instance.get_dynamic_partitions(f"{NAME}__scarti") == []


def test_every_way_of_launching_gives_the_same_files_status_and_row(project, instance, execute):
    definitions = load_definitions(project.sample().path)

    def to(folder):
        return {"resources": {f"{NAME}_params": {"config": {"output": folder}}}}

    run_ids = [
        run(project.path, {"output": "python"}).run_id,
        execute(NAME, run_config=to("job")).run_id,
        execute("__ASSET_JOB", run_config=to("all")).run_id,
        definitions.resolve_job_def(NAME).execute_in_process(to("in_process"), instance=instance).run_id,
    ]

    assert len(project.delivered("python")) == 2
    assert all(project.delivered(folder) == project.delivered("python") for folder in ("job", "all", "in_process"))
    assert [status_tag(instance, run_id) for run_id in run_ids] == ["partial"] * 4
    assert [(row["id"], row["status"], row["records_in"], row["records_out"]) for row in executions(project)[::-1]] == [
        (run_id, "partial", 6, 6) for run_id in run_ids
    ]


def test_materialize_all_gives_each_pipeline_its_own_status_and_the_run_the_worst(project, instance, execute):
    project.define({"action": "read", "from": "missing"}, file="a/pipeline.yaml", name="a")
    project.define(READ, {"action": "write", "to": "../out"}, file="b/pipeline.yaml", name="b")
    project.write("workspace.yaml", "")

    result = execute("__ASSET_JOB")

    assert {row["pipeline"]: row["status"] for row in executions(project)} == {"a": "failure", "b": "success"}
    assert result.success is False
    assert status_tag(instance, result.run_id) == "failure"
    assert project.delivered() == {"a.csv": "n\n1\n"}


def test_after_a_failure_no_step_starts_and_dagster_shows_none_as_done(project, instance):
    project.define({"name": "broken", "action": "read", "from": "missing"}, READ | {"depends": "none"})
    result = run(project.path)
    assert [report.status for report in result.steps] == ["error", "skipped"]
    assert instance.get_run_by_id(result.run_id).status == dg.DagsterRunStatus.FAILURE
    assert instance.get_latest_materialization_event(dg.AssetKey(["p", "read"])) is None


@pytest.mark.parametrize(
    ("first", "statuses", "status"),
    [
        ({"continue_on_error": True}, ["error", "skipped", "ok", "ok"], "partial"),
        ({"enabled": False}, ["ok", "ok"], "success"),
    ],
)
def test_a_step_runs_after_one_that_gave_nothing_unless_it_needs_its_records(
    project, instance, first, statuses, status
):
    project.define(
        {"name": "first", "action": "read", "from": "missing"} | first,
        {"name": "needy", "action": "write", "to": "never"},
        READ,
        {"action": "write", "to": "out"},
    )
    result = run(project.path)
    assert [report.status for report in result.steps] == statuses
    assert result.status == status
    assert instance.get_run_by_id(result.run_id).is_success
    assert instance.get_latest_materialization_event(dg.AssetKey(["p", "first"])) is None
    assert project.delivered() == {"a.csv": "n\n1\n"}


def test_a_wrong_param_from_the_launchpad_fails_before_the_first_step(project, execute):
    project.sample()
    result = execute(NAME, run_config={"resources": {f"{NAME}_params": {"config": {"max_records": "many"}}}})
    assert not result.success
    assert "max_records" in executions(project)[0]["metrics"]["error"]
    assert executions(project)[0]["records_out"] == 0


def test_some_steps_alone_go_on_from_the_last_run(project, execute):
    first = run(project.sample().path)
    whole = project.delivered()
    for file in [*project.path.glob("out/*"), *project.path.glob("estratti/*")]:
        file.unlink()

    last_two = [dg.AssetKey([NAME, step]) for step in ("componi_file", "file_per_conto")]
    assert execute(NAME, asset_selection=last_two).success

    assert project.delivered() == whole
    assert executions(project)[0]["metrics"]["records_from"] == first.run_id
    assert executions(project)[0]["status"] == "partial"


def test_anyones_asset_can_take_a_step_as_a_frame(project, instance):
    ours = load_definitions(project.sample().path)

    @dg.asset(ins={"movements": dg.AssetIn([NAME, "ordina"])})
    def total(movements):
        return movements.height

    job = dg.Definitions.merge(ours, dg.Definitions(assets=[total])).resolve_implicit_global_asset_job_def()
    assert job.execute_in_process(instance=instance).output_for_node("total") == 7


def test_a_pipeline_built_in_python_runs_and_gives_frames(project):
    pipeline = Pipeline(
        name="in-python",
        dead_letters="dead",
        steps=[
            Read(name="files", files={"a.csv": "a,b\n1,2\n3\n5,6\n"}),
            Parse(name="rows", format="csv"),
            Transform(name="last", function=lambda rows: rows.filter(pl.col("a") == "5")),
            Serialize(name="one-file", format="csv"),
            Write(name="delivered", to=project.path / "out"),
        ],
    )
    result = run(pipeline)
    assert result.records("last").select("a", "_line").rows() == [("5", 4)]
    assert result.refused().select("line", "code").rows() == [(3, "ragged_row")]
    assert project.delivered() == {"one-file.csv": "a,b\n5,6\n"}
    dead = build_definitions([pipeline]).resolve_asset_graph().get(dg.AssetKey(["in_python", "dead"]))
    assert {key.path[1] for key in dead.parent_keys} == {"files", "rows", "last"}


def test_a_run_leaves_its_caller_the_handler_of_sigterm(project):
    def own(*_):
        pass

    before = signal.signal(signal.SIGTERM, own)
    try:
        run(project.sample().path)
        assert signal.getsignal(signal.SIGTERM) is own
    finally:
        signal.signal(signal.SIGTERM, before)
