import gzip
import time

import pytest
import trustme

from tests.servers import http_server

pytestmark = pytest.mark.slow

WRITE = {"action": "write", "to": "out"}
ONCE = {"retry": {"attempts": 1}}


def read(url, **options):
    return {"action": "read", "from": url} | options


def test_an_etag_saves_the_download_and_not_the_file(project):
    authority = trustme.CA()
    project.write("ca.pem", authority.cert_pem.bytes())

    def answer(request):
        return (304, {}, "") if request.headers["If-None-Match"] == '"1"' else (200, {"ETag": '"1"'}, "content")

    with http_server(answer, authority) as server:
        source = read(f"{server.url}/a%20b.csv?key=1", ca_file="ca.pem")
        taken = [
            project.run(source | options).records("read")["size"].to_list() for options in ({}, {}, {"only_new": True})
        ]
    assert taken == [[7], [7], []]
    assert [seen.headers["If-None-Match"] for seen in server.seen] == [None, '"1"', '"1"']


@pytest.mark.parametrize(
    ("auth", "header", "value"),
    [
        ({"user": "me", "password": "secret"}, "Authorization", "Basic bWU6b3BlbnNlc2FtZQ=="),
        ({"token": "secret"}, "Authorization", "Bearer opensesame"),
        ({"headers": {"X-Key": "secret"}}, "X-Key", "opensesame"),
    ],
)
def test_credentials_come_from_the_vault(project, auth, header, value):
    project.keep(secret="opensesame")
    with http_server(lambda _: "a") as server:
        project.run(read(f"{server.url}/a b", auth=auth), {"action": "write", "to": f"{server.url}/in/", "auth": auth})
    assert [(seen.method, seen.path, seen.headers[header]) for seen in server.seen] == [
        ("GET", "/a%20b", value),
        ("PUT", "/in/a%20b", value),
    ]
    assert server.seen[1].body == b"a"


@pytest.mark.parametrize(
    "answer",
    [
        lambda _: (200, {"Content-Length": 100}, "short"),
        lambda _: (200, {"Content-Encoding": "gzip"}, gzip.compress(b"x" * 1000)[:-5]),
        lambda _: (206, {}, "part"),
        lambda _: time.sleep(1) or "late",
    ],
)
def test_a_cut_download_is_an_error(project, answer):
    with http_server(answer) as server:
        result = project.run(read(f"{server.url}/a", timeout_ms=300, **ONCE), WRITE)
    assert server.url in result.steps[0].error
    assert project.delivered() == {}


def test_what_may_pass_is_retried_unasked_but_never_a_post(project):
    answers = iter([(503, {}, ""), "a", (503, {}, "")])
    with http_server(lambda _: next(answers)) as server:
        result = project.run(read(f"{server.url}/a"), {"action": "write", "to": server.url, "method": "post"})
    assert [step.status for step in result.steps] == ["ok", "error"]
    assert [seen.method for seen in server.seen] == ["GET", "GET", "POST"]


def test_a_user_in_the_url_gets_the_vaults_password(project):
    project.keep(secret="opensesame")
    with http_server(lambda _: "a") as server:
        url = server.url.replace("//", "//me@") + "/a"
        auth = {"auth": {"password": "secret"}}
        project.run(read(url, **auth), {"action": "write", "to": url} | auth, {"action": "request", "url": url} | auth)
    assert [seen.headers["Authorization"] for seen in server.seen] == ["Basic bWU6b3BlbnNlc2FtZQ=="] * 3


def test_a_query_is_added_to_the_urls_own(project):
    with http_server(lambda _: "") as server:
        project.run({"action": "request", "url": f"{server.url}/q?t=a&wsdl&x=%E8+", "query": {"t": ["b&", "é"]}})
    assert server.seen[0].path == "/q?t=a&wsdl&x=%E8+&t=b%26&t=%C3%A9"


@pytest.mark.parametrize("method", ["PUT", "POST"])
def test_a_303_is_a_delivery_only_where_that_is_said(project, method):
    with http_server(
        lambda request: "sign in" if request.method == "GET" else (303, {"Location": "/in"}, "")
    ) as server:
        steps = {"action": "read", "files": {"a": ""}}, {"action": "write", "to": server.url, "method": method}
        assert f"points to {server.url}/in, which may be a page to sign in" in project.run(*steps).first_error
        assert project.run(steps[0], steps[1] | {"accept": 303}).status == "success"
    assert [seen.method for seen in server.seen] == [method] * 2


@pytest.mark.parametrize("attempts", [1, 2])
def test_what_was_posted_is_not_posted_again_by_a_retry_or_by_the_run_after_a_failure(project, attempts):
    answers = iter(["", (503, {}, ""), "", ""])
    with http_server(lambda _: next(answers)) as server:
        post = {"action": "write", "to": server.url, "method": "POST", "retry": {"attempts": attempts, "delay": "1ms"}}
        for name in "ab":
            project.write(f"in/{name}", name)
        statuses = [project.run(read("in", only_new=True), post).status for _ in range(2)]
    assert (statuses[0] == "success") == (attempts == 2)
    assert [seen.body for seen in server.seen] == [b"a", b"b", b"b"]


@pytest.mark.parametrize("says_its_size", [True, False])
def test_a_file_that_was_too_large_is_asked_for_again_under_a_higher_limit(project, says_its_size):
    content = "x" * 5000
    headers, body = ({}, content) if says_its_size else ({"Content-Encoding": "gzip"}, gzip.compress(content.encode()))
    with http_server(lambda _: (200, headers | {"ETag": '"1"'}, body)) as server:
        assert project.run(read(f"{server.url}/a", max_size="1KB")).dead_letters == 1
        assert project.run(read(f"{server.url}/a")).records("read")["size"].to_list() == [5000]
    assert server.seen[-1].headers["If-None-Match"] is None


def test_a_server_that_asks_for_a_very_long_wait_is_not_waited_for(project):
    with http_server(lambda _: (429, {"Retry-After": 86_400}, "")) as server:
        assert "asks for a wait of 86,400 s" in project.run(read(f"{server.url}/a")).first_error
