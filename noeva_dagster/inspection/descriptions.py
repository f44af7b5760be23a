"""Chooses the column that describes each movement."""

import polars as pl

from noeva_dagster.inspection import cues
from noeva_dagster.inspection.dates import main_date
from noeva_dagster.inspection.fields import Proposal, Proposals
from noeva_dagster.inspection.words import says, says_only


def settle_description(rows: pl.DataFrame, proposals: Proposals) -> None:
    """Leaves the role `description` to one column at most, and never to the holder's name."""
    names = _candidates(proposals)
    texts = {name: _texts(rows[name]) for name in names if rows[name].dtype == pl.String}

    def is_party(name: str) -> bool:
        return says(proposals[name].heading, cues.PARTY)

    def is_holder(name: str) -> bool:
        is_always_the_same = len(texts[name]) == rows.height > 2 and texts[name].n_unique() == 1
        return is_party(name) and (is_always_the_same or says(proposals[name].heading, cues.HOLDER))

    def rank(name: str) -> tuple[int, ...]:
        different = texts[name].n_unique()
        is_mostly_filled = 2 * len(texts[name]) > rows.height
        return different > 1, is_mostly_filled, not is_party(name), name == "description", different

    best = max((name for name in texts if not is_holder(name)), key=rank, default=None)
    for name in names:
        proposals[name].role = "description" if name == best else "text"


def _candidates(proposals: Proposals) -> list[str]:
    names = [name for name, proposal in proposals.items() if proposal.role == "description"]
    if main_date(proposals):  # in a list of products, a vendor describes nothing
        names += [name for name, proposal in proposals.items() if _names_the_other_party(proposal)]
    return names


def _names_the_other_party(proposal: Proposal) -> bool:
    """Any further word makes it something else, as in `Merchant city`."""
    is_plain_text = proposal.role is None and proposal.options["type"] == "text"
    return is_plain_text and says_only(proposal.heading, cues.OTHER_PARTY)


def _texts(column: pl.Series) -> pl.Series:
    return column.str.strip_chars().replace("", None).drop_nulls()
