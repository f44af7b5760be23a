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
_AROUND_FEED, _AROUND_MESSAGE = 1000, 30  # bytes, at most: the header; a number and a comma
# A message that is accepted may still leave its listing with errors, which the report has only if it is asked.
_REPORT = {"includedData": ["issues"], "apiVersion": "2021-08-01"}


class FeedReport(NamedTuple):
    feed: str
    issues: Mapping[int, list[Record]]  # by a message's position, or -1. One found after acceptance has `accepted`


def size_of(message: Record) -> int:
    return len(json_text(message).encode()) + _AROUND_MESSAGE


def fits(size: int) -> bool:
    return size + _AROUND_FEED <= LARGEST_FEED


def in_feeds(messages: Mapping[int, Record], most: int) -> Iterator[list[int]]:
    """The keys of the messages of each feed."""
    feed: list[int] = []
    size = 0
    for key, message in messages.items():
        own = size_of(message)
        if feed and (len(feed) == most or not fits(size + own)):
            yield feed
            feed, size = [], 0
        feed.append(key)
        size += own
    yield from filter(None, [feed])


def submit(api: SellingPartner, messages: Sequence[Record], options: Any) -> FeedReport:
    numbered = [{"messageId": number, **message} for number, message in enumerate(messages, 1)]
    header = {"sellerId": options.seller_id, "version": "2.0", "report": _REPORT}
    feed = api.finished_feed(json_text({"header": header, "messages": numbered}).encode(), options.marketplaces)
    name, result, content = f"Amazon's feed {feed['feedId']}", feed.get("resultFeedDocumentId"), io.BytesIO()
    charset = api.download(FEEDS, result, content) if result else None
    report = read_json(content.getvalue().decode(charset or "utf-8")) if result else {"issues": []}
    if feed["processingStatus"] != "DONE" or not result:
        errors = (issue["message"] for issue in report["issues"] if issue["severity"] == "ERROR")
        raise StepError(f"{name} ended {feed['processingStatus']}: {next(errors, 'it has no processing report')}")
    return FeedReport(feed["feedId"], _issues(report, messages, name))


def _issues(report: Record, messages: Sequence[Record], name: str) -> dict[int, list[Record]]:
    by_sku = {message["sku"]: at for at, message in enumerate(messages)}
    issues: dict[int, list[Record]] = defaultdict(list)
    for issue in report["issues"]:
        at = issue["messageId"] - 1 if "messageId" in issue else by_sku.get(issue.get("sku"), -1)
        if not 0 <= at < len(messages) and issue["severity"] == "ERROR":
            raise StepError(f"{name} has an error that names no listing: {issue['message']}")
        issues[at if at < len(messages) else -1].append(issue)
    invalid = {at for at, own in issues.items() if any(issue["severity"] == "ERROR" for issue in own)}
    summary = report["summary"]
    if summary["messagesProcessed"] != len(messages) or summary["messagesInvalid"] > len(invalid):
        raise StepError(f"{name} does not account for the {len(messages):,} listings sent: {json_text(summary)}")
    for item in report.get("items", ()):
        if (at := by_sku.get(item.get("sku"), -1)) >= 0 and at not in invalid:
            issues[at] += (issue | {"accepted": True} for issue in item.get("issues", ()))
    return issues
