"""The last check of a book: where its own rows do not lead from one stated balance to the next."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from noeva_dagster.steps.accumulate.lining.exports import Export
from noeva_dagster.steps.accumulate.lining.stretch import Stretch


@dataclass(frozen=True)
class Break:
    before: Export
    after: Export


def breaks(stretches: Sequence[Stretch]) -> Iterator[Break]:
    """Yields the breaks between stretches that share a day. The balances alone show the gaps between all others."""
    closings = Counter(stretch.closing for stretch in stretches)
    furthest = None
    for stretch in sorted(stretches, key=lambda stretch: (stretch.first_day, stretch.last_day)):
        if furthest and stretch.first_day <= furthest.last_day:
            own_closings = 1 if stretch.closing == stretch.opening else 0
            follows_another = closings[stretch.opening] > own_closings
            comes_before = stretch.closing == furthest.opening
            if not (follows_another or comes_before):
                yield Break(_closing_export(furthest), stretch.exports[0])
        if furthest is None or stretch.last_day >= furthest.last_day:
            furthest = stretch


def _closing_export(stretch: Stretch) -> Export:
    closing = (export for export in reversed(stretch.exports) if export.closing == stretch.closing)
    return next(closing, stretch.exports[-1])
