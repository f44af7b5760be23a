"""One JSON_LISTINGS_FEED, and what its processing report says of each message."""

import io
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from noeva_dagster.clients.amazon import FEEDS, SellingPartner
from noeva_dagster.model.documents import json_text, read_json
from noeva_dagster.model.errors import StepError
from noeva_dagster.model.records import Record

LARGEST_FEED = 10 * 2**20  # bytes
_AROUND_FEED = 1000  # bytes, at most, for the header
_AROUND_MESSAGE = 30  # bytes, at most, for a number and a comma
NO_MESSAGE = -1  # in place of a position, for an issue of the feed as a whole
# A message that is accepted may still leave its listing with errors, which the report has only if it is asked.
_REPORT = {"includedData": ["issues"], "apiVersion": "2021-08-01"}


class FeedReport(NamedTuple):
    feed: str
    issues: Mapping[int, list[Record]]  # by a message's position. One found after acceptance has `accepted`


def size_of(message: Record) -> int:
    return len(json_text(message).encode()) + _AROUND_MESSAGE


def fits(size: int) -> bool:
    return size + _AROUND_FEED <= LARGEST_FEED


def in_feeds(messages: Mapping[int, Record], most: int) -> Iterator[list[int]]:
    """Yields the keys of the messages of each feed."""
    feed: list[int] = []
    feed_size = 0
    for key, message in messages.items():
        size = size_of(message)
        if feed and (len(feed) == most or not fits(feed_size + size)):
            yield feed
            feed = []
            feed_size = 0
        feed.append(key)
        feed_size += size
    if feed:
        yield feed


def submit(api: SellingPartner, messages: Sequence[Record], options: Any) -> FeedReport:
    numbered = [{"messageId": number, **message} for number, message in enumerate(messages, 1)]
    header = {"sellerId": options.seller_id, "version": "2.0", "report": _REPORT}
    feed = api.finished_feed(json_text({"header": header, "messages": numbered}).encode(), options.marketplaces)
    name = f"Amazon's feed {feed['feedId']}"
    document = feed.get("resultFeedDocumentId")
    report = _download_report(api, document) if document else {"issues": []}
    if feed["processingStatus"] != "DONE" or not document:
        errors = (issue["message"] for issue in report["issues"] if is_error(issue))
        raise StepError(f"{name} ended {feed['processingStatus']}: {next(errors, 'it has no processing report')}")
    return FeedReport(feed["feedId"], _issues(report, messages, name))


def is_error(issue: Record) -> bool:
    return bool(issue["severity"] == "ERROR")


def _download_report(api: SellingPartner, document: str) -> Any:
    content = io.BytesIO()
    charset = api.download(FEEDS, document, content)
    return read_json(content.getvalue().decode(charset or "utf-8"))


def _issues(report: Record, messages: Sequence[Record], name: str) -> dict[int, list[Record]]:
    by_sku = {message["sku"]: at for at, message in enumerate(messages)}
    issues: dict[int, list[Record]] = defaultdict(list)
    invalid = set()
    for issue in report["issues"]:
        at = _position_of(issue, by_sku, len(messages))
        if is_error(issue):
            if at == NO_MESSAGE:
                raise StepError(f"{name} has an error that names no listing: {issue['message']}")
            invalid.add(at)
        issues[at].append(issue)
    summary = report["summary"]
    if summary["messagesProcessed"] != len(messages) or summary["messagesInvalid"] > len(invalid):
        raise StepError(f"{name} does not account for the {len(messages):,} listings sent: {json_text(summary)}")
    for item in report.get("items", ()):
        at = by_sku.get(item.get("sku"), NO_MESSAGE)
        if at != NO_MESSAGE and at not in invalid:
            issues[at] += [issue | {"accepted": True} for issue in item.get("issues", ())]
    return issues


def _position_of(issue: Record, by_sku: Mapping[Any, int], count: int) -> int:
    if "messageId" not in issue:
        return by_sku.get(issue.get("sku"), NO_MESSAGE)
    at: int = issue["messageId"] - 1
    return at if 0 <= at < count else NO_MESSAGE
