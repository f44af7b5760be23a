"""A `write` to `amazon:`. It counts listings, and each that Amazon does not apply is refused."""

from collections.abc import Callable
from typing import Any

import polars as pl

from noeva_dagster.locations.location import RowsSent, Site
from noeva_dagster.model.documents import json_text, read_json
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import BLOB, FILE, IDENTITY, ORIGIN, RECORDS, ROW, Record, digest, fields_of, pick
from noeva_dagster.model.refusals import one_fault, refuse_each
from noeva_dagster.state.blobs import Blobs


class Listings:
    def __init__(self, connect: Callable[[Site], Any], site: Site, records: pl.DataFrame) -> None:
        """From rows, or from JSON files: a list, one listing a line, or a whole feed with its `messages`."""
        self._connect, self._site = connect, site
        if BLOB not in records.columns:
            self.rows, self.listings = records, pick(records, fields_of(records)).to_dicts()
            return
        places, self.listings = [], []
        for file in records.iter_rows(named=True):
            found = _in_file(file, site.home.blobs)
            self.listings += found
            places += [
                {
                    "sku": as_text(listing.get("sku", listing.get("id"))),
                    FILE: file[FILE],
                    ROW: row,
                    ORIGIN: file[ORIGIN],
                }
                for row, listing in enumerate(found, 1)
            ]
        self.rows = pl.DataFrame(places, schema={"sku": pl.String(), **IDENTITY})

    def as_one_file(self) -> pl.DataFrame:
        whole = {
            "name": "the listings",
            "sha256": digest(json_text(self.listings)),
            RECORDS: len(self.listings),
            ORIGIN: "",
        }
        return pl.DataFrame([whole]).head(len(self.listings))

    def send(self, stops_at_refusal: bool, progress: Callable[[int, int], None]) -> RowsSent:
        site = self._site
        messages, faults, feeds, size = {}, {}, [], site.options.amazon.messages_per_feed
        with self._connect(site) as market:
            for position, listing in enumerate(self.listings):
                try:
                    messages[position] = market.message(listing)
                except ValueError as error:
                    faults[position] = one_fault("invalid_record", str(error))
            positions = [] if faults and stops_at_refusal else list(messages)
            for start in range(0, len(positions), size):
                batch = positions[start : start + size]
                site.require_lock()
                feed, refused = market.submit([messages[position] for position in batch])
                feeds.append(feed)
                faults |= {
                    batch[at]: _fault(messages[batch[at]]["sku"], issues, feed) for at, issues in refused.items()
                }
                progress(start + len(batch), len(positions))
        applied = self.rows[pl.Series([position for position in positions if position not in faults], dtype=pl.UInt32)]
        refusals = refuse_each(self.rows, dict(sorted(faults.items())))
        return RowsSent(applied, refusals, len(messages) - len(positions), {"feeds": feeds})


def _fault(sku: str, issues: list[Record], feed: str) -> Record:
    errors = {issue.get("attributeName") or "sku": issue["message"] for issue in issues}
    codes = ", ".join(dict.fromkeys(issue.get("code", "no code") for issue in issues))
    fault = one_fault(
        "refused_by_amazon",
        f"Amazon refused the listing ({codes})",
        sku,
        errors=errors,
        details={"sku": sku, "feed": feed, "issues": issues},
    )
    return fault | {"message": f"Amazon refused {sku}: {' '.join(issue['message'] for issue in issues)}"}


def _in_file(file: Record, blobs: Blobs) -> list[Record]:
    try:
        text = b"".join(blobs.chunks(file)).decode("utf-8-sig")
        found = (
            [read_json(line) for line in text.split("\n") if line.strip()]
            if file["name"].endswith(".jsonl")
            else read_json(text)
        )
    except ValueError as error:
        raise StepError(
            f"{file['name']} is not JSON ({error}); give `amazon:` rows, or `serialize` them as json"
        ) from None
    found = found.get("messages") if isinstance(found, dict) else found
    if not isinstance(found, list) or not all(isinstance(listing, dict) for listing in found):
        raise StepError(f"{file['name']} holds no list of listings")
    return found
