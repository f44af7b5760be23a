import os
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Annotated, Any, Literal

import polars as pl
from pydantic import BeforeValidator, PlainValidator

from noeva_dagster.engine.context import RunContext, StepContext, StepPosition
from noeva_dagster.engine.protocols import Delivery, Preflight, Stateful
from noeva_dagster.engine.step import Outcome, Retry, Step
from noeva_dagster.locations.local_destination import (
    DeliveryResult,
    IfExists,
    OutputFile,
    clear_staging,
    deliver,
    withdraw,
)
from noeva_dagster.model.errors import NeverSent, OptionError, cut
from noeva_dagster.model.options import Text
from noeva_dagster.model.records import BLOB, DESTINATION, OFFSET, WHY, Kind, digest, one_after_another
from noeva_dagster.state.blobs import Reader
from noeva_dagster.state.deliveries import Deliveries
from noeva_dagster.state.feeds import Feed
from noeva_dagster.steps.located import FOLDERS, LocationStep
from noeva_dagster.steps.write import guards
from noeva_dagster.steps.write.listings import Listings
from noeva_dagster.steps.write.plan import AT, OWN, DeliveryPlan


def _share(written: Any) -> str:
    text = "off" if written is False else str(written).strip()
    if text != "off" and not (re.fullmatch(r"[0-9]+(\.[0-9]+)? ?%", text) and float(text[:-1]) <= 100):
        raise OptionError("expected a share such as 30%, or `off`")
    return text


