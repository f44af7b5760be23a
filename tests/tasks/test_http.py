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
    assert json.loads(seen.body) == {"note": value, "n": 1.5}
    assert seen.headers["Content-Type"] == "application/json"


def test_a_line_break_never_makes_a_header(project):
    with http_server(lambda _: "") as server:
        result = project.run(capturing("a\r\nX-Other: b"), request(server.url, headers={"X-Note": "{{X}}"}))
    assert server.seen == []
    assert "cannot hold a line break" in result.steps[1].error


def test_a_bad_status_fails_unless_a_step_asserts_it(project):
    with http_server(lambda _: (404, {}, "")) as server:
        alone = project.run(request(f"{server.url}/a?key=private"))
        expected = project.run(request(server.url), {"action": "assert_status", "status": 404})
        unexpected = project.run(request(server.url), {"action": "assert_status", "status": [200, 201]})
    assert alone.steps[0].error == f"GET {server.url}/a answered 404 Not Found"
    assert expected.status == "success"
    assert unexpected.steps[1].error == "the status is 404, not 200 or 201"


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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_slow_server_times_out(project):
    def answer_late(_):
        time.sleep(3)
        return ""

    with http_server(answer_late) as server:
        assert "timed out" in project.run(request(server.url, timeout_ms=200)).steps[0].error


def test_headers_follow_no_redirect_to_another_server(project):
    with http_server(lambda _: "there") as other, http_server(lambda _: (302, {"Location": other.url}, "")) as server:
        assert outputs(project.run(request(server.url, headers={"X-Key": "k"}, output="B"))) == ["there"]
        assert "answered 302" in project.run(request(server.url, method="POST")).steps[0].error
    assert [seen.headers["X-Key"] for seen in other.seen] == [None]


def redirecting(status, target, page="done"):
    """A server that sends `/pay` on to `target`, and answers anything else with `page`."""

    def answer(seen):
        if seen.path.split("?")[0] == "/pay" and seen.path != target:
            return status, {"Location": target}, ""
        return 200, {"Content-Type": "text/html"}, page

    return http_server(answer)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_change_that_is_sent_on_to_another_page_fails(project, method, status):
    with redirecting(status, "/login?token=private") as server:
        result = project.run(request(f"{server.url}/pay", method=method, body={"a": 1}, **RETRY))
    assert f"to {server.url}/login, which may be a page to sign in" in result.first_error
    assert [seen.path for seen in server.seen] == ["/pay"]


def test_another_query_is_another_page(project):
    with redirecting(307, "/pay?do=login") as server:
        assert "may be a page to sign in" in project.run(request(f"{server.url}/pay?do=it", method="POST")).first_error


def test_a_delivery_is_not_sent_on_to_another_page(project):
    with redirecting(307, "/login") as server:
        write = {"action": "write", "to": f"{server.url}/pay", "method": "POST"}
        assert "nothing was sent there" in project.run({"action": "read", "files": {"a": "1"}}, write).first_error
    assert len(server.seen) == 1


def test_a_change_follows_its_resource_to_another_server_with_its_body_and_without_its_key(project):
    headers = {"X-Key": "k", "Content-Type": "text/csv"}
    with http_server(lambda _: "done") as other, redirecting(308, f"{other.url}/pay/?node=2") as server:
        call = request(f"{server.url}/pay", method="POST", body="a,b", headers=headers, output="B")
        assert outputs(project.run(call)) == ["done"]
    (seen,) = other.seen
    assert seen.method == "POST"
    assert seen.body == b"a,b"
    assert seen.headers["Content-Type"] == "text/csv"
    assert "X-Key" not in seen.headers


def test_a_redirect_is_a_success_where_that_is_said(project):
    with redirecting(303, "/receipt") as server:
        call = request(f"{server.url}/pay", method="POST", output="B")
        assert outputs(project.run(call | {"accept": 303})) == ["done"]
        assert project.run(call, {"action": "assert_status", "status": 303}).status == "success"
        assert project.run(call, {"action": "assert_status", "status": 200}).status == "failure"


def test_a_change_is_not_made_again_because_its_result_is_out_of_reach(project):
    with http_server(lambda _: "") as closed:
        pass
    with redirecting(303, f"{closed.url}/receipt") as server:
        result = project.run(request(f"{server.url}/pay", method="POST", accept=[303], **RETRY))
    assert "on the way to its result" in result.first_error
    assert len(server.seen) == 1


def test_a_redirect_to_a_password_field_fails_whatever_was_asked(project):
    with redirecting(303, "/login", "<form><INPUT name='p'\n type='password'></form>") as server:
        url = f"{server.url}/pay"
        for steps in (
            [request(url), {"action": "assert_status", "status": 200}],
            [request(url, method="POST", accept=[303])],
            [{"action": "read", "from": url}],
        ):
            assert "/login, which asks for a password" in project.run(*steps).first_error
        assert project.run(request(f"{server.url}/login")).status == "success"


def test_a_cookie_follows_a_redirect_on_the_same_server(project):
    with redirecting(307, "/pay/") as server:
        project.run(request(f"{server.url}/pay", method="POST", headers={"Cookie": "session=1"}))
    assert [seen.headers["Cookie"] for seen in server.seen] == ["session=1"] * 2


def test_tls_is_verified(project):
    authority = trustme.CA()
    project.write("ca.pem", authority.cert_pem.bytes())
    with http_server(lambda _: "", authority) as server:
        assert "certificate is not trusted" in project.run(request(server.url)).steps[0].error
        assert project.run(request(server.url, ca_file="ca.pem")).status == "success"
