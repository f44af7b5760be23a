"""`feed:`: one file, published at the step's secret link."""

from collections.abc import Sequence

from noeva_dagster.locations.location import DeliveryResult, Location, OutputFile, Site, Withdrawn
from noeva_dagster.state.feeds import Feed


def _publish(site: Site, files: Sequence[OutputFile], withdrawn: Withdrawn) -> DeliveryResult:
    feed, written = Feed(site.home, site.pipeline, site.step), []
    for file in files:
        written.append(((current := feed.current())["name"], current["sha256"]) != (file.name, file.sha256))
        if written[-1]:
            feed.publish(file.name, site.home.blobs.keep(file.chunks()).sha256)
    return DeliveryResult(written)


LOCATION = Location(deliver=_publish, check=lambda *_: None, is_per_step=True, has_one_file=True)
