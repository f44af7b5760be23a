"""Which runs a replay takes again."""

from collections.abc import Iterator, Sequence

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.definition.plan import fingerprint, plan_of
from noeva_dagster.engine.protocols import FileSource, Remembering
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.runs.earlier_run import EarlierRun
from noeva_dagster.state.corrections import Correction
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.due import delivered_and_not_taken, runs_with_unapplied_corrections
from noeva_dagster.state.shares import dependent_runs, latest_shares

NOTHING_TO_REPLAY = "there is nothing to replay"


class ReplayPlan:
    """`runs` has one run for each arrival, oldest first. Where a step remembers, the last one is that of its newest
    share, so that what is delivered is today's state."""

    def __init__(self, pipeline: Pipeline, start: str | None, corrections: Sequence[Correction]) -> None:
        self._pipeline, self._home = pipeline, pipeline.home
        named = [EarlierRun.named(pipeline, start)] if start else []
        self.due = runs_with_unapplied_corrections(self._home, pipeline.name, corrections)
        keys = self._keys = pipeline.step_keys(self._home).by_name
        remembering = {keys[step.name] for step in pipeline.steps if isinstance(step, Remembering)}
        self._shares = [
            row for row in latest_shares(self._home.operations, pipeline.name) if row["step"] in remembering
        ]
        self.runs = named or self._by_default()
        newest = max(self._shares, key=lambda row: row["arrival"], default=None)
        if newest and newest["arrival"] > self.runs[-1].basis.arrival:
            self.runs.append(EarlierRun.named(pipeline, newest["run_id"]))

    def parts(self) -> Iterator[EarlierRun]:
        """The runs to take before the last. Each must be replayed before the next is asked for, since only then is it
        known which of them depend on others. Those come again, once all the others are up to date."""
        *older, last = self.runs
        yield from older
        dependent = dependent_runs(self._home, self._pipeline.name)
        if again := sorted(dependent.keys() - {last.basis.arrival}):
            yield last
            yield from (EarlierRun.named(self._pipeline, dependent[arrival]) for arrival in again)

    def _by_default(self) -> list[EarlierRun]:
        """Those whose results would differ now; else the last run with open dead letters; else the last run."""
        pipeline, plan = self._pipeline, fingerprint(plan_of(self._pipeline))
        runs = {row["id"]: row for row in self._home.operations.runs(pipeline.name)}
        consulting = {name for name in pipeline.graph.steps if pipeline.graph.named_inputs(name)}
        needs_letters = consulting or not self.due or any(row["plan"] != plan for row in runs.values())
        batches = DeadLetters(self._home, pipeline.name).pending() if needs_letters else []
        pending = [each["run_id"] for each in batches]
        wanted = (
            {
                *self.due,
                *(each["run_id"] for each in batches if each["step"] in consulting),  # its table may have been mended
                *(run_id for run_id in pending if runs[run_id]["plan"] != plan),
                *(row["run_id"] for row in self._shares if not row["has_snapshot"]),
                *(delivered_and_not_taken(self._home, pipeline.name) if pipeline.may_deliver_twice else ()),
            }
            or {*pending[-1:]}
        )
        newest = {row["arrival"]: row["id"] for row in reversed(runs.values()) if row["id"] in wanted}
        found = [EarlierRun.named(pipeline, newest[arrival]) for arrival in sorted(newest)]
        return found or [self._last_with_input()]

    def _last_with_input(self) -> EarlierRun:
        """A run that failed before any file was read has nothing to take again."""
        pipeline = self._pipeline
        keys = [self._keys[step.name] for step in pipeline.steps if isinstance(step, FileSource)]
        for folder in self._home.run_folders(pipeline.name):
            if any(folder.is_ok(folder.name_of(key)) for key in keys):
                return EarlierRun.named(pipeline, folder.run_id)
        last = EarlierRun.last(pipeline, NOTHING_TO_REPLAY)
        if any(last.folder.report(last.folder.name_of(key)) for key in keys):
            raise NoevaError(f"{NOTHING_TO_REPLAY}: no run that is still kept read its files; run the pipeline")
        return last
