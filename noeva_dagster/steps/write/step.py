import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.onward import Keeping
from noeva_dagster.engine.planner import Action, Change
from noeva_dagster.engine.position import StepPosition
from noeva_dagster.engine.protocols import Asking, Delivery, Preflight, Stateful, Way
from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.engine.step import Outcome, Retry, Step
from noeva_dagster.locations.location import IfExists, RowDelivery
from noeva_dagster.locations.registry import DestinationOptions
from noeva_dagster.model.errors import NeverSent, OptionError
from noeva_dagster.model.options import Text
from noeva_dagster.model.records import DESTINATION, ORIGIN, WHY, Kind, Record, concatenated, visible
from noeva_dagster.state.manifest import Manifest, Output, Presence
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.summary import StepReport
from noeva_dagster.steps.located import LocationStep
from noeva_dagster.steps.write import guards, resending
from noeva_dagster.steps.write.delivery import FileDelivery
from noeva_dagster.steps.write.line_diff import changed_lines
from noeva_dagster.steps.write.names import NameClashes
from noeva_dagster.steps.write.plan import FileSources, Terms, WritePlan
from noeva_dagster.steps.write.rehearsal import Rehearsal

_PASSED_OVER = "passed_over"  # in its note: the files that it held back


class _HeldBack(NamedTuple):
    name: str
    sha256: str
    sources: Sequence[str]  # the origins of its input files


def _held_back_in(folder: RunFolder, step: str) -> list[_HeldBack]:
    return [_HeldBack(*file) for file in folder.note(step).get(_PASSED_OVER, ())]


