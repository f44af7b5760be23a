"""Amazon's Selling Partner API: Reports and Feeds, version 2021-06-30."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import IO, TYPE_CHECKING, Any, TypeVar

from noeva_dagster.clients import http
from noeva_dagster.model.documents import read_json
from noeva_dagster.model.errors import NeverSent, StepError, TransientError, cut

if TYPE_CHECKING:  # it is slow to import
    import httpx

REPORTS = "/reports/2021-06-30"
FEEDS = "/feeds/2021-06-30"
_ATTEMPTS = 3
_ATTEMPTS_IF_THROTTLED = 10
_FIRST_PAUSE = 0.5  # seconds
_LONGEST_PAUSE = 130  # createFeed may be called once in two minutes
_FEED_TYPE = "application/json; charset=UTF-8"
Result = TypeVar("Result")


@dataclass
class SellingPartner:
    session: httpx.Client
    endpoint: str
    token_url: str
    grant: Mapping[str, str]
    poll: float
    patience: float
    closed: threading.Event
    _token: str = ""
    _expires_at: float = 0

    def finished_report(self, wanted: Mapping[str, Any]) -> dict[str, Any]:
        """`wanted` is a CreateReportSpecification."""
        created = self._call("POST", f"{REPORTS}/reports", json=wanted)
        return self._ended(f"{REPORTS}/reports/{created['reportId']}")

    def recent_report(self, wanted: Mapping[str, Any], seconds: float) -> dict[str, Any] | None:
        since = datetime.fromtimestamp(time.time() - seconds, UTC).isoformat(timespec="seconds")
        query = {
            "reportTypes": wanted["reportType"],
            "processingStatuses": "DONE",
            "marketplaceIds": wanted["marketplaceIds"][0],
            "createdSince": since,
        }
        reports: list[dict[str, Any]] = []
        while True:
            page = self._call("GET", f"{REPORTS}/reports", params=query)
            reports += (report for report in page["reports"] if _is_as_wanted(report, wanted))
            if not page.get("nextToken"):
                return max(reports, key=lambda report: datetime.fromisoformat(report["createdTime"]), default=None)
            query = {"nextToken": page["nextToken"]}  # which must come alone

    def finished_feed(self, content: bytes, marketplaces: list[str]) -> dict[str, Any]:
        document = self._call("POST", f"{FEEDS}/documents", json={"contentType": _FEED_TYPE})
        headers = {"Content-Type": _FEED_TYPE}
        self._answer(self.session.build_request("PUT", document["url"], content=content, headers=headers))
        feed = {
            "feedType": "JSON_LISTINGS_FEED",
            "marketplaceIds": marketplaces,
            "inputFeedDocumentId": document["feedDocumentId"],
        }
        created = self._call("POST", f"{FEEDS}/feeds", json=feed)
        return self._ended(f"{FEEDS}/feeds/{created['feedId']}")

    def download(self, api: str, name: str, target: IO[bytes]) -> str | None:
        """Writes a document to `target`, and returns its charset.

        Its address is signed for five minutes, so each attempt asks for a new one.
        """

        def attempt() -> str | None:
            document = self._call("GET", f"{api}/documents/{name}")
            target.seek(0)
            target.truncate()
            with http.exchange(self.session, self.session.build_request("GET", document["url"])) as response:
                if response.status_code != 200:
                    raise http.refusal(response)
                target.writelines(http.whole_body(response, document.get("compressionAlgorithm") == "GZIP"))
            target.seek(0)
            return response.charset_encoding

        return self._retried(attempt, is_repeatable=True)

    def _ended(self, path: str) -> dict[str, Any]:
        """Waits until a report or a feed has ended, and returns what Amazon says of it."""
        deadline = time.monotonic() + self.patience
        while True:
            found = self._call("GET", path)
            status = found["processingStatus"]
            if status not in ("IN_QUEUE", "IN_PROGRESS"):
                return found
            if time.monotonic() > deadline or self.closed.wait(self.poll):
                raise StepError(f"Amazon has not finished {path} within `patience`; it is {status}")

    def _call(self, method: str, path: str, **content: Any) -> dict[str, Any]:
        def request() -> httpx.Request:
            headers = {"x-amz-access-token": self._access_token(), "User-Agent": "noeva-dagster/1 (Language=Python)"}
            return self.session.build_request(method, self.endpoint + path, headers=headers, **content)

        try:
            return dict(read_json(self._answer(request())))
        except _Unauthorized:  # a token may be withdrawn before its time
            self._expires_at = 0
            return dict(read_json(self._answer(request())))

    def _access_token(self) -> str:
        if time.monotonic() > self._expires_at:
            asked = self.session.build_request(
                "POST", self.token_url, data={"grant_type": "refresh_token", **self.grant}
            )
            granted = read_json(self._answer(asked))
            self._token = granted["access_token"]
            self._expires_at = time.monotonic() + float(granted["expires_in"]) - 60
        return self._token

    def _answer(self, request: httpx.Request) -> str:
        """A 429 means that nothing was done. After other trouble, a feed may exist and is not created again."""
        creates_feed = request.url.path.endswith("/feeds")
        return self._retried(partial(self._answer_once, request), is_repeatable=not creates_feed)

    def _retried(self, call: Callable[[], Result], is_repeatable: bool) -> Result:
        attempt = 0
        while True:
            try:
                return call()
            except TransientError as error:
                is_safe = is_repeatable or isinstance(error, NeverSent | _Throttled)
                attempt += 1
                is_spent = attempt >= (_ATTEMPTS_IF_THROTTLED if isinstance(error, _Throttled) else _ATTEMPTS)
                pause = min(max(error.wait, _FIRST_PAUSE * 2 ** (attempt - 1)), _LONGEST_PAUSE)
                if not is_safe or is_spent or self.closed.wait(pause):
                    raise StepError(str(error)) from error

    def _answer_once(self, request: httpx.Request) -> str:
        with http.exchange(self.session, request, ["x-amz-access-token"]) as response:
            text = b"".join(http.whole_body(response)).decode(errors="replace")
        if response.is_success:
            return text
        refusal = http.refusal(response)
        message = f"{refusal}: {cut(' '.join(text.split()), 300)}"
        if isinstance(refusal, TransientError):
            kind = _Throttled if response.status_code == 429 else TransientError
            raise kind(message, refusal.wait)
        if response.status_code in (401, 403):
            raise _Unauthorized(message)
        raise StepError(message)


def _is_as_wanted(report: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """The search gives the reports that have any of the marketplaces, and of any period."""
    if set(report.get("marketplaceIds", ())) != set(wanted["marketplaceIds"]):
        return False
    for key in ("dataStartTime", "dataEndTime"):
        if key not in wanted:
            continue
        if key not in report or datetime.fromisoformat(report[key]) != datetime.fromisoformat(wanted[key]):
            return False
    return True


class _Throttled(TransientError):
    pass


class _Unauthorized(StepError):
    pass
