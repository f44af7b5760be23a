"""An asset that takes a step as its input gets the records of the materialization that Dagster shows, or fails."""

import json
import shutil

import dagster as dg
import pytest
from dagster._core.definitions.reconstruct import ReconstructableRepository

from noeva_dagster import NoevaError, load_definitions, replay, run
from noeva_dagster.orchestration import inputs
from noeva_dagster.orchestration.workspace import dagster_home
from noeva_dagster.state.home import Home
from noeva_dagster.state.run_folder import RunFolder
from tests.support import wait_for

pytestmark = pytest.mark.slow

READ = {"action": "read", "from": "in", "only_new": True}
PARSE = {"action": "parse", "format": "csv"}
CHECK = {"action": "validate", "fields": {"month": "text", "n": "integer"}}
GATE = {"name": "gate", "command": "test ! -e stop"}
PROFILES = {"trying": {"params": {}}}
STEP = dg.AssetKey(["p", "validate"])

# Their asset notes the months that it gets, so that any process can be asked what it saw.
THEIR_CODE = """
import json
from pathlib import Path

import dagster as dg

from noeva_dagster import load_definitions


@dg.asset(ins={"rows": dg.AssetIn(["p", "validate"])})
def report(rows):
    if Path("broken").exists():
        raise RuntimeError("the report is broken")
    with Path("seen").open("a") as seen:
        print(json.dumps(rows["month"].to_list()), file=seen)


ours = load_definitions(".")
executors = {
    "ours": ours.resolve_job_def("p").executor_def,
    "in_process": dg.in_process_executor,
    "multiprocess": dg.multiprocess_executor,
}
jobs = [dg.define_asset_job(name, executor_def=executor) for name, executor in executors.items()]
defs = dg.Definitions.merge(dg.Definitions([report], jobs=jobs), ours)
"""
EXECUTORS = ["ours", "in_process", "multiprocess"]


@pytest.fixture
def materialize(project, instance):
    """Materializes every asset, the report included, under one of the executors."""
    module = project.write(f"their_{project.path.name}.py", THEIR_CODE)

    def materialize(executor, **options):
        job = ReconstructableRepository.for_file(str(module), "defs").get_reconstructable_job(executor)
        return dg.execute_job(job, instance, **options)

    return materialize


def arrive(project, month, amount="1"):
    project.write(f"in/{month}.csv", f"month,n\n{month},{amount}\n")


def seen(project):
    return [json.loads(line) for line in (project.path / "seen").read_text().splitlines()]


def take(instance, key=STEP, partitions_def=None, **options):
    """The frame that an asset gets when it is materialized alone."""
    frames = []

    @dg.asset(ins={"rows": dg.AssetIn(key)}, partitions_def=partitions_def)
    def report(rows):
        frames.append(rows)

    merged = dg.Definitions.merge(dg.Definitions([report]), load_definitions("."))
    job = merged.resolve_implicit_global_asset_job_def()
    job.execute_in_process(instance=instance, asset_selection=[report.key], **options)
    return frames[0]


def months(instance):
    return take(instance)["month"].to_list()


def latest_tags(instance, key):
    return instance.get_latest_materialization_event(key).asset_materialization.tags


def is_report_fresh(instance):
    """As Dagster decides it: the version that the report was made from is the step's latest."""
    made_from = latest_tags(instance, dg.AssetKey("report"))["dagster/input_data_version/p/validate"]
    return made_from == latest_tags(instance, STEP)["dagster/data_version"]


@pytest.mark.parametrize("executor", EXECUTORS)
def test_each_run_hands_on_its_own_records_though_a_later_step_fails(project, instance, materialize, executor):
    project.define(READ, PARSE, CHECK, GATE)
    arrive(project, "january")
    assert materialize(executor).success
    arrive(project, "february")
    project.write("stop", "")
    assert not materialize(executor).success

    assert seen(project) == [["january"], ["february"]]
    assert is_report_fresh(instance)


def test_a_step_that_is_a_graph_in_dagster_hands_on_its_records(project, instance, materialize):
    project.define(READ, PARSE, CHECK | {"enabled": "{{on}}"}, params={"on": True})
    arrive(project, "january")
    assert materialize("ours").success
    assert seen(project) == [["january"]]
    assert months(instance) == ["january"]


def test_an_asset_alone_gets_the_latest_materialization_though_its_run_failed(project, instance):
    project.define(READ, PARSE, CHECK, GATE)
    arrive(project, "january")
    run(project.path)
    arrive(project, "february")
    project.write("stop", "")
    assert run(project.path).status == "failure"
    assert months(instance) == ["february"]


