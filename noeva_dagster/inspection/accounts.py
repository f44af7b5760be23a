"""Chooses the column that holds the holder's own account or card."""

import polars as pl

from noeva_dagster.inspection import cues
from noeva_dagster.inspection.fields import Proposals
from noeva_dagster.inspection.formulas import Movement
from noeva_dagster.inspection.words import says, says_only

_NAMES = f"{cues.ACCOUNT} {cues.EITHER_ACCOUNT} {cues.OWN} {cues.CARD_NUMBER}"
_IN_DOUBT = "if this is the holder's own account, call it `account`"


def settle_account(rows: pl.DataFrame, fields: Proposals, movement: Movement) -> None:
    """Gives the role `account` to one column at most, so that the movements of two accounts stay apart."""
    if any(field.role == "account" for field in fields.values()):
        return
    headings = _account_headings(rows, fields)
    has_one_balance = movement.calculations[0].balance is not None
    own = [name for name in headings if _is_the_holders(headings[name], rows[name], has_one_balance)]

    def rank(name: str) -> tuple[int, ...]:
        is_card = says(headings[name], cues.CARD_NUMBER)
        has_digits = rows[name].str.contains(r"\d").any()
        return says(headings[name], cues.OWN), not is_card, has_digits, -rows[name].n_unique()

    if own:
        fields[max(own, key=rank)].role = "account"
        return
    for name in headings:
        fields[name].notes.append(_IN_DOUBT)


def _account_headings(rows: pl.DataFrame, fields: Proposals) -> dict[str, str]:
    headings = {}
    for name, field in fields.items():
        heading = field.heading or name  # a field from above the header has only its name
        is_text = field.options["type"] == "text" and rows[name].dtype == pl.String
        if is_text and _names_an_account(heading):
            headings[name] = heading
    return headings


def _names_an_account(heading: str) -> bool:
    """Any further word may make it something else, as in `Account type` and `Payee account`."""
    return says(heading, _NAMES) and says_only(heading, f"{_NAMES} {cues.BESIDE_AN_ACCOUNT}")


def _is_the_holders(heading: str, column: pl.Series, has_one_balance: bool) -> bool:
    """The holder's account is in every row, and seldom changes. The other party's may have the same heading."""
    values = column.str.strip_chars().fill_null("")
    if (values == "").any():
        return False
    different = values.n_unique()
    if has_one_balance:
        return different == 1
    if says(heading, cues.OWN) or says(heading, cues.CARD_NUMBER):
        return True
    if says(heading, cues.EITHER_ACCOUNT):
        return different == 1 and len(values) > 1
    return different <= max(2, len(values) / 2)
