import gzip

import httpx
import pytest

from noeva_dagster.console.app import PIPELINE_ROUTES
from noeva_dagster.console.page_request import MAX_UPLOAD

BASE = "/projects/movimenti_per_conto"


@pytest.fixture
def stranger(console):
    with httpx.Client(base_url=console.base_url) as client:
        yield client


def feed_link(project):
    address = project.command("feeds", ".").stdout.split()[1]
    return httpx.URL(address).path


def publish(project, text):
    project.run({"action": "read", "files": {"feed.xml": text}}, {"action": "write", "to": "feed:"})
    return feed_link(project)


def test_every_route_needs_the_token(project, stranger):
    project.sample()
    requests = [("GET", "/"), ("GET", "/api/projects/movimenti_per_conto/pipeline/events")]
    for route in PIPELINE_ROUTES:
        (method,) = route.methods - {"HEAD"}
        requests.append((method, route.path.replace("{name}", "movimenti_per_conto")))
    for method, path in requests:
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            assert stranger.request(method, path, headers=headers).status_code == 401


def test_a_page_may_load_nothing_from_elsewhere(console):
    assert console.get("/").headers["content-security-policy"].startswith("default-src 'none'")


def test_a_browser_signs_in_once_and_makes_changes_only_from_the_consoles_pages(project, stranger):
    project.sample().run()
    own_origin = {"Origin": str(stranger.base_url)}
    assert stranger.post("/sign-in", data={"token": "wrong"}, headers=own_origin).status_code == 401
    cookie = stranger.post("/sign-in", data={"token": "the-token"}, headers=own_origin).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=strict" in cookie
    assert "the-token" not in cookie

    discard = {"do": f"discard {project.letters()[0]['id']}"}
    for headers in ({}, {"Origin": "http://127.0.0.1:1"}, {"Origin": "http://a.example", "Host": "a.example"}):
        assert stranger.post(f"{BASE}/triage", data=discard, headers=headers).status_code == 403
    assert len(project.letters()) == 1
    assert stranger.post(f"{BASE}/triage", data=discard, headers=own_origin).status_code == 200
    assert project.letters() == []
    stranger.post("/sign-out", headers=own_origin)
    assert stranger.get(BASE).status_code == 401


def test_an_upload_past_the_limit_is_refused(project, console):
    project.sample()
    answer = console.post(f"{BASE}/mapping/sample", content=b"x" * (MAX_UPLOAD + 1))
    assert answer.status_code == 413
    assert answer.text == "An upload may have at most 20 MB."


def test_a_feed_is_served_with_its_type_etag_head_and_gzip(project, stranger):
    link = publish(project, "<a/>")
    plain = stranger.get(link, headers={"Accept-Encoding": "gzip;q=0", "Host": "feeds.example"})
    assert plain.text == "<a/>"
    assert plain.headers["content-type"] == "application/xml"
    assert "content-encoding" not in plain.headers
    assert stranger.head(link).headers["content-length"] == "4"
    assert stranger.head(link).content == b""
    with stranger.stream("GET", link) as packed:
        assert gzip.decompress(b"".join(packed.iter_raw())) == b"<a/>"
    for etag in (plain.headers["etag"], packed.headers["etag"]):
        assert stranger.get(link, headers={"If-None-Match": etag}).status_code == 304
    publish(project, "<b/>")
    assert stranger.get(link, headers={"If-None-Match": plain.headers["etag"]}).text == "<b/>"


def test_a_wrong_or_rotated_token_finds_nothing_and_none_is_logged(project, stranger, capfd):
    link = publish(project, "<a/>")
    assert stranger.get(link).status_code == 200
    assert stranger.get(link[:-1]).status_code == 404
    assert stranger.get("/api/feeds/è").status_code == 404
    project.command("feeds", ".", "--rotate")
    assert stranger.get(link).status_code == 404
    assert link not in "".join(capfd.readouterr())


@pytest.mark.slow
def test_a_download_that_overlaps_a_delivery_is_one_whole_version(project, stranger):
    def deliver(letter):
        project.write("in/feed.bin", letter * 30_000_000)
        project.run({"action": "read", "from": "in"}, {"action": "write", "to": "feed:"})

    deliver("a")
    with stranger.stream("GET", feed_link(project)) as download:
        pieces = download.iter_bytes()
        first = next(pieces)
        deliver("b")
        project.command("gc", "--keep-days=0", "--keep-runs=1")
        assert first + b"".join(pieces) == b"a" * 30_000_000
