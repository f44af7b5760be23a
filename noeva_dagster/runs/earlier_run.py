"""A replay, a resume, a re-execution and a run of some steps alone all use an earlier run's records."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from noeva_dagster.definition.params import Param
from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.definition.plan import fingerprint, plan_of
from noeva_dagster.engine.protocols import Stateful
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import Step
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.records import Kind, step_of
from noeva_dagster.runs.request import RunInputs, RunRequest
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.shares import Shares, latest_shares
from noeva_dagster.state.tables import dead_letter_batches, executions

_ADVICE = "run the whole pipeline"


def fingerprints(pipeline: Pipeline, request: RunRequest) -> dict[str, str]:
    return {"plan": fingerprint(plan_of(pipeline)), "params": fingerprint(pipeline.defaults | request.params)}


@dataclass(frozen=True)
class EarlierRun:
    folder: RunFolder
    stored: dict[str, Any]  # all that the run noted at its start
    inputs: RunInputs

    @classmethod
    def named(cls, pipeline: Pipeline, start: str) -> "EarlierRun":
        home = pipeline.home
        return cls._in(pipeline, home.run_folder(pipeline.name, home.find_run(pipeline.name, start)))

    @classmethod
    def to_replay(cls, pipeline: Pipeline, start: str) -> "EarlierRun":
        """Its input is enough, unless a step has forgotten what it remembered at the time."""
        home = pipeline.home
        run_id = home.find_run(pipeline.name, start)
        folder = home.run_folder(pipeline.name, run_id)
        steps = (row["step"] for row in latest_shares(home.operations, pipeline.name))
        if not folder.path.exists() and all(Shares(home, pipeline.name, step).is_lasting() for step in steps):
            folder = home.replayable_folder(pipeline.name, run_id)
        return cls._in(pipeline, folder)

    @classmethod
    def _in(cls, pipeline: Pipeline, folder: RunFolder) -> "EarlierRun":
        home = pipeline.home
        stored = folder.inputs()
        if stored is None:
            raise NoevaError(f"the records of run {folder.run_id[:8]} are no longer kept; {_ADVICE}")
        (row,) = home.operations.runs(pipeline.name, executions.c.id == folder.run_id)
        numbers = {name: row[name] for name in ("arrival", "corrections_seen")}  # in format 1, the folder had none
        return cls(folder, stored, RunInputs.stored(stored | numbers))

    @classmethod
    def of(cls, pipeline: Pipeline, request: RunRequest) -> "EarlierRun | None":
        """Finds the run whose records a resume needs, or a run of only some steps."""
        if request.resumes and len(request.steps) < len(pipeline.steps):
            return cls.named(pipeline, request.resumes)
        if request.replays is not None or request.is_dry:
            return None
        needed = _needed(pipeline, request.steps)
        if not needed:
            return None
        return cls.last(pipeline, f"no earlier run holds the records of `{needed[0]}`; {_ADVICE}")

    @classmethod
    def last(cls, pipeline: Pipeline, otherwise: str) -> "EarlierRun":
        """Finds the last run in which a step started. `otherwise` is the error where there is none."""
        home = pipeline.home
        if not home.exists():
            raise NoevaError(otherwise)
        for folder in home.run_folders(pipeline.name):
            keys = pipeline.step_keys(home).by_name.values()
            if any(folder.report(folder.name_of(key)) for key in keys):
                return cls.named(pipeline, folder.run_id)
        raise NoevaError(otherwise)

    @property
    def request(self) -> RunRequest:
        return RunRequest(**self.stored["request"])

    def params_for(self, pipeline: Pipeline) -> dict[str, Param]:
        """Gives the params that it had, as far as today's definition still has them."""
        return {name: value for name, value in self.request.params.items() if name in pipeline.params}

    def unfinished(self, pipeline: Pipeline) -> list[str]:
        """Lists what a resume runs: each step that did not end well, and those that its records reach."""
        enabled = [step.name for step in pipeline.bind(self.request.params).enabled_steps()]
        failed = {name for name in enabled if not self.folder.is_ok(name)}
        return [name for name in enabled if failed & {name, *pipeline.graph.uses(name)}]

    def require_same(self, pipeline: Pipeline, request: RunRequest) -> None:
        for what, now in fingerprints(pipeline, request).items():
            if self.stored[what] != now:
                raise NoevaError(
                    f"the {what} changed since run {self.folder.run_id}, whose records are needed; {_ADVICE}"
                )

    def require_usable(self, pipeline: Pipeline, request: RunRequest) -> None:
        """Raises unless a run that is no replay can build on its records."""
        graph, selected = pipeline.graph, set(request.steps)
        self.require_same(pipeline, request)
        for name in _needed(pipeline, selected):
            if selected & graph.uses(name):
                raise NoevaError(
                    f"`{name}` lies between the chosen steps, and its records would be stale; choose it too"
                )
            if not self.folder.is_ok(name) and any(name in graph.needs(chosen) for chosen in selected):
                raise NoevaError(f"the last run, {self.folder.run_id}, holds no records of `{name}`; {_ADVICE}")

    def stale(self, bound: Pipeline, request: RunRequest, run: RunContext) -> list[str]:
        """Lists the steps that must run again though they were not chosen.

        Corrections or later runs may have changed what they would give. A resume takes all its steps along, and chosen
        steps only those whose records they use.
        """
        names = {name for name in self._reusable(bound, request.steps) if self.folder.is_ok(name)}
        if not request.resumes:
            names &= {earlier for name in request.steps for earlier in bound.graph.uses(name)}
        steps = [step for step in bound.enabled_steps() if step.gives.is_records and step.name in names]
        had_passes = bool(request.resumes and self.inputs.passes)
        if had_passes or self._is_any_outdated(steps, run):
            return [step.name for step in steps]
        return []

    def _is_any_outdated(self, steps: Sequence[Step], run: RunContext) -> bool:
        seen = self._corrections_seen(run)
        if any(seen(step.name) < run.decisions.last_entry for step in steps):
            return True
        return any(isinstance(step, Stateful) and step.is_outdated(run) for step in steps)

    def reuse_steps(self, pipeline: Pipeline, selected: Collection[str], run: RunContext) -> list[str]:
        """Puts the steps that do not run again into the new run's folder, and names them."""
        graph, folder = pipeline.graph, run.folder
        seen = self._corrections_seen(run)
        reused = self._reusable(pipeline, selected)
        for name in reused:
            folder.link_step(name, self.folder)
            DeadLetters(run.home, pipeline.name).register(folder.run_id, name, run.arrival, seen(name))
        needed = {stream for name in selected for stream in graph.inputs(name) if step_of(stream) in reused}
        for stream in needed:
            if graph.kind(stream) is Kind.FILES and folder.has_records(stream):
                for file in folder.records(stream).iter_rows(named=True):
                    run.home.blobs.check(file)
        return reused

    def _reusable(self, pipeline: Pipeline, selected: Collection[str]) -> list[str]:
        """Lists the steps that ended in this run, and that no selected step gives records to."""
        graph = pipeline.graph
        unreached = [name for name in graph.steps if {name, *graph.uses(name)}.isdisjoint(selected)]
        reports = {name: self.folder.report(name) for name in unreached}
        return [name for name, report in reports.items() if report and report.status != "running"]

    def _corrections_seen(self, run: RunContext) -> Callable[[str], int]:
        """Says which entry of the log each step saw last. A step that this run reused may have seen fewer."""
        batches = run.home.operations.find(dead_letter_batches, pipeline=run.pipeline, run_id=self.folder.run_id)
        by_step: dict[str, int] = {batch["step"]: batch["corrections_seen"] for batch in batches}
        return lambda step: by_step.get(step, self.inputs.corrections_seen)


def _needed(pipeline: Pipeline, selected: Collection[str]) -> list[str]:
    """Lists the steps outside the selection whose records or captured outputs it uses."""
    graph = pipeline.graph
    records = {earlier for name in selected for earlier in graph.uses(name)}
    outputs = {
        step
        for name in selected
        for output, steps in pipeline.captured_before(name).items()
        if output in graph.steps[name].placeholders()
        for step in steps
    }
    return sorted((records | outputs).difference(selected))
