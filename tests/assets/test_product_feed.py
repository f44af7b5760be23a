import json
import shutil

import pytest

from noeva_dagster.state.feeds import Feed
from noeva_dagster.state.home import Home
from tests.support import ROOT, step


@pytest.fixture
def feed(project):
    shutil.copytree(
        ROOT / "assets/product_feed", project.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("out")
    )
    assert project.run().status == "success"
    return project


def exports(project):
    sha256 = Feed(Home.of(project.path), "product_feed", "google").current()["sha256"]
    return project.delivered() | {"google": (project.path / ".noeva/store/files" / sha256[:2] / sha256).read_text()}


def test_each_channel_gets_its_own_cut(feed):
    made = exports(feed)
    assert made["marketplace.csv"].splitlines()[1:] == [
        "0017,Salt & pepper mill,28.64,12",
        '0018,"Pan, 11""",104.36,3',
        "0051,Tea towel,4.03,140",
    ]
    assert [(item["id"], item["price"]) for item in json.loads(made["shop.json"], parse_float=str)] == [
        ("0017", "24.90"),
        ("0018", "90.75"),
        ("0042", "31.00"),
    ]
    assert "Salt &amp; pepper" in made["google"]
    assert "<g:price>90.75 EUR</g:price>" in made["google"]


# For each fault: what it makes of the source's text, or None if the file is gone, and words of the reported cause.
FAULTS = {
    "down": (None, "no such file"),
    "empty": (lambda _: "", "empty"),
    "cut short": (lambda text: text[: text.index("0042") + 8], "cut short"),
    "an error page": (lambda _: "<!DOCTYPE html><html><body>502</body></html>", "HTML page"),
    "a column missing": (
        lambda text: text.replace("Name", "N").replace("amount", "a").replace("onHand", "o"),
        "`columns`",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["products.csv", "prices.json", "stock.xml"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_source_changes_no_export_and_is_named(feed, source, fault):
    good = exports(feed)
    spoil, cause = FAULTS[fault]
    path = feed.path / "sources" / source
    if spoil:
        path.write_text(spoil(path.read_text()))
    else:
        path.unlink()
    result = feed.run()
    ((named, why),) = step(result, "catalogue").figures["snapshots_kept"].items()
    assert result.status == "partial"
    assert exports(feed) == good
    assert named == source.partition(".")[0]
    assert cause in why


@pytest.mark.slow
def test_a_catalogue_that_shrinks_is_delivered_only_when_allowed(feed):
    good = exports(feed)
    feed.write("sources/stock.xml", '<stock><item sku="0017"><onHand>1</onHand></item></stock>')
    assert "would shrink from 3 records to 1" in step(feed.run(), "marketplace").error
    assert feed.delivered()["marketplace.csv"] == good["marketplace.csv"]
    assert feed.noeva("run", ".", "--allow-shrink").returncode == 0
    assert len(feed.delivered()["marketplace.csv"].splitlines()) == 2


@pytest.mark.slow
def test_the_link_stays_until_it_is_rotated(feed):
    link = feed.command("feeds", ".").stdout
    assert feed.command("feeds", ".").stdout == link
    rotated = feed.command("feeds", ".", "--rotate").stdout
    assert rotated != link
    assert "/api/feeds/" in rotated