class Write(LocationStep, Delivery, Stateful, Preflight):
    """Delivers files.

    All are staged under temporary names before any is renamed into place. A file whose bytes are already there is left
    untouched. The step warns of files that it delivered last time and not now. A replay replaces the files that it made
    from the same input, whatever `if_exists` says, and removes those that it no longer makes. Where a program gives a
    file the name of another input's delivery, that file is refused.
    """

    action: Literal["write"] = "write"
    to: Text
    """A folder, which is made if need be; a [URL](feeds.md#locations); `feed:`, the download link; or `amazon:`."""
    if_exists: IfExists = "replace"
    """Where a file of that name has other content. `new_version` keeps the old one as `name.1.csv`, `name.2.csv` and
    so on; `fail` delivers nothing."""
    max_shrink: Annotated[str, PlainValidator(_share, json_schema_input_type=str | bool)] | None = None
    """Refuses to replace a file with one that has this share fewer records, or fewer still. By default `50%` for
    `feed:`, `amazon:` and after a `merge`, and elsewhere `off`. `noeva run --allow-shrink` overrides it once."""
    method: Annotated[Literal["PUT", "POST"], BeforeValidator(lambda written: str(written).upper())] = "PUT"
    """HTTP. A POST that was sent is tried again only if `retry` is given."""

    locations = frozenset({"to"})
    example = "{name: delivered, action: write, to: out, if_exists: new_version}"

    @property
    def takes(self) -> Kind:  # type: ignore[override]
        return Kind.EITHER if self.scheme == "amazon" else Kind.FILES

    @property
    def gives(self) -> Kind:  # type: ignore[override]
        return Kind.ROWS if self.scheme == "amazon" else Kind.FILES

    @property
    def refuses(self) -> Kind:  # type: ignore[override]
        return Kind.ROWS if self.scheme == "amazon" else Kind.NOTHING

    @property
    def keeps_state(self) -> bool:
        return self.scheme == "feed"

    @property
    def replaces_deliveries(self) -> bool:
        is_told = "if_exists" in self.model_fields_set or "run_id" in self.placeholders("to")
        return not is_told and self.scheme != "amazon" and self.method != "POST"

    def check(self) -> None:
        self.check_location(self.to, "to", ("feed", "amazon"))
        if self.if_exists != "replace" and self.scheme not in (None, *FOLDERS):
            raise OptionError(f"`{self.scheme}` cannot tell what exists, or keep a version", "if_exists")
        if self.amazon and self.scheme == "amazon" and not self.amazon.seller_id:
            raise OptionError("`seller_id` is required for writing", "amazon")

    def retrying(self) -> tuple[Retry | None, type[Exception]]:
        retry, retryable = super().retrying()
        return retry, NeverSent if not self.retry and (self.method == "POST" or self.scheme == "amazon") else retryable

    def places(self, working_dir: Path) -> dict[str, str]:
        return (
            {"destination": f"{self.scheme}:{self.name}"}
            if self.scheme in ("feed", "amazon")
            else super().places(working_dir)
        )

    def shrink_limit(self, after_merge: bool) -> Decimal | None:
        """In per cent."""
        share = self.max_shrink or ("50%" if after_merge or self.scheme in ("feed", "amazon") else "off")
        return None if share == "off" else Decimal(share[:-1])

    def deliveries(self, run: RunContext) -> Deliveries:
        if self.scheme in ("feed", "amazon"):
            return Deliveries(run.home, run.pipeline, f"{self.scheme}:{run.key_of(self.name)}")
        destination, path = self.places(run.working_dir)["destination"], run.path(self.to)
        is_relative = not Path(self.to).expanduser().is_absolute() and run.working_dir.is_relative_to(run.project)
        if self.scheme is None and (is_relative or path.is_relative_to(run.project)):
            destination = Path(os.path.relpath(path, run.project)).as_posix()
        return Deliveries(run.home, run.pipeline, destination)

    def as_delivered(self, files: pl.DataFrame, run: RunContext) -> pl.DataFrame:
        """A link has one file, whatever its name."""
        return files.with_columns(name=pl.lit(run.key_of(self.name))) if self.scheme == "feed" else files

    def preflight(self, givers: Sequence[Step], position: StepPosition, run: RunContext) -> None:
        """Whether it would refuse what it was given in the run that this one goes on from."""
        if self.scheme != "amazon" and (earlier := run.earlier) and all(map(earlier.has_records, position.lineages)):
            given = one_after_another({stream: earlier.records(stream) for stream in position.lineages})
            guards.refuse_to_go_back(self._plan(self.as_delivered(given, run), position, run), run)

    def clean_up(self, run: RunContext) -> None:
        if self.scheme is None:
            clear_staging(run.path(self.to), self._owner(run))

    def _owner(self, run: RunContext) -> str:
        return digest(str(run.home.path), run.pipeline, self.name)

    def _plan(self, files: pl.DataFrame, position: StepPosition, run: RunContext) -> DeliveryPlan:
        return DeliveryPlan(files, self.deliveries(run).earlier(), run.key_of(self.name), position, run)

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        run, destination = context.run, self.places(context.run.working_dir)["destination"]
        listings = Listings.of(records, run.home.blobs) if self.scheme == "amazon" else None
        files = listings.as_one_file() if listings else self.as_delivered(records, run)
        plan = self._plan(files, context.position, run)
        faults = guards.check(self, plan, context)
        if listings:
            outcome = self._send_listings(listings, plan, context)
        else:
            receipt = self._deliver(records, plan, context)
            rows = records.with_columns(pl.lit(context.masks.text(destination)).alias(DESTINATION))
            left = records[plan.left[AT]].with_columns(pl.lit("a later run's delivery").alias(WHY))
            figures = {"unchanged": receipt.written[: plan.due.height].count(False)}
            outcome = Outcome(rows[plan.due[AT]], faults, left.height, dropped=[left], figures=figures)
        run.folder.save_note(self.name, {"destination": self.deliveries(run).key})
        return replace(outcome, figures={"destination": destination, **outcome.figures})

    def _send_listings(self, listings: Listings, plan: DeliveryPlan, context: StepContext) -> Outcome:
        if count := plan.left.height and len(listings.listings):
            return Outcome(listings.rows.clear(), filtered=count, records_in=count)
        outcome = listings.send(self.site(context), context)
        self.deliveries(context.run).record(plan.to_record(), (), {})
        return outcome

    def _deliver(self, records: pl.DataFrame, plan: DeliveryPlan, context: StepContext) -> DeliveryResult:
        run, deliveries = context.run, self.deliveries(context.run)
        restored = plan.restored(deliveries.key) if self.scheme in (None, *FOLDERS) else plan.due.clear()
        withdrawn = dict(plan.withdrawn.join(restored, on="name", how="anti").select("name", "sha256").iter_rows())
        files = pl.concat([plan.due, restored], how="diagonal").select("name", "size", "sha256", BLOB, OFFSET, OWN)
        run.require_lock()
        with closing(Reader(run.home.blobs)) as reader:
            parcels = [
                OutputFile(name, size, sha256, partial(reader.chunks, name, blob, offset, size), own)
                for name, size, sha256, blob, offset, own in files.iter_rows()
            ]
            if self.scheme == "feed":
                receipt, staying = self._publish(records[plan.due[AT]], context), list(withdrawn)
            else:
                receipt, staying = self._send(parcels, withdrawn, context)
        if staying:
            context.warn(f"delivered before and no longer made, but still there: {cut(', '.join(staying), 500)}")
        if gone := [name for name in withdrawn if name not in staying]:
            context.warn(f"delivered before and no longer made, so removed: {cut(', '.join(gone), 500)}")
        deliveries.record(pl.concat([plan.to_record(), restored], how="diagonal"), gone, receipt.versions)
        return receipt

    def _publish(self, files: pl.DataFrame, context: StepContext) -> DeliveryResult:
        run, written = context.run, []
        for file in files.iter_rows(named=True):
            current = (feed := Feed(run.home, run.pipeline, context.key)).current()
            written.append((current["name"], current["sha256"]) != (file["name"], file["sha256"]))
            if written[-1]:
                feed.publish(file["name"], run.home.blobs.whole(file))
        return DeliveryResult(written)

    def _send(
        self, parcels: list[OutputFile], withdrawn: dict[str, str], context: StepContext
    ) -> tuple[DeliveryResult, list[str]]:
        """Also the withdrawn files that stay."""
        run, owner = context.run, self._owner(context.run)
        if self.scheme is None:
            receipt = deliver(path := context.path(self.to), parcels, self.if_exists, owner, run.require_lock)
            return receipt, [name for name, sha256 in withdrawn.items() if not withdraw(path, name, sha256)]
        if not parcels and not withdrawn:
            return DeliveryResult([]), []
        if self.scheme in FOLDERS:
            with self.remote_folder(context) as folder:
                receipt = folder.deliver(parcels, self.if_exists, owner, run.require_lock)
                return receipt, [name for name, sha256 in withdrawn.items() if not folder.withdraw(name, sha256)]
        from noeva_dagster.locations import web

        # What was posted once would arrive twice.
        is_sent = [self.method != "POST" or parcel.replaces != parcel.sha256 for parcel in parcels]
        with web.connect(self.site(context)) as server:
            server.send(list(compress(parcels, is_sent)), self.method, run.require_lock)
        return DeliveryResult(is_sent), list(withdrawn)
