"""`amazon:`: a report as a source file, and listings as a destination."""

import codecs
import tempfile
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from noeva_dagster.clients import http
from noeva_dagster.clients.amazon import REPORTS, SellingPartner
from noeva_dagster.locations.amazon_listings import Listings
from noeva_dagster.locations.location import Location, Site
from noeva_dagster.locations.moments import moment_of
from noeva_dagster.locations.source import FileChanged, ListedFile
from noeva_dagster.model.errors import OptionError, StepError, cut
from noeva_dagster.model.options import Duration, Names, Options, Text, seconds
from noeva_dagster.model.records import Record
from noeva_dagster.state.blobs import chunks_of

_CHARSETS = {"windows-31j": "cp932"}  # Amazon uses Java's names, and Python lacks this one


def _iso_8601(written: str) -> str:
    return moment_of(written).isoformat(timespec="seconds")


def _checked_moment(written: str) -> str:
    """Leaves it as written, since `7d` means another moment in each run."""
    moment_of(written)
    return written


Moment = Annotated[str, AfterValidator(_checked_moment)]


class Amazon(Options):
    """The Selling Partner API. The three credentials are vault names."""

    marketplaces: Names = Field(min_length=1)
    """Marketplace ids."""
    region: Literal["eu", "na", "fe"] = "eu"
    """Europe, North America or the Far East."""
    client_id: Text = "amazon_client_id"
    """Of the application."""
    client_secret: Text = "amazon_client_secret"
    """Of the application."""
    refresh_token: Text = "amazon_refresh_token"
    """Of the seller's authorization."""
    report_options: dict[str, str] = Field(default_factory=dict)
    """Reading: passed on with the request for the report."""
    start: Moment | None = None
    """Reading: of the period to report on. A date, a date and a time (UTC unless it says), or how long ago, as `7d`."""
    end: Moment | None = None
    """Reading: likewise. Some types of report ignore both."""
    reuse: Duration | None = None
    """Reading: takes the latest finished report of this type, for exactly these marketplaces and this period, that is
    no older. Amazon does not say which `report_options` a report had."""
    seller_id: Text | None = None
    """Writing: required."""
    product_type: Text = "PRODUCT"
    """Writing: for a listing that has no `product_type` field."""
    currency: Text | None = None
    """Writing: of `price`, for a listing that has no `currency` field."""
    messages_per_feed: Annotated[int, Field(gt=0, le=25_000)] = 25_000
    """Writing: more listings than this, or than fit in 10 MiB, go in several feeds."""
    poll: Duration = "30s"
    """Between two questions whether Amazon is done."""
    patience: Duration = "2h"
    """The longest wait for one report or feed."""
    endpoint: Text | None = None
    """In place of the region's, such as a sandbox."""
    token_url: Text = "https://api.amazon.com/auth/o2/token"
    """Login with Amazon."""


class AmazonOptions(Options):
    amazon: Amazon | None = None
    """See below."""


def _check(location: str, options: AmazonOptions, option: str) -> None:
    if options.amazon is None:
        raise OptionError("needs the options under `amazon`, at least `marketplaces`", option)
    if option == "to" and not options.amazon.seller_id:
        raise OptionError("`seller_id` is required for writing", "amazon")


@contextmanager
def _api(site: Site) -> Iterator[SellingPartner]:
    options = site.options.amazon
    closed = threading.Event()
    grant = {key: site.secrets.get(getattr(options, key)) for key in ("client_id", "client_secret", "refresh_token")}
    endpoint = options.endpoint or f"https://sellingpartnerapi-{options.region}.amazon.com"
    with http.client(site.options.limit_ms, site.ca_file) as session:
        try:
            yield SellingPartner(
                session,
                endpoint.rstrip("/"),
                options.token_url,
                grant,
                seconds(options.poll),
                seconds(options.patience),
                closed,
            )
        finally:
            closed.set()


@contextmanager
def _reports(site: Site) -> Iterator["Reports"]:
    with _api(site) as api:
        yield Reports(api, site.options.amazon, site.location.partition(":")[2].strip("/"))


class Reports:
    at_once = 1
    is_folder = False

    def __init__(self, api: SellingPartner, options: Amazon, report_type: str) -> None:
        self._api = api
        self._options = options
        self._report_type = report_type or "GET_MERCHANT_LISTINGS_ALL_DATA"

    def listing(self, recursive: bool) -> list[ListedFile]:
        return [ListedFile(self._report_type, None, dialect={})]

    def chunks(self, file: ListedFile) -> Generator[bytes, None, None]:
        report = self._report()
        if report["processingStatus"] == "CANCELLED":
            raise FileChanged(f"was CANCELLED by Amazon, as a report with no data is (report {report['reportId']})")
        with tempfile.TemporaryFile() as content:
            name = report.get("reportDocumentId")
            charset = self._api.download(REPORTS, name, content) if name else None
            start = content.readline(100_000)
            if report["processingStatus"] != "DONE":
                why = cut(" ".join((start + content.read(1000)).decode(errors="replace").split()), 300)
                ending = f"{report['processingStatus']}: {why or 'no reason given'}"
                raise StepError(f"Amazon's report {report['reportId']} ended {ending}")
            assert file.dialect is not None
            file.dialect.update(_dialect(charset, start))
            yield from chain([start], chunks_of(content))

    def _report(self) -> Record:
        options = self._options
        wanted = {
            "reportType": self._report_type,
            "marketplaceIds": options.marketplaces,
            "reportOptions": options.report_options,
            "dataStartTime": options.start and _iso_8601(options.start),
            "dataEndTime": options.end and _iso_8601(options.end),
        }
        wanted = {key: value for key, value in wanted.items() if value}
        recent = self._api.recent_report(wanted, seconds(options.reuse)) if options.reuse else None
        return recent or self._api.finished_report(wanted)


def _dialect(charset: str | None, first_line: bytes) -> dict[str, str]:
    """A flat file has tabs, and no quoting: a title may start with a quote."""
    dialect = {"quoting": "none"} if b"\t" in first_line else {}
    with suppress(LookupError):
        if charset and not first_line.startswith(codecs.BOM_UTF8):
            dialect["encoding"] = codecs.lookup(_CHARSETS.get(charset.lower(), charset)).name
    return dialect


LOCATION = Location(
    source=_reports, deliver_rows=partial(Listings, _api), check=_check, adds=lambda _: True, is_per_step=True
)
