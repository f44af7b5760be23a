"""Against a loopback server that holds every request and reply to Amazon's published models."""

import gzip
import json
import re
from urllib.parse import parse_qs, urlsplit

import jsonschema
import pytest

from noeva_dagster import run
from noeva_dagster.locations import amazon_feed
from tests.servers import http_server
from tests.support import PUBLIC, letters, public, step

pytestmark = pytest.mark.slow

MODELS = PUBLIC / "amazon-sp-api"
NOW = "2026-01-01T00:00:00Z"


def model(name):
    return json.loads((MODELS / f"{name}.json").read_text())


class Amazon:
    def __init__(self):
        self.apis = [model(f"{name}_2021-06-30") for name in ("reports", "feeds")]
        self.ending = "DONE"
        self.tokens = 0
        self.polls = 0
        self.feeds = []
        self.upsets = []
        self.violations = []
        self.endings = {}  # by a feed's number
        self.asked = []
        self.downloads_lost = 0
        self.report_body = None
        self.charset = "UTF-8"
        self.header = None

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
        assert query.keys() <= parameters.keys()
        assert "nextToken" not in query or len(query) == 1
        if "body" in parameters:
            body = json.loads(request.body)
            self.check(api, parameters["body"]["schema"], body)
            self.asked.append(body)
        if self.upsets:
            status = self.upsets.pop(0)
            reply = {"errors": [{"code": "Upset", "message": "not now"}]}
        else:
            status = int(next(iter(operation["responses"])))
            reply = self.reply(operation["operationId"], path.rpartition("/")[2], query)
        self.check(api, operation["responses"][str(status)]["schema"], reply)
        return status, {}, json.dumps(reply)

    def check(self, api, schema, document):
        jsonschema.Draft4Validator(schema | {"definitions": api["definitions"]}).validate(document)

    def reply(self, operation, name, query):
        self.polls += operation in ("getReport", "getFeed")
        state = {
            "processingStatus": "IN_PROGRESS" if self.polls % 2 else self.endings.get(len(self.feeds), self.ending),
            "createdTime": NOW,
        }
        has_document = state["processingStatus"] in ("DONE", "FATAL")
        signed = {"url": f"{self.url}/signed/{name}", "compressionAlgorithm": "GZIP"}
        report = {
            "reportId": "1",
            "reportType": "T",
            "marketplaceIds": ["M"],
            **state,
            **({"reportDocumentId": "report"} if has_document else {}),
        }
        later = report | {"createdTime": "2026-01-02T00:00:00Z", "reportDocumentId": "later"}
        wider = later | {
            "createdTime": "2026-01-03T00:00:00Z",
            "reportDocumentId": "wider",
            "marketplaceIds": ["M", "N"],
        }
        return {
            "createReport": {"reportId": "1"},
            "getReport": report,
            "getReports": {"reports": [later, wider]}
            if "nextToken" in query
            else {"reports": [report], "nextToken": "more"},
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
            feed = json.loads(request.body)
            jsonschema.validate(feed, model("listings-feed-schema-v2"))
            assert len(request.body) <= amazon_feed.LARGEST_FEED
            for attributes in (message.get("attributes", {}) for message in feed["messages"]):
                assert all(type(each["quantity"]) is int for each in attributes.get("fulfillment_availability", ()))
                prices = (each["our_price"][0]["schedule"][0] for each in attributes.get("purchasable_offer", ()))
                assert not any(isinstance(each["value_with_tax"], str) for each in prices)
            self.feeds.append(feed["messages"])
            self.header = feed["header"]
            return ""
        if self.downloads_lost:
            self.downloads_lost -= 1
            return 503, {}, ""
        if name != "result":
            content = gzip.compress(self.report_body or f"sku\tfrom\n0017\t{name}\n".encode())
            return 200, {"Content-Type": f"text/plain;charset={self.charset}"}, content
        sent = self.feeds[-1]
        severities = {"bad": "ERROR", "odd": "WARNING"}  # by SKU
        issues = [
            {
                "messageId": message["messageId"],
                "code": "90220",
                "severity": severities[message["sku"]],
                "message": "'brand' is required.",
            }
            for message in sent
            if message["sku"] in severities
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
        if "issues" in self.header.get("report", {}).get("includedData", ()):
            issue = {"code": "8541", "severity": "ERROR", "message": "No match.", "attributeNames": ["brand"]}
            report["items"] = [{"sku": each["sku"], "issues": [issue] * (each["sku"] == "late")} for each in sent]
        jsonschema.validate(report, model("listings-feed-processing-report-schema-v2"))
        return gzip.compress(json.dumps(report).encode())


KEYS = ("client_id", "client_secret", "refresh_token")


@pytest.fixture
def amazon(project):
    public(MODELS.name)
    project.keep(**{f"amazon_{key}": f"my-{key}" for key in KEYS})
    fake = Amazon()
    with http_server(fake) as server:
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
    assert report(project, amazon).records("parse").row(0)[:2] == ("0017", "report")
    assert amazon.tokens == 2


def test_the_latest_recent_report_of_just_these_marketplaces_is_found_on_any_page(project, amazon):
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
    assert step(result, "write").records_in == 3
    assert step(result, "write").records_out == 2
    assert list(map(len, amazon.feeds)) == [2, 1]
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


def test_a_period_is_asked_for_and_a_report_of_another_is_not_reused(project, amazon):
    assert report(project, amazon, reuse="1h", start="2026-01-01", end="2026-01-31T12:00+01:00").status == "success"
    assert [(each["dataStartTime"], each["dataEndTime"]) for each in amazon.asked] == [
        ("2026-01-01T00:00:00+00:00", "2026-01-31T12:00:00+01:00")
    ]


@pytest.mark.parametrize(("charset", "codec", "word"), [("Cp1252", "cp1252", "café"), ("Windows-31J", "cp932", "①鍋")])
def test_a_flat_file_is_read_in_its_charset_with_no_quoting_also_in_a_replay(project, amazon, charset, codec, word):
    amazon.charset = charset
    amazon.downloads_lost = 2
    amazon.report_body = f'sku\ttitle\n1\t"Big {word}\n2\tTV 32"\n'.encode(codec)
    for result in (report(project, amazon), project.replay()):
        assert result.records("parse").drop("_file", "_row", "_line").rows() == [("1", f'"Big {word}'), ("2", 'TV 32"')]
    assert len(amazon.asked) == 1


def sent(project, amazon, rows, **options):
    write = {"action": "write", "to": "amazon:", "amazon": amazon.options | {"currency": "EUR"} | options}
    return project.parse(rows, write)


def test_a_listing_with_errors_after_its_acceptance_is_a_dead_letter_and_warnings_are_kept(project, amazon):
    amazon.downloads_lost = 1
    result = sent(project, amazon, "sku,quantity\nlate,1\nodd,2\n")
    [letter] = letters(result)
    assert letter["message"] == "Amazon accepted the change, but has errors for late: No match."
    assert letter["errors"][0]["field"] == "brand"
    assert step(result, "write").warnings == ["Amazon gave 1 warning (90220), such as odd: 'brand' is required."]


def test_a_later_feed_that_is_fatal_keeps_the_account_of_the_earlier_ones(project, amazon):
    amazon.endings = {2: "FATAL"}
    result = sent(project, amazon, "sku,quantity\na,1\nbad,1\nc,1\nd,1\ne,1\n", messages_per_feed=2)
    write = step(result, "write")
    assert result.status == "failure"
    assert write.records_out == 1
    assert write.figures["feeds"] == ["7"]
    assert "took 1 listing (feed 7). It may have taken some of the next 2, and 1 more were not sent" in write.error
    assert [letter["line"] for letter in project.letters()] == [3]


def test_feeds_are_split_by_size_too(project, amazon, monkeypatch):
    monkeypatch.setattr(amazon_feed, "LARGEST_FEED", 4000)
    result = sent(project, amazon, "sku,text\n" + "".join(f"{n},{'é' * n}\n" for n in (500, 501, 502, 2000)))
    assert [len(feed) for feed in amazon.feeds] == [2, 1]
    assert letters(result)[0]["line"] == 5


def test_only_what_the_schema_allows_is_sent_and_a_dry_run_sends_nothing(project, amazon):
    rows = ["a;;LISTING;9.90;3", "b;UPDATE;LISTING;1;0", "c;;;9,90;1", "d;;;1.500;1", "e;;;1;2.5", "f;UPDATE;ALL;1;1"]
    result = sent(project, amazon, "\n".join(["sku;operation;requirements;price;quantity", *rows]))
    assert ["requirements" in message for message in amazon.feeds[0]] == [False, True]
    assert [each["message"].partition(":")[0] for each in letters(result)] == [
        "price",
        "price",
        "quantity",
        "requirements",
    ]
    assert run(project.path, dry_run=True).dead_letters == 4
    assert len(amazon.feeds) == 1
