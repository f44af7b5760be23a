import re
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import polars as pl
from pydantic import BeforeValidator, Field

from noeva_dagster.clients.auth import Auth
from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.protocols import Addressed, OwnRetries
from noeva_dagster.engine.step import Outcome, with_retries
from noeva_dagster.model.documents import json_text
from noeva_dagster.model.errors import NeverSent, OptionError, StepError, TransientError
from noeva_dagster.model.options import Codes, Text, Value
from noeva_dagster.model.placeholders import PLACEHOLDER
from noeva_dagster.model.records import Kind
from noeva_dagster.model.threads import within
from noeva_dagster.security.quoting.web import filled_url
from noeva_dagster.tasks.response import AssertStatus
from noeva_dagster.tasks.task import Task

if TYPE_CHECKING:
    import httpx

Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
_BODY_LIMIT = 20_000_000  # bytes


@dataclass(frozen=True)
class _HttpAnswer:
    response: "httpx.Response"
    body: bytes


class Request(Task, Addressed, OwnRetries):
    """Makes an HTTP call. TLS is verified.

    Its output is the body, of at most 20 MB. A status of 300 or more, after the
    [redirects that are followed](guides/tasks.md#redirects), fails the step unless an `assert_status` follows. `retry`
    applies to lost connections, timeouts and the statuses 408, 425, 429, 500 and 502 to 504, and waits as long as
    `Retry-After` asks, up to 15 minutes.
    """

    action: Literal["request"] = "request"
    url: Text
    """A placeholder at its very start is the address itself. Any other is percent-encoded."""
    method: Annotated[Method, BeforeValidator(lambda written: str(written).upper())] = "GET"
    """In either case."""
    headers: dict[str, Value] = Field(default_factory=dict)
    """They follow no redirect to another server, and their values are not part of the plan."""
    query: dict[str, Value | list[Value]] = Field(default_factory=dict)
    """Added to those in the URL."""
    body: Any = None
    """A map or a list is sent as JSON, and a text as it is."""
    form: dict[str, Value] | None = None
    """Instead of `body`, the fields of a form."""
    idempotent: bool = False
    """Says that a POST or a PATCH does no harm twice. Otherwise it is retried only if no connection was made."""
    accept: Codes = Field(default_factory=list)
    """Statuses besides 2xx that mean success, such as `303`. An accepted 303 is followed, to get the result."""
    auth: Auth | None = None
    """See below."""
    ca_file: Text | None = None
    """The certificates to trust, in place of the usual ones."""

    gives = Kind.RESPONSE
    quoted = frozenset({"url"})
    example = "{name: call, action: request, method: POST, url: 'https://example.com/runs', body: {id: '{{run_id}}'}}"

    def check(self) -> None:
        if not re.match(rf"(?i)https?://|{PLACEHOLDER.pattern}", self.url):
            raise OptionError("must start with http:// or https://", "url")
        if self.form is not None and self.body is not None:
            raise OptionError("give either `body` or `form`", "form")
        for name, value in self.headers.items():
            if re.search(r"[\0\r\n]", value):
                raise OptionError("a header's value cannot hold a line break", "headers", name)

    def as_written(self) -> dict[str, Any]:
        written = super().as_written()
        if self.headers:
            written["headers"] = sorted(self.headers)  # their values may be secret
        return written

    def places(self, working_dir: Path) -> dict[str, str]:
        role = "source" if self.method in ("GET", "HEAD") else "destination"
        without_credentials_or_query = re.sub(r"(?<=//)[^/]*@|[?#].*", "", self.url)
        return {role: without_credentials_or_query}

    def run(self, records: pl.DataFrame, context: StepContext) -> Outcome:
        answer = self._final_answer(context)
        response = answer.response
        self.capture(answer.body.decode(response.encoding or "utf-8", errors="replace"), context)
        row = {"status": [response.status_code], "body": [answer.body], "charset": [response.charset_encoding]}
        return Outcome(pl.DataFrame(row), records_out=0, figures={"status_code": response.status_code})

    def _final_answer(self, context: StepContext) -> _HttpAnswer:
        """Calls, with retries. A bad status fails the step, unless an `assert_status` is there to judge it."""
        is_repeatable = self.idempotent or self.method not in ("POST", "PATCH")
        answers: list[_HttpAnswer] = []  # that of the latest attempt, if it got one

        def attempt() -> None:
            answers.clear()
            answer = self._call(context)
            answers.append(answer)
            self._require_success(answer.response)

        try:
            with_retries(attempt, self.retry, context, TransientError if is_repeatable else NeverSent)
        except StepError as error:
            readers = context.position.neighbours.readers.get(self.name, ())
            is_judged_later = any(isinstance(step, AssertStatus) for step in readers)
            if answers and is_judged_later:
                return answers[0]
            message = str(error)
            if self.retry and not is_repeatable and isinstance(error, TransientError):
                message += f"; a {self.method} that was sent is retried only with `idempotent: true`"
            raise StepError(message) from error
        return answers[0]

    def _require_success(self, response: "httpx.Response") -> None:
        from noeva_dagster.clients import http

        if response.is_success or response.status_code in self.accept:
            return
        if response.next_request is None:
            raise http.refusal(response)
        raise StepError(
            f"{http.refusal(response)}, and points to {http.shown(response.next_request.url)}, which may be a page to "
            f"sign in. If it means that the {self.method} was carried out, say `accept: [{response.status_code}]`"
        )

    def _call(self, context: StepContext) -> _HttpAnswer:
        from noeva_dagster.clients import http

        url = http.checked_url(filled_url(self.url, context.run.values))
        url = http.with_query(url, self.query)
        auth = self.auth or Auth()
        url, credentials = http.signed_in(url, auth.revealed(context.run.secrets))
        headers = self.headers | credentials
        ca_file = context.path(self.ca_file) if self.ca_file else None
        given_up = threading.Event()

        def call() -> _HttpAnswer:
            with http.client(self.limit_ms, ca_file) as session:
                request = session.build_request(self.method, url, **self._content(headers))
                with http.exchange(session, request, headers, sees_other=303 in self.accept) as response:
                    body = bytearray()
                    for piece in http.whole_body(response):
                        body += piece
                        if len(body) > _BODY_LIMIT or given_up.is_set():
                            raise StepError(f"the body is over {_BODY_LIMIT:,} bytes; fetch it with `read`")
                    return _HttpAnswer(response, bytes(body))

        return within(self.limit_ms, call, given_up.set)

    def _content(self, headers: dict[str, str]) -> dict[str, Any]:
        """Returns the headers and the body as the arguments that httpx takes."""
        content = self.body
        encoded_headers = {}
        if not isinstance(self.body, str | None):
            content = json_text(self.body)
            encoded_headers["content-type"] = b"application/json"
        for name, value in headers.items():
            encoded_headers[name.lower()] = value.strip().encode()
        return {"headers": encoded_headers, "data": self.form, "content": content}
