import json
import time
from urllib.parse import parse_qs, unquote

import pytest
import trustme

from tests.servers import http_server
from tests.support import NASTY, capturing, outputs, refusal

RETRY = {"retry": {"attempts": 3, "delay": "1ms"}}


def request(url, **options):
    return {"action": "request", "url": url} | options


@pytest.mark.parametrize("value", [NASTY, "a/b?c=d&e#f é%20", ".."])
def test_a_value_stays_text_in_every_part_of_a_request(project, value):
    with http_server(lambda _: "fine") as server:
        parts = {"query": {"b": "{{X}}"}, "headers": {"X-Note": "{{X}}"}, "body": {"note": "{{X}}", "n": 1.50}}
        call = request("{{base}}/items/{{X}}/one?a={{X}}", method="post", output="BODY", **parts)
        assert outputs(project.run(capturing(value), call, defaults={"base": server.url}))[1] == "fine"
    (seen,) = server.seen
    path, query = seen.path.split("?")
    assert [unquote(part) for part in path.split("/")] == ["", "items", value, "one"]
    assert parse_qs(query) == {"a": [value], "b": [value]}
    assert seen.headers["X-Note"].encode("latin-1").decode() == value
    assert (json.loads(seen.body), seen.headers["Content-Type"]) == ({"note": value, "n": 1.5}, "application/json")


def test_a_line_break_never_makes_a_header(project):
    with http_server(lambda _: "") as server:
        result = project.run(capturing("a\r\nX-Other: b"), request(server.url, headers={"X-Note": "{{X}}"}))
    assert (server.seen, "cannot hold a line break" in result.steps[1].error) == ([], True)


def test_a_bad_status_fails_unless_a_step_asserts_it(project):
    with http_server(lambda _: (404, {}, "")) as server:
        alone = project.run(request(f"{server.url}/a?key=private"))
        expected = project.run(request(server.url), {"action": "assert_status", "status": 404})
        unexpected = project.run(request(server.url), {"action": "assert_status", "status": [200, 201]})
    assert alone.steps[0].error == f"GET {server.url}/a answered 404 Not Found"
    assert (expected.status, unexpected.steps[1].error) == ("success", "the status is 404, not 200 or 201")


@pytest.mark.parametrize(
    ("body", "path", "found"),
    [
        ('{"a": [{"p": 90.750}, {"p": 1}]}', {"jmespath": "a[?p > `1.5`].p | [0]"}, "90.750"),
        ('{"id": 12345678901234567890123}', {"jmespath": "id"}, "12345678901234567890123"),
        ('{"a": {"b": [1]}}', {"jmespath": "a"}, '{"b": [1]}'),
        ('<r xmlns="u"><v n="007"/></r>', {"xpath": "//x:v/@n", "namespaces": {"x": "u"}}, "007"),
        ("<html><body><p>a<br>b</html>", {"xpath": "//p"}, "ab"),
    ],
)
def test_a_value_is_extracted_exactly(project, body, path, found):
    with http_server(lambda _: body) as server:
        steps = [
            request(server.url),
            {"action": "assert_status", "status": 200},
            {"action": "extract", "output": "V"} | path,
        ]
        assert outputs(project.run(*steps))[2] == found


def test_extracting_nothing_fails(project):
    with http_server(lambda _: "{}") as server:
        result = project.run(request(server.url), {"action": "extract", "jmespath": "id"})
    assert result.steps[1].error == "`id` finds nothing in the response"
    assert "must follow one `request`" in refusal(project, {"action": "extract", "jmespath": "id"})


def test_a_retry_waits_as_long_as_it_is_asked(project):
    times = []

    def answer(_):
        times.append(time.monotonic())
        return (429, {"Retry-After": 1}, "") if len(times) == 1 else "ok"

    with http_server(answer) as server:
        assert project.run(request(server.url, **RETRY)).status == "success"
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    ("status", "options", "calls"),
    [(503, {}, 3), (400, {}, 1), (503, {"method": "POST"}, 1), (503, {"method": "POST", "idempotent": True}, 3)],
)
def test_only_what_is_safe_and_may_pass_is_retried(project, status, options, calls):
    with http_server(lambda _: (status, {}, "")) as server:
        assert project.run(request(server.url, **RETRY, **options)).status == "failure"
    assert len(server.seen) == calls


def test_a_slow_server_times_out(project):
    with http_server(lambda _: time.sleep(3) or "") as server:
        assert "timed out" in project.run(request(server.url, timeout_ms=200)).steps[0].error


def test_headers_follow_no_redirect_to_another_server(project):
    with http_server(lambda _: "there") as other, http_server(lambda _: (302, {"Location": other.url}, "")) as server:
        assert outputs(project.run(request(server.url, headers={"X-Key": "k"}, output="B"))) == ["there"]
        assert "answered 302" in project.run(request(server.url, method="POST")).steps[0].error
    assert [seen.headers["X-Key"] for seen in other.seen] == [None]


def test_tls_is_verified(project):
    authority = trustme.CA()
    project.write("ca.pem", authority.cert_pem.bytes())
    with http_server(lambda _: "", authority) as server:
        assert "certificate is not trusted" in project.run(request(server.url)).steps[0].error
        assert project.run(request(server.url, ca_file="ca.pem")).status == "success"
