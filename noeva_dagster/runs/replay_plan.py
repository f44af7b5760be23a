"""Which arrivals a replay takes again."""

from collections.abc import Collection, Iterator, Sequence

from noeva_dagster.definition.pipeline import Pipeline
from noeva_dagster.definition.plan import fingerprint, plan_of
from noeva_dagster.engine.protocols import FileSource, Remembering
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.runs.dues import what_is_due
from noeva_dagster.runs.earlier_run import EarlierRun
from noeva_dagster.state.corrections import Correction
from noeva_dagster.state.dead_letters import DeadLetters
from noeva_dagster.state.shares import Pass, dependent_runs, latest_shares

NOTHING_TO_REPLAY = "there is nothing to replay"


class ReplayPlan:
    """`runs` has one run for each arrival, oldest first. Where a step remembers, the last one is that of its newest
    share, so that what is delivered is today's state."""

    def __init__(self, pipeline: Pipeline, start: str | None, corrections: Sequence[Correction]) -> None:
        self._pipeline = pipeline
        self._home = pipeline.home
        self._letters = DeadLetters(self._home, pipeline.name)
        self._keys = pipeline.step_keys(self._home).by_name
        named = [EarlierRun.to_replay(pipeline, start)] if start else []
        self.due = what_is_due(pipeline, corrections, looks_for_damage=True)
        self.runs = named or self._by_default()
        self.restores = bool(named)  # an unchanged file that someone has collected is otherwise not delivered again

        remembering = {self._keys[step.name] for step in pipeline.steps if isinstance(step, Remembering)}
        shares = [row for row in latest_shares(self._home.operations, pipeline.name) if row["step"] in remembering]
        newest = max(shares, key=lambda row: row["arrival"], default=None)
        if newest and newest["arrival"] > self.runs[-1].inputs.arrival:
            self.runs.append(EarlierRun.to_replay(pipeline, newest["run_id"]))

    def passes(self, done: Sequence[Pass]) -> Iterator[EarlierRun]:
        """Yields the runs to take before the last.

        The caller adds each to `done` before it asks for the next, since only then is it known which of them depend on
        others. Those come again, once all the others are up to date.
        """
        *older, last = self.runs
        yield from older
        dependent = dependent_runs(self._home, self._pipeline.name, done)
        again = sorted(dependent.keys() - {last.inputs.arrival})
        if again:
            yield last
        for arrival in again:
            yield EarlierRun.to_replay(self._pipeline, dependent[arrival])

    def _by_default(self) -> list[EarlierRun]:
        """Picks the runs whose results would differ now; else the last with open dead letters; else the last run."""
        run_ids = {due.run_id for due in self.due if due.run_id}
        run_ids |= self._perhaps_mended()
        if not run_ids:
            run_ids = {batch["run_id"] for batch in self._letters.pending()[-1:]}
        return newest_of_each_arrival(self._pipeline, run_ids) or [self._last_with_input()]

    def _perhaps_mended(self) -> set[str]:
        """Finds the runs with dead letters that a changed definition, or a consulted table, may have mended."""
        graph = self._pipeline.graph
        plan = fingerprint(plan_of(self._pipeline))
        of_other_plans = {row["id"] for row in self._home.operations.runs(self._pipeline.name) if row["plan"] != plan}
        consulting = {name for name in graph.steps if graph.named_inputs(name)}
        if not (of_other_plans or consulting):  # spares reading every batch
            return set()
        batches = self._letters.pending()
        return {each["run_id"] for each in batches if each["step"] in consulting or each["run_id"] in of_other_plans}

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


def newest_of_each_arrival(pipeline: Pipeline, run_ids: Collection[str]) -> list[EarlierRun]:
    """Gives one of these runs for each arrival, in the order of the arrivals."""
    if not run_ids:
        return []
    runs = reversed(pipeline.home.operations.runs(pipeline.name))
    newest = {row["arrival"]: row["id"] for row in runs if row["id"] in run_ids}
    return [EarlierRun.to_replay(pipeline, newest[arrival]) for arrival in sorted(newest)]
