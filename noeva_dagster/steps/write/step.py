import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import ClassVar, Literal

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
from noeva_dagster.model.records import DESTINATION, ORIGIN, WHY, Kind, Record, one_after_another, visible
from noeva_dagster.state.manifest import Manifest, Output, Presence
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.summary import StepReport
from noeva_dagster.steps.located import LocationStep
from noeva_dagster.steps.write import guards, resending
from noeva_dagster.steps.write.delivery import FileDelivery
from noeva_dagster.steps.write.line_diff import changed_lines
from noeva_dagster.steps.write.names import NameClashes
from noeva_dagster.steps.write.plan import FileSources, Terms, WritePlan
from noeva_dagster.steps.write.rehearsal import rehearse

_PASSED_OVER = "passed_over"  # in its note: the name, SHA-256 and input files of each file that it held back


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
        is_told = "if_exists" in self.model_fields_set or "run_id" in self.placeholders("to")
        return not is_told and not self.kind.adds(self)

    def check(self) -> None:
        self.check_location("to")
        if self.if_exists != "replace" and not self.kind.is_folder:
            raise OptionError(f"`{self.scheme}` cannot tell what exists, or keep a version", "if_exists")

    def retrying(self) -> tuple[Retry | None, type[Exception]]:
        retry, retryable = super().retrying()
        return retry, NeverSent if not self.retry and self.kind.adds(self) else retryable

    def places(self, working_dir: Path) -> dict[str, str]:
        return {"destination": f"{self.scheme}:{self.name}"} if self.kind.is_per_step else super().places(working_dir)

    def keeping(self, way: Way) -> Keeping:
        if not way.only_new or self.kind.is_per_step:
            return Keeping.LATEST
        if self.kind.adds(self) or "run_id" in way.placeholders:
            return Keeping.BESIDE
        return Keeping.LATEST if "if_exists" in self.model_fields_set else Keeping.BY_NAME

    def absorbs_copies(self, path: Sequence[Step]) -> bool:
        return self.kind.deliver_rows is not None

    def can_take_back(self, origin: str, position: StepPosition, run: RunContext) -> bool:
        outputs = self.manifest(run).outputs()
        own = [each for each in outputs if each.sources is None or origin in each.sources]
        arrival = run.file_versions()[origin].arrival
        own = [each for each in own if each.sources or each.arrival == arrival]
        if not self.kind.is_folder or any(len(each.sources or ()) > 1 for each in own):
            return not own
        # Someone who has collected a file would get its rows again.
        names = {each.name for each in own}
        is_collected = any(each.presence == Presence.COLLECTED for each in own)
        return not is_collected and names <= {*self.kind.existing(self.site(run), names)}

    def holds(self, record: Record, outputs: Sequence[Output]) -> bool:
        return self.kind.deliver_rows is not None or any(each.sha256 == record["sha256"] for each in outputs)

    def passed_over(self, folder: RunFolder, since: RunFolder) -> Collection[str]:
        held_back = folder.note(self.name).get(_PASSED_OVER, ())
        if not held_back:
            return ()
        name = since.name_of((folder.inputs() or {}).get("keys", {}).get(self.name, self.name))
        made_then = {sha256 for _, sha256, _ in since.note(name).get(_PASSED_OVER, ())}
        if since.has_records(name) and not self.kind.deliver_rows:
            made_then.update(since.records(name)["sha256"])
        return {origin for _, sha256, sources in held_back if sha256 not in made_then for origin in sources}

    def manifest(self, run: RunContext) -> Manifest:
        if self.kind.is_per_step:
            return Manifest(run.home, run.pipeline, f"{self.scheme}:{run.key_of(self.name)}")
        destination, path = self.places(run.paths.working)["destination"], run.path(self.to)
        is_relative = not Path(self.to).expanduser().is_absolute() and run.paths.working.is_relative_to(
            run.paths.definition
        )
        if self.scheme is None and (is_relative or path.is_relative_to(run.paths.definition)):
            destination = Path(os.path.relpath(path, run.paths.definition)).as_posix()
        return Manifest(run.home, run.pipeline, destination)

    def preflight(self, position: StepPosition, run: RunContext) -> None:
        """Whether it would refuse what it was given in the run that this one goes on from."""
        earlier = run.rerun.earlier
        if not (self.kind.deliver and earlier) or run.rerun.leaves_later or position.sourcing.only_new:
            return
        if all(map(earlier.has_records, position.lineages)):
            given = one_after_another({stream: earlier.records(stream) for stream in position.lineages})
            context = StepContext(run, StepReport(name=self.name, action=self.action, status="running"), position)
            guards.refuse_to_go_back(self._plan(given, context), run)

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
        is_told = "if_exists" in self.model_fields_set or self.kind.is_per_step
        terms = Terms(
            adds=self.kind.adds(self),
            overwrites=is_told or not context.position.sourcing.only_new,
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
        run, position = context.run, context.position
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
        """In per cent."""
        if self.max_shrink is None:
            return default
        return None if self.max_shrink == "off" else Decimal(self.max_shrink[:-1])

    def _note(self, plan: WritePlan, held_back: dict[int, Change], context: StepContext) -> None:
        sources = FileSources(context, context.position.sourcing.sound_steps() if held_back else ())
        origins = plan.files[ORIGIN]
        files = [(each.new.name, each.new.sha256, sources.of(origins[at])) for at, each in held_back.items()]
        context.run.folder.save_note(self.name, {"destination": self.manifest(context.run).key, _PASSED_OVER: files})

    def _deliver_files(self, records: pl.DataFrame, destination: str, context: StepContext) -> Outcome:
        run, site = context.run, self.site(context.run)
        plan = self._plan(records, context)
        clashes = NameClashes(plan, self.kind, site, context)
        refused = clashes.settle()
        left = self._guard(plan, context)
        resent = resending.Resending()
        if plan.terms.adds and context.position.sourcing.only_new:
            resent = resending.ask_before_resending(plan, context, may_repeat=self.retry is not None)

        assert self.kind.deliver
        deliver = partial(rehearse, self.kind, plan, context) if run.is_dry else self.kind.deliver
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
        done = [
            change.new._replace(sources=()) for change in plan.changes.values() if change.action is not Action.LEAVE
        ]
        if done and not sent.failure:
            self.manifest(context.run).update(plan.as_stored(plan.delivered), done)
        outcome = Outcome(sent.applied, [sent.refused], records_in=batch.rows.height, unreached=sent.unreached)
        return replace(outcome, figures=sent.figures, failure=sent.failure)
