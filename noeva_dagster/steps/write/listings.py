"""A `write` to `amazon:`. It counts listings, and each that Amazon does not apply is refused."""

from dataclasses import dataclass

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.step import Outcome
from noeva_dagster.locations.access import Site
from noeva_dagster.model.documents import json_text, read_json
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import BLOB, FILE, IDENTITY, ORIGIN, RECORDS, ROW, Record, digest, fields_of, pick
from noeva_dagster.model.refusals import one_fault, refuse_each
from noeva_dagster.state.blobs import Blobs


@dataclass(frozen=True)
class Listings:
    rows: pl.DataFrame  # for the account
    listings: list[Record]

    @classmethod
    def of(cls, records: pl.DataFrame, blobs: Blobs) -> "Listings":
        """From rows, or from JSON files: a list, one listing a line, or a whole feed with its `messages`."""
        if BLOB not in records.columns:
            return cls(records, pick(records, fields_of(records)).to_dicts())
        places, listings = [], []
        for file in records.iter_rows(named=True):
            found = _in_file(file, blobs)
            listings += found
            places += [
                {
                    "sku": as_text(listing.get("sku", listing.get("id"))),
                    FILE: file[FILE],
                    ROW: row,
                    ORIGIN: file[ORIGIN],
                }
                for row, listing in enumerate(found, 1)
            ]
        return cls(pl.DataFrame(places, schema={"sku": pl.String(), **IDENTITY}), listings)

    def as_one_file(self) -> pl.DataFrame:
        """For the guards on deliveries. No listings are no delivery."""
        whole = {
            "name": "the listings",
            "sha256": digest(json_text(self.listings)),
            RECORDS: len(self.listings),
            ORIGIN: "",
        }
        return pl.DataFrame([whole]).head(len(self.listings))

    def send(self, site: Site, context: StepContext) -> Outcome:
        from noeva_dagster.locations import amazon

        assert site.access.amazon
        messages, faults, feeds, size = {}, {}, [], site.access.amazon.messages_per_feed
        with amazon.connect(site, context.run.secrets) as market:
            for position, listing in enumerate(self.listings):
                try:
                    messages[position] = market.message(listing)
                except ValueError as error:
                    faults[position] = one_fault("invalid_record", str(error))
            positions = [] if faults and context.fails_on_refusal else list(messages)
            for start in range(0, len(positions), size):
                batch = positions[start : start + size]
                context.run.require_lock()
                feed, refused = market.submit([messages[position] for position in batch])
                feeds.append(feed)
                faults |= {
                    batch[at]: _fault(messages[batch[at]]["sku"], issues, feed) for at, issues in refused.items()
                }
                context.progress(start + len(batch), len(positions))
        applied = self.rows[pl.Series([position for position in positions if position not in faults], dtype=pl.UInt32)]
        return Outcome(
            applied,
            [refuse_each(self.rows, dict(sorted(faults.items())))],
            records_in=len(self.listings),
            unreached=len(messages) - len(positions),
            figures={"feeds": feeds},
        )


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
