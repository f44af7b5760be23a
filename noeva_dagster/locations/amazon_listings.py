"""A `write` to `amazon:`. It counts listings, and each that Amazon does not apply is refused."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from noeva_dagster.locations.amazon_feed import FeedReport, fits, in_feeds, size_of, submit
from noeva_dagster.locations.amazon_messages import message_of
from noeva_dagster.locations.location import RowsSent, Site
from noeva_dagster.model.documents import json_text, read_json
from noeva_dagster.model.errors import StepError, counted, cut
from noeva_dagster.model.placeholders import as_text
from noeva_dagster.model.records import (
    BLOB,
    BRANCH,
    FILE,
    IDENTITY,
    ORIGIN,
    RECORDS,
    ROW,
    Record,
    branch_schema,
    digest,
    fields_of,
    pick,
)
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
                    BRANCH: file.get(BRANCH),
                }
                for row, listing in enumerate(found, 1)
            ]
        self.rows = pl.DataFrame(places, schema={"sku": pl.String(), **IDENTITY, **branch_schema(records)})

    def as_one_file(self) -> pl.DataFrame:
        whole = {
            "name": "the listings",
            "sha256": digest(json_text(self.listings)),
            RECORDS: len(self.listings),
            ORIGIN: "",
        }
        return pl.DataFrame([whole]).head(len(self.listings))

    def send(self, stops_at_refusal: bool, progress: Callable[[int, int], None], is_dry: bool) -> RowsSent:
        messages, faults = self._messages()
        due, options = {} if faults and stops_at_refusal else messages, self._site.options.amazon
        account, failure = _Account(list(due) if is_dry else [], faults), None
        with self._connect(self._site) as api:
            feeds = [] if is_dry else list(in_feeds(due, options.messages_per_feed))
            for done, positions in enumerate(feeds):
                try:
                    self._site.require_lock()
                    account.add(submit(api, [messages[at] for at in positions], options), positions, messages)
                except StepError as error:
                    if not done:
                        raise
                    failure = (
                        f"{error}. Before that, Amazon took {counted(len(account.applied), 'listing')} (feed "
                        f"{', '.join(account.feeds)}). It may have taken some of the next {len(positions):,}, and "
                        f"{sum(map(len, feeds[done + 1 :])):,} more were not sent"
                    )
                    break
                progress(done + 1, len(feeds))
        applied = self.rows[pl.Series(account.applied, dtype=pl.UInt32)]
        refused = refuse_each(self.rows, dict(sorted(faults.items())))
        unreached = self.rows.height - applied.height - refused.height
        return RowsSent(applied, refused, unreached, {"feeds": account.feeds}, list(account.warnings()), failure)

    def _messages(self) -> tuple[dict[int, Record], dict[int, Record]]:
        """By position: those that can be sent, and the faults of the others."""
        messages, faults = {}, {}
        for position, listing in enumerate(self.listings):
            try:
                if not fits(size_of(message := message_of(listing, self._site.options.amazon))):
                    raise ValueError("the listing is larger than a whole feed may be")
                messages[position] = message
            except ValueError as error:
                faults[position] = one_fault("invalid_record", str(error))
        return messages, faults


@dataclass
class _Account:
    """What has become of the listings so far, by their positions."""

    applied: list[int]
    faults: dict[int, Record]
    feeds: list[str] = field(default_factory=list)
    _warned: dict[str, list[str]] = field(default_factory=dict)  # by Amazon's code

    def add(self, processed: FeedReport, positions: list[int], messages: Mapping[int, Record]) -> None:
        self.feeds.append(processed.feed)
        skus = [messages[position]["sku"] for position in positions]
        for at, position in enumerate(positions):
            if errors := [issue for issue in processed.issues.get(at, ()) if issue["severity"] == "ERROR"]:
                self.faults[position] = _fault(skus[at], errors, processed.feed)
            else:
                self.applied.append(position)
        for at, issues in processed.issues.items():
            for issue in (each for each in issues if each["severity"] == "WARNING"):
                about = skus[at] if at >= 0 else f"feed {processed.feed}"
                self._warned.setdefault(issue.get("code", "no code"), []).append(f"{about}: {issue['message']}")

    def warnings(self) -> Iterator[str]:
        for code, said in self._warned.items():
            yield f"Amazon gave {counted(len(said), 'warning')} ({code}), such as {cut(said[0], 400)}"


def _fault(sku: str, issues: list[Record], feed: str) -> Record:
    errors = {
        issue.get("attributeName") or (issue.get("attributeNames") or ["sku"])[0]: issue["message"] for issue in issues
    }
    codes = ", ".join(dict.fromkeys(issue.get("code", "no code") for issue in issues))
    did = "accepted the change, but has errors for" if issues[0].get("accepted") else "refused"
    details = {"sku": sku, "feed": feed, "issues": issues}
    fault = one_fault("refused_by_amazon", f"Amazon {did} the listing ({codes})", sku, errors=errors, details=details)
    return fault | {"message": f"Amazon {did} {sku}: {' '.join(issue['message'] for issue in issues)}"}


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
