"""Against a loopback server that holds every request and reply to Amazon's published models."""

import gzip
import json
import re
from urllib.parse import parse_qs, urlsplit

import jsonschema
import pytest

from tests.servers import http_server
from tests.support import PUBLIC, letters, public, step

MODELS = PUBLIC / "amazon-sp-api"
NOW = "2026-01-01T00:00:00Z"


def model(name):
    return json.loads((MODELS / f"{name}.json").read_text())


class Amazon:
    def __init__(self):
        self.apis = [model(f"{name}_2021-06-30") for name in ("reports", "feeds")]
        self.ending, self.tokens, self.polls, self.feeds, self.upsets, self.violations = "DONE", 0, 0, [], [], []

    def __call__(self, request):
        try:
            return self.answer(request, urlsplit(request.path).path, parse_qs(urlsplit(request.path).query))
        except Exception as error:
            self.violations.append(error)
            return 400, {}, ""

    def answer(self, request, path, query):
        if path == "/token":
            assert parse_qs(request.body.decode()) == {
                "grant_type": ["refresh_token"],
                **{key: [f"my-{key}"] for key in KEYS},
            }
            self.tokens += 1
            return json.dumps({"access_token": f"token{self.tokens}", "token_type": "bearer", "expires_in": 3600})
        if path.startswith("/signed/"):
            assert "x-amz-access-token" not in request.headers
            return self.document(request, path.removeprefix("/signed/"))
        assert request.headers["x-amz-access-token"] == f"token{self.tokens}"
        api, operation = next(
            (api, methods[request.method.lower()])
            for api in self.apis
            for template, methods in api["paths"].items()
            if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), path)
        )
        parameters = {parameter["name"]: parameter for parameter in operation["parameters"]}
        assert query.keys() <= parameters.keys() and ("nextToken" not in query or len(query) == 1)
        if "body" in parameters:
            self.check(api, parameters["body"]["schema"], json.loads(request.body))
        if self.upsets:
            status, reply = self.upsets.pop(0), {"errors": [{"code": "Upset", "message": "not now"}]}
        else:
            status, reply = (
                int(next(iter(operation["responses"]))),
                self.reply(operation["operationId"], path.rpartition("/")[2], query),
            )
        self.check(api, operation["responses"][str(status)]["schema"], reply)
        return status, {}, json.dumps(reply)

    def check(self, api, schema, document):
        jsonschema.Draft4Validator(schema | {"definitions": api["definitions"]}).validate(document)

    def reply(self, operation, name, query):
        self.polls += operation in ("getReport", "getFeed")
        state = {"processingStatus": "IN_PROGRESS" if self.polls % 2 else self.ending, "createdTime": NOW}
        has_document, signed = (
            state["processingStatus"] in ("DONE", "FATAL"),
            {"url": f"{self.url}/signed/{name}", "compressionAlgorithm": "GZIP"},
        )
        report = {
            "reportId": "1",
            "reportType": "T",
            **state,
            **({"reportDocumentId": "report"} if has_document else {}),
        }
        later = report | {"createdTime": "2026-01-02T00:00:00Z", "reportDocumentId": "later"}
        return {
            "createReport": {"reportId": "1"},
            "getReport": report,
            "getReports": {"reports": [later]} if "nextToken" in query else {"reports": [report], "nextToken": "more"},
            "getReportDocument": {"reportDocumentId": name, **signed},
            "createFeedDocument": {"feedDocumentId": "in", "url": f"{self.url}/signed/in"},
            "createFeed": {"feedId": "7"},
            "getFeed": {
                "feedId": "7",
                "feedType": "JSON_LISTINGS_FEED",
                **state,
                **({"resultFeedDocumentId": "result"} if has_document else {}),
            },
            "getFeedDocument": {"feedDocumentId": name, **signed},
        }[operation]

    def document(self, request, name):
        if name == "in":
            jsonschema.validate(feed := json.loads(request.body), model("listings-feed-schema-v2"))
            self.feeds.append(feed["messages"])
            return ""
        if name != "result":
            return gzip.compress(f"sku\tfrom\n0017\t{name}\n".encode())
        sent = self.feeds[-1]
        issues = [
            {
                "messageId": message["messageId"],
                "code": "90220",
                "severity": severity,
                "message": "'brand' is required.",
            }
            for message in sent
            if (severity := {"bad": "ERROR", "odd": "WARNING"}.get(message["sku"]))
        ]
        errors = sum(issue["severity"] == "ERROR" for issue in issues)
        counts = {
            "errors": errors,
            "warnings": len(issues) - errors,
            "messagesProcessed": len(sent),
            "messagesAccepted": len(sent) - errors,
            "messagesInvalid": errors,
        }
        report = {"header": {"sellerId": "S", "version": "2.0", "feedId": "7"}, "issues": issues, "summary": counts}
        jsonschema.validate(report, model("listings-feed-processing-report-schema-v2"))
        return gzip.compress(json.dumps(report).encode())