class Write(DestinationOptions, LocationStep, Delivery, Stateful, Preflight, Asking):
    """Delivers files.

    All are staged under temporary names before any is renamed into place. A file whose bytes are already there is left
    untouched. A replay replaces the files that it made from the same input, whatever `if_exists` says, and removes
    those that it no longer makes. With `only_new`, no delivery is overwritten by another input's: the later file is
    numbered, as `export.1.csv`, or refused if a program named it.
    """

    action: Literal["write"] = "write"
    to: Text
    """A folder, which is made if need be; a [URL](guides/locations.md#locations); `feed:`, the download link; or
    `amazon:`."""
    if_exists: IfExists = "replace"
    """Where a file of that name has other content. `new_version` keeps the old one as `name.1.csv`, `name.2.csv` and
    so on; `fail` delivers nothing."""
    max_shrink: guards.ShrinkLimit | None = None
    """Refuses to replace a file with one that has this share fewer records, or fewer still. By default `50%` for
    `feed:`, `amazon:`, after a `merge`, and for a new snapshot under `only_new`; elsewhere `off`.
    `noeva run --allow-shrink` overrides it once."""

    locations = frozenset({"to"})
    rehearses = True
    questions = resending.CHOICES
    example = "{name: delivered, action: write, to: out, if_exists: new_version}"
    field_references: ClassVar = {}

    @property
    def takes(self) -> Kind:  # type: ignore[override]
        return Kind.EITHER if self.kind.deliver_rows else Kind.FILES

    @property
    def gives(self) -> Kind:  # type: ignore[override]
        return Kind.ROWS if self.kind.deliver_rows else Kind.FILES

    @property
    def refuses(self) -> Kind:  # type: ignore[override]
        if self.kind.deliver_rows:
            return Kind.ROWS
        return Kind.FILES if self.kind.adds(self) else Kind.NOTHING

    @property
    def keeps_state(self) -> bool:
        return self.kind.has_one_file

    @property
    def replaces_deliveries(self) -> bool:
        if self._says_if_exists or "run_id" in self.placeholders("to"):
            return False
        return not self.kind.adds(self)

    @property
    def _says_if_exists(self) -> bool:
        return "if_exists" in self.model_fields_set

    def check(self) -> None:
        self.check_location("to")
        if self.if_exists != "replace" and not self.kind.is_folder:
            raise OptionError(f"`{self.scheme}` cannot tell what exists, or keep a version", "if_exists")

    def retrying(self) -> tuple[Retry | None, type[Exception]]:
        retry, retryable = super().retrying()
        if self.kind.adds(self) and not self.retry:  # what may have arrived would then be there twice
            return retry, NeverSent
        return retry, retryable

    def places(self, working_dir: Path) -> dict[str, str]:
        return {"destination": f"{self.scheme}:{self.name}"} if self.kind.is_per_step else super().places(working_dir)

    def keeping(self, way: Way) -> Keeping:
        if not way.only_new or self.kind.is_per_step:
            return Keeping.LATEST
        if self.kind.adds(self) or "run_id" in way.placeholders:
            return Keeping.BESIDE
        return Keeping.LATEST if self._says_if_exists else Keeping.BY_NAME

    def absorbs_copies(self, path: Sequence[Step]) -> bool:
        return self.kind.deliver_rows is not None

    def can_take_back(self, origin: str, position: StepPosition, run: RunContext) -> bool:
        outputs = self._outputs_from(origin, run)
        if not outputs:
            return True
        if not self.kind.is_folder:
            return False
        for output in outputs:
            has_other_inputs = len(output.sources or ()) > 1
            # Someone who has collected a file would get its rows again.
            if has_other_inputs or output.presence == Presence.COLLECTED:
                return False
        names = {output.name for output in outputs}
        return names <= set(self.kind.existing(self.site(run), names))

    def _outputs_from(self, origin: str, run: RunContext) -> list[Output]:
        """Returns what was delivered from a file. A home of format 2 knew only the arrival."""
        arrival = run.file_versions()[origin].arrival
        outputs = []
        for output in self.manifest(run).outputs():
            is_from_it = output.arrival == arrival if output.sources is None else origin in output.sources
            if is_from_it:
                outputs.append(output)
        return outputs

    def holds(self, record: Record, outputs: Sequence[Output]) -> bool:
        return self.kind.deliver_rows is not None or any(output.sha256 == record["sha256"] for output in outputs)

    def passed_over(self, folder: RunFolder, since: RunFolder) -> Collection[str]:
        held_back = _held_back_in(folder, self.name)
        if not held_back:
            return ()
        keys = (folder.inputs() or {}).get("keys", {})
        name_then = since.name_of(keys.get(self.name, self.name))
        made_then = {file.sha256 for file in _held_back_in(since, name_then)}
        if since.has_records(name_then) and not self.kind.deliver_rows:
            made_then.update(since.records(name_then)["sha256"])
        return {origin for file in held_back if file.sha256 not in made_then for origin in file.sources}

    def manifest(self, run: RunContext) -> Manifest:
        if self.kind.is_per_step:
            return Manifest(run.home, run.pipeline, f"{self.scheme}:{run.key_of(self.name)}")
        destination = self.places(run.paths.working)["destination"]
        if self.scheme is None and self._moves_with_project(run):
            destination = Path(os.path.relpath(run.path(self.to), run.paths.definition)).as_posix()
        return Manifest(run.home, run.pipeline, destination)

    def _moves_with_project(self, run: RunContext) -> bool:
        project = run.paths.definition
        is_relative = not Path(self.to).expanduser().is_absolute()
        return (is_relative and run.paths.working.is_relative_to(project)) or run.path(self.to).is_relative_to(project)

    def preflight(self, position: StepPosition, run: RunContext) -> None:
        """Raises if the step would refuse the files that it had in the run that this one goes on from."""
        earlier = run.rerun.earlier
        if not (self.kind.deliver and earlier) or run.rerun.leaves_later or position.sourcing.only_new:
            return
        if all(map(earlier.has_records, position.lineages)):
            files = concatenated({stream: earlier.records(stream) for stream in position.lineages})
            context = StepContext(run, StepReport(name=self.name, action=self.action, status="running"), position)
            guards.refuse_to_go_back(self._plan(files, context), run)

    def clean_up(self, run: RunContext) -> None:
        self.kind.clean_up(self.site(run))

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        destination = self.places(context.run.paths.working)["destination"]
        if self.kind.deliver_rows:
            outcome = self._deliver_rows(self.kind.deliver_rows(self.site(context.run), records), context)
        else:
            outcome = self._deliver_files(records, context.masks.text(destination), context)
        return replace(outcome, figures={"destination": destination, **outcome.figures})

    def _plan(self, files: pl.DataFrame, context: StepContext) -> WritePlan:
        run = context.run
        if self.kind.has_one_file:  # whatever its name
            files = files.with_columns(name=pl.lit(context.key))
        terms = Terms(
            adds=self.kind.adds(self),
            overwrites=self._says_if_exists or self.kind.is_per_step or not context.position.sourcing.only_new,
            keeps_versions=self.if_exists != "replace",
            goes_back=run.options.force and not self._leaves_later(context),
        )
        return WritePlan(files, self.manifest(run).outputs(), terms, context)

    def _leaves_later(self, context: StepContext) -> bool:
        return context.run.rerun.leaves_later and not self._adds_rows(context)

    def _adds_rows(self, context: StepContext) -> bool:
        """Passing over such rows would lose them, and sending them may undo later ones."""
        return context.position.sourcing.only_new and self.kind.deliver_rows is not None

    def _guard(self, plan: WritePlan, context: StepContext) -> dict[int, Change]:
        """Takes out of the plan, and returns, the files that a later run's delivery stands in the way of."""
        run = context.run
        position = context.position
        if not self._leaves_later(context):
            guards.refuse_to_go_back(plan, run)
        if not (position.sourcing.only_new or run.rerun.is_replay):
            guards.warn_of_files_left(self, plan, context)
        if not (run.options.allow_shrink or self._adds_rows(context)):
            is_whole_state = position.sourcing.is_cumulative or self.kind.is_per_step
            limit = self._shrink_limit(guards.USUAL_LIMIT if is_whole_state else None)
            guards.refuse_to_shrink(plan, limit, self._shrink_limit(guards.USUAL_LIMIT), run.rerun.is_replay)
        return plan.take_out(list(guards.later_in_the_way(plan)))

    def _shrink_limit(self, default: Decimal | None) -> Decimal | None:
        return default if self.max_shrink is None else guards.per_cent(self.max_shrink)

    def _note(self, plan: WritePlan, held_back: dict[int, Change], context: StepContext) -> None:
        files = []
        if held_back:
            sources = FileSources(context, context.position.sourcing.sound_steps())
            origins = plan.files[ORIGIN]
            for at, change in held_back.items():
                files.append(_HeldBack(change.new.name, change.new.sha256, sources.of(origins[at])))
        context.run.folder.save_note(self.name, {"destination": self.manifest(context.run).key, _PASSED_OVER: files})

    def _deliver_files(self, records: pl.DataFrame, destination: str, context: StepContext) -> Outcome:
        run = context.run
        site = self.site(context.run)
        plan = self._plan(records, context)
        clashes = NameClashes(plan, self.kind, site, context)
        refused = clashes.settle()
        left = self._guard(plan, context)
        resent = resending.Resending()
        if plan.terms.adds and context.position.sourcing.only_new:
            resent = resending.ask_before_resending(plan, context, may_repeat=self.retry is not None)

        assert self.kind.deliver
        deliver = Rehearsal(self.kind, plan, context).deliver if run.is_dry else self.kind.deliver
        delivery = FileDelivery(plan, self.manifest(run), self.kind, site, context)
        written = delivery.carry_out(records, deliver, clashes.collected)
        self._note(plan, left | resent.waiting, context)

        delivered = records[list(plan.changes)].with_columns(pl.lit(destination).alias(DESTINATION))
        if not self.kind.has_one_file:
            names = [change.new.name for change in plan.changes.values()]
            delivered = delivered.with_columns(pl.Series("name", names, pl.String))
        dropped = [
            records[list(left)].with_columns(pl.lit("a later run's delivery").alias(WHY)),
            records[list(resent.skipped)].with_columns(pl.lit("the answer not to send it again").alias(WHY)),
        ]
        return Outcome(
            delivered,
            [*refused, *resent.questions],
            filtered=len(left) + len(resent.skipped),
            dropped=dropped,
            figures={"unchanged": delivered.height - written},
        )

    def _deliver_rows(self, batch: RowDelivery, context: StepContext) -> Outcome:
        plan = self._plan(batch.as_one_file(), context)
        left = self._guard(plan, context)
        self._note(plan, left, context)
        if left:
            return Outcome(batch.rows.clear(), filtered=batch.rows.height, records_in=batch.rows.height)
        sent = batch.send(context.fails_on_refusal, context.progress, context.run.is_dry)
        for warning in sent.warnings:
            context.warn(warning)
        if context.run.is_dry:
            lines = partial(changed_lines, [], visible(sent.applied).write_ndjson().splitlines())
            context.would_deliver("the listings", "changed", sent.applied.height, lines)
        changes = [change for change in plan.changes.values() if change.action is not Action.LEAVE]
        done = [change.new._replace(sources=()) for change in changes]
        if done and not sent.failure:
            self.manifest(context.run).update(plan.as_stored(plan.delivered), done)
        outcome = Outcome(sent.applied, [sent.refused], records_in=batch.rows.height, unreached=sent.unreached)
        return replace(outcome, figures=sent.figures, failure=sent.failure)
