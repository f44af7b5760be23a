"""Carries out a plan: notes what is intended, delivers, and confirms what was done."""

from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from functools import partial

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.planner import Action, Change, DeliveryMark
from noeva_dagster.locations.location import DeliveryResult, Location, OutputFile, Site, UnknownFile, Withdrawn
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.records import BLOB, OFFSET
from noeva_dagster.state.blobs import BlobReader
from noeva_dagster.state.manifest import Manifest, Output, Presence
from noeva_dagster.steps.write import guards
from noeva_dagster.steps.write.plan import WritePlan, is_made_again, is_unchanged

Deliver = Callable[[Site, Sequence[OutputFile], Withdrawn], DeliveryResult]


class FileDelivery:
    def __init__(self, plan: WritePlan, manifest: Manifest, kind: Location, site: Site, context: StepContext) -> None:
        self._plan = plan
        self._manifest = manifest
        self._kind = kind
        self._site = site
        self._context = context
        self._sending = {at: change for at, change in plan.changes.items() if self._must_be_sent(change)}
        self._withdrawn = {removal.old.name: plan.forms(removal.old.name) for removal in plan.removals}

    def _must_be_sent(self, change: Change) -> bool:
        """Someone may have collected a file, and would then get its rows again."""
        if not is_unchanged(change):
            return True
        if self._plan.terms.adds:
            return not is_made_again(change)
        run = self._context.run
        return not self._context.position.sourcing.only_new or run.rerun.restores or run.options.force

    def carry_out(self, records: pl.DataFrame, deliver: Deliver, collected: Collection[Output]) -> int:
        """Returns how many files were written."""
        run = self._context.run
        if self._withdrawn and not (self._kind.is_folder or run.options.force):
            raise guards.cannot_remove(list(self._withdrawn), "this kind of destination lets nothing be removed")
        run.require_lock()
        if run.is_dry:
            self._report_unsent()
        mark = DeliveryMark(self._context)
        intended = self._note_intent(mark, collected)
        try:
            result = self._send(records, deliver)
        except BaseException:
            self._note_failure(intended, mark)
            raise

        staying = [name for name in self._withdrawn if name not in result.removed]
        if run.options.force:
            staying = []  # they are left where they are, and forgotten
        self._confirm(intended, result, staying)
        if staying:
            raise guards.cannot_remove(staying, "someone has changed it since")
        if result.removed and not run.is_dry:
            self._context.say(f"delivered before and no longer made, so removed: {', '.join(result.removed)}")
            self._context.report.removed = len(result.removed)  # type: ignore[attr-defined]
        return sum(result.written)

    def _report_unsent(self) -> None:
        for at, change in self._plan.changes.items():
            if at not in self._sending:
                self._context.would_deliver(change.new.name, "unchanged", change.new.records, tuple)

    def _note_intent(self, mark: DeliveryMark, collected: Collection[Output]) -> list[Output]:
        """Notes in the manifest what is about to change, and returns those outputs."""
        changing = [change.new for change in self._sending.values() if not is_unchanged(change)]
        intended = [new._replace(presence=Presence.INTENDED) for new in changing]
        if intended or self._withdrawn:
            mark.set()
            gone = [old._replace(presence=Presence.COLLECTED) for old in collected]
            self._manifest.update(self._plan.as_stored(collected), [*gone, *intended])
        return intended

    def _send(self, records: pl.DataFrame, deliver: Deliver) -> DeliveryResult:
        if not (self._sending or self._withdrawn):
            return DeliveryResult([])
        stored = records[list(self._sending)].select("name", "size", BLOB, OFFSET)
        is_guarded = self._is_guarded()
        with closing(BlobReader(self._context.run.home.blobs)) as reader:
            files = []
            for change, (own_name, size, blob, offset) in zip(self._sending.values(), stored.iter_rows(), strict=True):
                name = own_name if self._kind.has_one_file else change.new.name
                chunks = partial(reader.chunks, name, blob, offset, size)
                files.append(OutputFile(name, size, change.new.sha256, chunks, self._replaced(change), is_guarded))
            try:
                return deliver(self._site, files, self._withdrawn)
            except UnknownFile as unknown:
                raise StepError(
                    f"{unknown.name} in {self._site} is not what this home delivered there, so replacing it could lose "
                    "rows. Someone has changed it, or the home is older than the delivery, as after a restore. In that "
                    "case, first put back the input files that were taken since. To replace it, run once with --force"
                ) from None

    def _is_guarded(self) -> bool:
        """A mirror can be made again from its inbox. Anything else may hold rows that are nowhere else."""
        if "if_exists" in self._site.options.model_fields_set or self._context.run.options.force:
            return False
        sourcing = self._context.position.sourcing
        return sourcing.only_new or sourcing.is_cumulative

    def _replaced(self, change: Change) -> Collection[str]:
        if self._site.options.if_exists == "replace":
            return self._plan.forms(change.new.name)
        is_same_arrival = change.old is not None and change.old.arrival >= change.new.arrival
        if is_made_again(change) and (is_same_arrival or self._context.position.sourcing.only_new):
            return self._plan.forms(change.new.name)
        return ()

    def _note_failure(self, intended: Sequence[Output], mark: DeliveryMark) -> None:
        """Notes what arrived. A file that was only attempted stays intended, since it may have arrived."""
        site = self._site
        arrived = [change for change in self._sending.values() if change.new.name in site.delivered]
        settled = [new for new in intended if new.name in site.delivered or new.name not in site.attempted]
        if settled or arrived:
            self._manifest.update([*settled, *self._displaced(arrived)], [change.new for change in arrived])
        if not (site.delivered or site.attempted):
            mark.take_back()

    def _confirm(self, intended: Sequence[Output], result: DeliveryResult, staying: Collection[str]) -> None:
        plan = self._plan
        # An older run that delivers the same bytes again does not make the delivery older.
        done = [change for change in plan.changes.values() if change.action is not Action.LEAVE]
        removed = plan.as_stored([old for old in plan.going if old.name not in staying])
        versions = [
            old._replace(name=result.versions[old.name], version_of=old.own_name)
            for name in result.versions
            for old in plan.by_name.get(name, ())
        ]
        if done or removed:
            delivered = [change.new for change in done]
            self._manifest.update([*intended, *self._displaced(done), *removed], [*versions, *delivered])

    def _displaced(self, changes: Sequence[Change]) -> list[Output]:
        olds = [old for change in changes for old in self._plan.by_name.get(change.new.name, ())]
        return self._plan.as_stored(olds)
