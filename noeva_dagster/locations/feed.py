"""`feed:`: one file, published at the step's secret link."""

from collections.abc import Sequence

from noeva_dagster.locations.location import DeliveryResult, Location, OutputFile, Site, Withdrawn
from noeva_dagster.state.feeds import Feed


def _publish(site: Site, files: Sequence[OutputFile], withdrawn: Withdrawn) -> DeliveryResult:
    feed = Feed(site.home, site.pipeline, site.step)
    written = []
    for file in files:
        current = feed.current()
        is_changed = current["name"] != file.name or current["sha256"] != file.sha256
        written.append(is_changed)
        if is_changed:
            feed.publish(file.name, site.home.blobs.keep(file.chunks()).sha256)
    return DeliveryResult(written)


LOCATION = Location(deliver=_publish, check=lambda *_: None, is_per_step=True, has_one_file=True)