KEYS = ("client_id", "client_secret", "refresh_token")


@pytest.fixture
def amazon(project):
    public(MODELS.name)
    project.keep(**{f"amazon_{key}": f"my-{key}" for key in KEYS})
    with http_server(fake := Amazon()) as server:
        fake.url = server.url
        fake.options = {
            "marketplaces": ["M"],
            "seller_id": "S",
            "endpoint": server.url,
            "token_url": f"{server.url}/token",
            "poll": "1ms",
        }
        yield fake
    assert fake.violations == []


def report(project, amazon, **options):
    return project.run(
        {"action": "read", "from": "amazon:T", "amazon": amazon.options | options}, {"action": "parse", "format": "csv"}
    )


def test_a_report_is_requested_awaited_and_unpacked_through_throttling_and_a_withdrawn_token(project, amazon):
    amazon.upsets = [429, 403]
    assert (report(project, amazon).records("parse").row(0)[:2], amazon.tokens) == (("0017", "report"), 2)


def test_the_latest_recent_report_is_found_on_any_page(project, amazon):
    assert report(project, amazon, reuse="1h").records("parse")["from"].to_list() == ["later"]


def test_a_report_that_ends_badly(project, amazon):
    amazon.ending = "CANCELLED"
    assert "CANCELLED" in step(report(project, amazon), "read").warnings[0]
    amazon.ending = "FATAL"
    assert "ended FATAL" in step(report(project, amazon), "read").error


def listed(project, amazon, *between):
    fields = {"action": "validate", "fields": {"sku": "text", "price": "decimal", "quantity": "integer"}}
    write = {"action": "write", "to": "amazon:", "amazon": amazon.options | {"messages_per_feed": 2, "currency": "EUR"}}
    return project.parse("sku,price,quantity\n0017,90.75,1\nodd,1,2\nbad,1,3\n", fields, *between, write)


@pytest.mark.parametrize("between", [[], [{"action": "serialize", "format": "json"}]])
def test_each_listing_that_amazon_refuses_is_a_dead_letter(project, amazon, between):
    result = listed(project, amazon, *between)
    assert (step(result, "write").records_in, step(result, "write").records_out, list(map(len, amazon.feeds))) == (
        3,
        2,
        [2, 1],
    )
    assert [(letter["record"]["sku"], letter["message"]) for letter in letters(result)] == [
        ("bad", "Amazon refused bad: 'brand' is required.")
    ]
    assert amazon.feeds[0][0]["attributes"]["purchasable_offer"][0]["our_price"] == [
        {"schedule": [{"value_with_tax": 90.75}]}
    ]


@pytest.mark.parametrize("ending", ["FATAL", "CANCELLED"])
def test_a_feed_that_ends_badly_fails_the_step(project, amazon, ending):
    amazon.ending = ending
    assert f"feed 7 ended {ending}" in step(listed(project, amazon), "write").error
