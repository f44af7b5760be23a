"""A `write` to `amazon:`. It counts listings, and each that Amazon does not apply is refused."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from noeva_dagster.clients.amazon import SellingPartner
from noeva_dagster.locations.amazon_feed import NO_MESSAGE, FeedReport, fits, in_feeds, is_error, size_of, submit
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
        """Takes rows, or JSON files: a list, one listing a line, or a whole feed with its `messages`."""
        self._connect = connect
        self._site = site
        if BLOB not in records.columns:
            self.rows = records
            self.listings = pick(records, fields_of(records)).to_dicts()
            return
        self.listings = []
        places = []
        for file in records.iter_rows(named=True):
            for row, listing in enumerate(_in_file(file, site.home.blobs), 1):
                self.listings.append(listing)
                sku = as_text(listing.get("sku", listing.get("id")))
                places.append({"sku": sku, FILE: file[FILE], ROW: row, ORIGIN: file[ORIGIN], BRANCH: file.get(BRANCH)})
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
        if faults and stops_at_refusal:
            messages = {}
        account = _Account(faults)
        failure = None
        with self._connect(self._site) as api:  # also in a dry run, which thus finds a missing secret
            if is_dry:
                account.applied = list(messages)
            else:
                failure = self._send_feeds(api, messages, account, progress)
        applied = self.rows[pl.Series(account.applied, dtype=pl.UInt32)]
        refused = refuse_each(self.rows, dict(sorted(account.faults.items())))
        unreached = self.rows.height - applied.height - refused.height
        return RowsSent(applied, refused, unreached, {"feeds": account.feeds}, list(account.warnings()), failure)

    def _send_feeds(
        self,
        api: SellingPartner,
        messages: Mapping[int, Record],
        account: "_Account",
        progress: Callable[[int, int], None],
    ) -> str | None:
        """Returns why it stopped, if a feed failed after the first. A failure of the first is raised."""
        options = self._site.options.amazon
        feeds = list(in_feeds(messages, options.messages_per_feed))
        for done, positions in enumerate(feeds):
            try:
                self._site.require_lock()
                report = submit(api, [messages[at] for at in positions], options)
            except StepError as error:
                if not done:
                    raise
                unsent = sum(map(len, feeds[done + 1 :]))
                return (
                    f"{error}. Before that, Amazon took {counted(len(account.applied), 'listing')} (feed "
                    f"{', '.join(account.feeds)}). It may have taken some of the next {len(positions):,}, and "
                    f"{unsent:,} more were not sent"
                )
            account.add(report, positions, messages)
            progress(done + 1, len(feeds))
        return None

    def _messages(self) -> tuple[dict[int, Record], dict[int, Record]]:
        """Returns, by position, the messages that can be sent, and the faults of the other listings."""
        messages = {}
        faults = {}
        for position, listing in enumerate(self.listings):
            try:
                message = message_of(listing, self._site.options.amazon)
                if not fits(size_of(message)):
                    raise ValueError("the listing is larger than a whole feed may be")
                messages[position] = message
            except ValueError as error:
                faults[position] = one_fault("invalid_record", str(error))
        return messages, faults


@dataclass
class _Account:
    """What has become of the listings so far, by their positions."""

    faults: dict[int, Record]
    applied: list[int] = field(default_factory=list)
    feeds: list[str] = field(default_factory=list)
    _warned: dict[str, list[str]] = field(default_factory=dict)  # by Amazon's code

    def add(self, report: FeedReport, positions: list[int], messages: Mapping[int, Record]) -> None:
        self.feeds.append(report.feed)
        skus = [messages[position]["sku"] for position in positions]
        for at, position in enumerate(positions):
            errors = list(filter(is_error, report.issues.get(at, ())))
            if errors:
                self.faults[position] = _fault(skus[at], errors, report.feed)
            else:
                self.applied.append(position)
        for at, issues in report.issues.items():
            about = f"feed {report.feed}" if at == NO_MESSAGE else skus[at]
            for issue in issues:
                if issue["severity"] == "WARNING":
                    self._warned.setdefault(issue.get("code", "no code"), []).append(f"{about}: {issue['message']}")

    def warnings(self) -> Iterator[str]:
        for code, said in self._warned.items():
            yield f"Amazon gave {counted(len(said), 'warning')} ({code}), such as {cut(said[0], 400)}"


def _fault(sku: str, issues: list[Record], feed: str) -> Record:
    errors = {_attribute_of(issue): issue["message"] for issue in issues}
    codes = ", ".join(dict.fromkeys(issue.get("code", "no code") for issue in issues))
    did = "accepted the change, but has errors for" if issues[0].get("accepted") else "refused"
    details = {"sku": sku, "feed": feed, "issues": issues}
    fault = one_fault("refused_by_amazon", f"Amazon {did} the listing ({codes})", sku, errors=errors, details=details)
    return fault | {"message": f"Amazon {did} {sku}: {' '.join(issue['message'] for issue in issues)}"}


def _attribute_of(issue: Record) -> str:
    names = issue.get("attributeNames") or ["sku"]
    return str(issue.get("attributeName") or names[0])


def _in_file(file: Record, blobs: Blobs) -> list[Record]:
    name = file["name"]
    found: Any
    try:
        text = b"".join(blobs.chunks(file)).decode("utf-8-sig")
        if name.endswith(".jsonl"):
            found = [read_json(line) for line in text.split("\n") if line.strip()]
        else:
            found = read_json(text)
    except ValueError as error:
        raise StepError(f"{name} is not JSON ({error}); give `amazon:` rows, or `serialize` them as json") from None
    if isinstance(found, dict):
        found = found.get("messages")
    if not isinstance(found, list) or not all(isinstance(listing, dict) for listing in found):
        raise StepError(f"{name} holds no list of listings")
    return found
