"""A replay, a resume, a re-execution and a run of some steps alone all use an earlier run's records."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from noeva_dagster.definition.pipeline import Param, Pipeline
from noeva_dagster.definition.plan import fingerprint, plan_of
from noeva_dagster.errors import NoevaError
from noeva_dagster.orchestration.request import RunRequest
from noeva_dagster.records import DEAD_STREAM, Kind, step_of
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.deliveries import Age
from noeva_dagster.state.home import Home
from noeva_dagster.state.run_folder import RunFolder

_ADVICE = "run the whole pipeline"


def fingerprints(pipeline: Pipeline, request: RunRequest) -> dict[str, str]:
    return {"plan": fingerprint(plan_of(pipeline)), "params": fingerprint(pipeline.params | request.params)}


@dataclass(frozen=True)
class EarlierRun:
    folder: RunFolder
    inputs: dict[str, Any]

    @classmethod
    def named(cls, pipeline: Pipeline, start: str) -> "EarlierRun":
        home = Home.of(pipeline.folder)
        folder = home.run_folder(pipeline.name, home.find_run(pipeline.name, start))
        if (inputs := folder.inputs()) is None:
            raise NoevaError(f"the records of run {folder.run_id[:8]} are no longer kept; {_ADVICE}")
        return cls(folder, inputs)

    @classmethod
    def to_replay(cls, pipeline: Pipeline, start: str | None) -> "EarlierRun":
        """By default the last run with open or fixed dead letters, else the last run."""
        home = Home.of(pipeline.folder)
        if not start and home.exists() and (pending := DeadLetters(home, pipeline.name).pending()):
            start = pending[-1]["run_id"]
        return cls.named(pipeline, start) if start else cls._last(pipeline, "there is nothing to replay")

    @classmethod
    def of(cls, pipeline: Pipeline, request: RunRequest) -> "EarlierRun | None":
        if request.resumes and len(request.steps) < len(pipeline.steps):
            return cls.named(pipeline, request.resumes)
        if request.replays is not None:
            return cls.to_replay(pipeline, request.replays)
        needed = _needed(pipeline, request.steps)
        return cls._last(pipeline, f"no earlier run holds the records of `{needed[0]}`; {_ADVICE}") if needed else None

    @classmethod
    def _last(cls, pipeline: Pipeline, otherwise: str) -> "EarlierRun":
        home = Home.of(pipeline.folder)
        for folder in home.run_folders(pipeline.name) if home.exists() else ():
            if any(map(folder.report, pipeline.graph.steps)):
                return cls.named(pipeline, folder.run_id)
        raise NoevaError(otherwise)

    @property
    def request(self) -> RunRequest:
        return RunRequest(**self.inputs["request"])

    @property
    def age(self) -> Age:
        return Age(*map(datetime.fromisoformat, self.inputs["age"]))

    def params_for(self, pipeline: Pipeline) -> dict[str, Param]:
        """Those that it was given, as far as today's definition still has them."""
        return {name: value for name, value in self.request.params.items() if name in pipeline.params}

    def unfinished(self, pipeline: Pipeline) -> list[str]:
        """What a resume runs: each step that did not end well, and those that its records reach."""
        enabled = [step.name for step in pipeline.bind(self.request.params).enabled_steps()]
        failed = {name for name in enabled if not self.folder.is_ok(name)}
        return [name for name in enabled if failed & {name, *pipeline.graph.lineage(name)}]

    def require_same(self, pipeline: Pipeline, request: RunRequest) -> None:
        for what, now in fingerprints(pipeline, request).items():
            if self.inputs[what] != now:
                raise NoevaError(
                    f"the {what} changed since run {self.folder.run_id}, whose records are needed; {_ADVICE}"
                )

    def lend(self, pipeline: Pipeline, request: RunRequest, folder: RunFolder, home: Home) -> list[str]:
        """Puts the steps that do not run again into the new run's folder, and names them."""
        graph, selected = pipeline.graph, set(request.steps)
        if request.replays is None:
            self.require_same(pipeline, request)
            for name in _needed(pipeline, selected):
                if selected.intersection(graph.lineage(name)):
                    raise NoevaError(
                        f"`{name}` lies between the chosen steps, and its records would be stale; choose it too"
                    )
                if not self.folder.is_ok(name) and any(name in graph.needs(chosen) for chosen in selected):
                    raise NoevaError(f"the last run, {self.folder.run_id}, holds no records of `{name}`; {_ADVICE}")
        stale = (name for name in graph.steps if selected.intersection([name, *graph.lineage(name)]))
        lent = [
            name
            for name in graph.steps.keys() - set(stale)
            if (report := self.folder.report(name)) and report.status != "running"
        ]
        for name in lent:
            folder.borrow(name, self.folder)
            if folder.has_records(name + DEAD_STREAM):
                DeadLetters(home, pipeline.name).register(folder.run_id, name)
        for stream in {stream for name in selected for stream in graph.inputs(name) if step_of(stream) in lent}:
            files = folder.records(stream) if folder.has_records(stream) and graph.kind(stream) is Kind.FILES else None
            for file in files.iter_rows(named=True) if files is not None else ():
                home.blobs.check(file)
        return lent


def _needed(pipeline: Pipeline, selected: Collection[str]) -> list[str]:
    """The steps outside the selection whose records or captured outputs it uses."""
    graph = pipeline.graph
    records = {earlier for name in selected for earlier in graph.lineage(name)}
    outputs = {
        step
        for name in selected
        for output, steps in pipeline.captured_before(name).items()
        if output in graph.steps[name].placeholders()
        for step in steps
    }
    return sorted((records | outputs).difference(selected))