def test_a_run_that_failed_before_the_step_leaves_the_earlier_materialization(project, instance):
    project.define(GATE, READ, PARSE, CHECK)
    arrive(project, "january")
    run(project.path)
    arrive(project, "february")
    project.write("stop", "")
    assert run(project.path).status == "failure"
    assert months(instance) == ["january"]


@pytest.mark.parametrize("max_parallel", [1, 2])
def test_an_asset_alone_gets_the_records_of_a_run_that_goes_on(project, instance, max_parallel):
    waiting = {"command": "touch waiting; until test -e go; do sleep 0.1; done", "timeout_ms": 120_000}
    project.define(READ, PARSE, CHECK, waiting, max_parallel=max_parallel)
    arrive(project, "january")
    project.run(only=["read", "parse", "validate"])
    arrive(project, "february")
    with project.start("run", ".") as going:
        try:
            wait_for((project.path / "waiting").exists, seconds=120)
            assert months(instance) == ["february"]
        finally:
            project.write("go", "")
            going.communicate()


def test_new_records_make_an_asset_of_the_old_ones_stale(project, instance):
    project.define(READ, PARSE, CHECK)
    arrive(project, "january")
    run(project.path)
    months(instance)
    assert is_report_fresh(instance)
    arrive(project, "february")
    run(project.path)
    assert not is_report_fresh(instance)


def test_a_re_execution_gets_its_own_runs_records_and_is_stale(project, instance, materialize, monkeypatch):
    monkeypatch.setattr(inputs, "_PAGE", 1)
    project.define(READ, PARSE, CHECK)
    arrive(project, "january")
    project.write("broken", "")
    failed = materialize("in_process")
    (project.path / "broken").unlink()
    arrive(project, "february")
    assert materialize("in_process").success

    again = dg.ReexecutionOptions.from_failure(failed.run_id, instance)
    assert materialize("in_process", reexecution_options=again).success
    assert seen(project) == [["february"], ["january"]]
    assert not is_report_fresh(instance)


def test_a_re_execution_fails_once_its_materialization_is_wiped(project, instance, materialize):
    project.define(READ, PARSE, CHECK)
    arrive(project, "january")
    project.write("broken", "")
    failed = materialize("in_process")
    (project.path / "broken").unlink()
    instance.wipe_assets([STEP])
    arrive(project, "february")
    run(project.path)

    again = materialize("in_process", reexecution_options=dg.ReexecutionOptions.from_failure(failed.run_id, instance))
    assert "no longer shows what run" in again.failure_data_for_node("report").error.cause.message
    assert not (project.path / "seen").exists()


def test_a_step_that_waited_for_their_asset_gives_the_records_of_the_further_run(project, instance):
    project.define(READ, PARSE, CHECK | {"upstream": "between"})
    arrive(project, "january")
    between = dg.asset(name="between", deps=[["p", "parse"]])(lambda: None)
    merged = dg.Definitions.merge(dg.Definitions([between]), load_definitions("."))
    merged.resolve_implicit_global_asset_job_def().execute_in_process(instance=instance)

    assert len(Home.of(project.path).operations.runs("p")) == 2
    assert months(instance) == ["january"]


def test_a_reused_step_gives_its_records_after_the_run_that_made_them_is_removed(project, instance):
    project.define(READ | {"only_new": False}, PARSE, CHECK)
    arrive(project, "january")
    run(project.path)
    assert run(project.path).steps[-1].reused
    assert project.command("gc", "--keep-days=0", "--keep-runs=1").exit_code == 0
    assert len(instance.get_runs()) == 1
    assert months(instance) == ["january"]


def test_a_replay_gives_the_last_arrival_which_dagster_shows(project, instance):
    project.define(READ, PARSE, CHECK)
    for month in ("january", "february"):
        arrive(project, month, amount="?")
        run(project.path)
    for letter in project.letters():
        project.fix(letter, n="2")
    assert len(replay(project.path).replayed) == 2

    shown = instance.get_latest_materialization_event(STEP).asset_materialization.metadata["preview"]
    assert months(instance) == [row.data["month"] for row in shown.records] == ["february"]


def test_a_step_whose_records_cannot_be_stored_is_not_materialized(project, instance, monkeypatch):
    save_records = RunFolder.save_records

    def full_disk(folder, stream, *arguments):
        if stream == "validate":
            raise OSError("the disk is full")
        save_records(folder, stream, *arguments)

    monkeypatch.setattr(RunFolder, "save_records", full_disk)
    project.define(READ, PARSE, CHECK)
    arrive(project, "january")
    assert run(project.path).status == "failure"
    assert instance.get_latest_materialization_event(STEP) is None


