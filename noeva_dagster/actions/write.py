import re
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import polars as pl
from pydantic import BeforeValidator, PlainValidator

from noeva_dagster.actions import delivery_guards as guards
from noeva_dagster.actions.context import RunContext, StepContext
from noeva_dagster.actions.listings import Listings
from noeva_dagster.actions.located import FOLDERS, Located
from noeva_dagster.actions.step import Outcome, Retry
from noeva_dagster.errors import Mistake, NeverSent, StepError
from noeva_dagster.locations.local_destination import IfExists, Parcel, clear_staging, deliver
from noeva_dagster.options import Text
from noeva_dagster.records import BLOB, DESTINATION, OFFSET, Kind, digest
from noeva_dagster.state.blobs import Reader
from noeva_dagster.state.deliveries import Deliveries
from noeva_dagster.state.feeds import Feed


def _share(written: Any) -> str:
    text = "off" if written is False else str(written).strip()
    if text != "off" and not (re.fullmatch(r"[0-9]+(\.[0-9]+)? ?%", text) and float(text[:-1]) <= 100):
        raise Mistake("expected a share such as 30%, or `off`")
    return text


class Write(Located):
    """Delivers files.

    All are staged under temporary names before any is renamed into place. A file whose bytes are already there is left
    untouched. The step deletes nothing but its own temporary files, and warns of files that it delivered last time and
    not now.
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
    def replaces_deliveries(self) -> bool:
        is_told = "if_exists" in self.model_fields_set or "run_id" in self.placeholders("to")
        return not is_told and self.scheme != "amazon" and self.method != "POST"

    def check(self) -> None:
        self.check_location(self.to, "to", ("feed", "amazon"))
        if self.if_exists != "replace" and self.scheme not in (None, *FOLDERS):
            raise Mistake(f"`{self.scheme}` cannot tell what exists, or keep a version", "if_exists")
        if self.amazon and self.scheme == "amazon" and not self.amazon.seller_id:
            raise Mistake("`seller_id` is required for writing", "amazon")

    def retrying(self) -> tuple[Retry | None, type[Exception]]:
        retry, mendable = super().retrying()
        return retry, NeverSent if not self.retry and (self.method == "POST" or self.scheme == "amazon") else mendable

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
        return Deliveries(run.home, run.pipeline, self.places(run.working_dir)["destination"])

    def as_delivered(self, files: pl.DataFrame) -> pl.DataFrame:
        """A link has one file, whatever its name."""
        return files.with_columns(name=pl.lit(self.name)) if self.scheme == "feed" else files

    def foresee(self, given: pl.DataFrame, run: RunContext) -> None:
        if self.scheme != "amazon":
            guards.refuse_to_go_back(self, self.as_delivered(given), run)

    def clean_up(self, run: RunContext) -> None:
        if self.scheme is None:
            clear_staging(run.path(self.to), self._owner(run))

    def _owner(self, run: RunContext) -> str:
        return digest(str(run.home.path), run.pipeline, self.name)

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        run, destination = context.run, self.places(context.run.working_dir)["destination"]
        if self.scheme == "amazon":
            listings = Listings.of(records, run.home.blobs)
            delivery = listings.as_one_file()
        else:
            delivery = self.as_delivered(records)
        if delivery["name"].is_duplicated().any():
            twice = delivery["name"].filter(delivery["name"].is_duplicated())[0]
            raise StepError(
                "a feed is one file, and this step was given several"
                if self.scheme == "feed"
                else f"two files are named {twice!r}"
            )
        deliveries = self.deliveries(run)
        guards.check(self, deliveries, delivery, context)
        run.require_lock()
        if self.scheme == "amazon":
            outcome = listings.send(self.site(context), context)
        else:
            with closing(Reader(run.home.blobs)) as reader:
                written = self._deliver(records, reader, context)
            rows = records.with_columns(pl.lit(context.masks.text(destination)).alias(DESTINATION))
            outcome = Outcome(rows, records_out=len(written), figures={"unchanged": written.count(False)})
        deliveries.record(delivery, self.name, run.folder.run_id, run.age)
        return replace(outcome, figures={"destination": destination, **outcome.figures})

    def _deliver(self, records: pl.DataFrame, reader: Reader, context: StepContext) -> list[bool]:
        """Whether each file had to be written."""
        run, files = context.run, records.select("name", "size", "sha256", BLOB, OFFSET).iter_rows()
        parcels = [
            Parcel(name, size, sha256, partial(reader.chunks, name, blob, offset, size))
            for name, size, sha256, blob, offset in files
        ]
        owner = self._owner(run)
        if self.scheme is None:
            return deliver(context.path(self.to), parcels, self.if_exists, owner, run.require_lock)
        if not parcels:
            return []
        if self.scheme == "feed":
            feed, (parcel,) = Feed(run.home, run.pipeline, self.name), parcels
            if is_new := (feed.current()["name"], feed.current()["sha256"]) != (parcel.name, parcel.sha256):
                feed.publish(parcel.name, run.home.blobs.whole(records.row(0, named=True)))
            return [is_new]
        if self.scheme in FOLDERS:
            with self.remote_folder(context) as folder:
                return folder.deliver(parcels, self.if_exists, owner)
        from noeva_dagster.locations import web

        with web.connect(self.site(context)) as server:
            return server.send(parcels, self.method)
