"""What keeps a run from being a success, though all its own steps went well."""

from noeva_dagster.model.errors import counted
from noeva_dagster.runs.dues import what_is_due
from noeva_dagster.runs.earlier_run import fingerprints
from noeva_dagster.runs.run import PipelineRun
from noeva_dagster.state.dead_letters import DeadLetters


def what_waits_after(run: PipelineRun) -> list[str]:
    """Says in words what waits.

    A run with other params is other work, and a record that an earlier run refused was reported then.
    """
    params = fingerprints(run.pipeline, run.request)["params"]
    own_runs = {each.request.run_id for each in (*run.passes, run)}

    def is_same_work(run_id: str | None) -> bool:
        inputs = run.home.replayable_folder(run.pipeline.name, run_id).inputs() if run_id else None
        return inputs is None or inputs["params"] == params or not run.pipeline.params

    dues = what_is_due(run.pipeline, run.corrections(run.inputs.corrections_seen))
    waiting = [str(due) for due in dues if due.is_pressing and is_same_work(due.run_id)]
    asked_by = DeadLetters(run.home, run.pipeline.name).open_questions()["run_id"]
    questions = sum(run_id not in own_runs and is_same_work(run_id) for run_id in asked_by)
    if questions:
        waiting.append(f"{counted(questions, 'earlier question')} to answer. See `noeva dead-letters list`")
    return waiting