def test_records_that_gc_removed_are_an_error_though_older_ones_are_kept(project, instance):
    project.define(READ, PARSE, CHECK | {"enabled": "{{on}}"}, params={"on": True})
    arrive(project, "january", amount="?")  # its dead letter keeps the run
    run(project.path)
    arrive(project, "february")
    removed = run(project.path)
    run(project.path, {"on": False})
    assert project.command("gc", "--keep-days=0", "--keep-runs=1").exit_code == 0

    with pytest.raises(NoevaError, match=f"run {removed.run_id[:8]} of `p`, whose records are no longer kept"):
        months(instance)


def test_a_profiles_materialization_is_given_only_within_that_profile(project, instance, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(dagster_home(Home.of(project.path))))
    project.define(READ, PARSE, CHECK, profiles=PROFILES)
    arrive(project, "january")
    run(project.path)
    arrive(project, "trial")
    run(project.path, profile="trying")

    with pytest.raises(NoevaError, match="run with another profile or home"):
        months(instance)
    monkeypatch.setenv("NOEVA_PROFILE", "trying")
    assert months(instance) == ["january", "trial"]


@pytest.mark.parametrize("apart", [{"profile": "trying"}, {"home": "elsewhere"}, {"dry_run": True}], ids=str)
def test_a_run_that_this_instance_does_not_show_changes_no_input(project, instance, apart):
    project.define(READ, PARSE, CHECK, profiles=PROFILES)
    arrive(project, "january")
    run(project.path)
    arrive(project, "trial")
    run(project.path, **apart)
    assert months(instance) == ["january"]


def test_a_step_that_this_instance_never_materialized_is_an_error(project):
    project.define(READ, PARSE, CHECK)
    arrive(project, "january")
    run(project.path)
    with (
        dg.DagsterInstance.ephemeral() as other,
        pytest.raises(NoevaError, match="no materialization of `p/validate`"),
    ):
        months(other)


def test_a_materialization_that_was_only_reported_is_an_error(project, instance):
    project.define(READ, PARSE, CHECK)
    arrive(project, "january")
    run(project.path)
    instance.report_runless_asset_event(dg.AssetMaterialization(STEP))
    with pytest.raises(NoevaError, match="only reported"):
        months(instance)


def test_a_materialization_that_names_no_run_is_that_of_its_dagster_run(project, instance):
    project.define(READ, PARSE, CHECK)
    arrive(project, "january")
    with pytest.MonkeyPatch.context() as as_released:
        as_released.setattr(inputs.names, "RUN_METADATA", "other")
        run(project.path)
    assert months(instance) == ["january"]


def test_a_task_is_no_input(project, instance):
    project.define(GATE)
    run(project.path)
    with pytest.raises(NoevaError, match="`gate` is a task"):
        take(instance, ["p", "gate"])


def test_dead_letters_are_the_open_ones_or_those_of_a_partitions_run(project, instance):
    def files(partitions_def=None, **options):
        return take(instance, ["p", "dead"], partitions_def, **options)["file"].to_list()

    project.define(READ, PARSE, CHECK)
    arrive(project, "january", amount="?")
    first = run(project.path)
    arrive(project, "february", amount="?")
    run(project.path)
    by_run = dg.DynamicPartitionsDefinition(name="p__dead")
    partition = instance.get_dynamic_partitions("p__dead")[0]

    assert files() == ["january.csv", "february.csv"]
    assert files(by_run, partition_key=partition) == ["january.csv"]
    shutil.rmtree(Home.of(project.path).run_folder("p", first.run_id).path)
    with pytest.raises(NoevaError, match="no longer kept"):
        files(by_run, partition_key=partition)


def test_a_partition_of_dead_letters_from_another_profile_is_an_error(project, instance, monkeypatch):
    monkeypatch.setenv("DAGSTER_HOME", str(dagster_home(Home.of(project.path))))
    project.define(READ, PARSE, CHECK, profiles=PROFILES)
    arrive(project, "trial", amount="?")
    run(project.path, profile="trying")
    (partition,) = instance.get_dynamic_partitions("p__dead")
    with pytest.raises(NoevaError, match="run with another profile or home"):
        take(instance, ["p", "dead"], dg.DynamicPartitionsDefinition(name="p__dead"), partition_key=partition)
