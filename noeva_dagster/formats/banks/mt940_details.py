"""Field 86 of an MT940 entry: free text, or in Germany, Poland and the Netherlands text with named parts."""

import re
from typing import NamedTuple

_FULL_LINES = (65, 61)  # characters. Some banks count the tag in the first
_NUMBERED = re.compile(r"\s*\d{3}([?^~<>])\d\d")
_PURPOSE = tuple(map(str, (*range(20, 30), *range(60, 66))))
_FULL_PART = 27
_DUTCH = "ADDR|BENM|BIC|CNTP|CSID|EREF|IBAN|ID|IREF|ISDT|MARF|NAME|ORDP|PREF|PURP|REMI|RTRN|SVCL|TRTP|ULTC|ULTD"
_NAMED = re.compile(rf"/({_DUTCH})/(.*?)(?=/+(?:{_DUTCH})/|/*$)")
_END_TO_END = re.compile(r"EREF\+(.*?)(?= ?(?:[A-Z]{4}\+|MTLG:)|$)")
_IBAN = re.compile(r"[A-Z]{2}\d\d[A-Z0-9]{11,30}")


class Details(NamedTuple):
    counterparty: str | None
    counterparty_account: str | None
    description: str
    reference: str | None


def details_of(lines: list[str], supplement: str) -> Details:
    """`supplement` is the second line of the entry itself."""
    whole = "".join(lines)
    if numbered := _NUMBERED.match(whole):
        details = _numbered(whole.split(numbered[1])[1:], numbered[1])
    elif whole.startswith("/") and (parts := dict(_NAMED.findall(whole))):
        account, _, name = f"{parts.get('CNTP', '')}//".split("/")[:3]
        details = Details(parts.get("NAME") or name, parts.get("IBAN") or account, whole, parts.get("EREF"))
    else:
        wrapped = (line + " " * (len(line) not in _FULL_LINES[: 1 if at else 2]) for at, line in enumerate(lines))
        details = Details(None, None, " ".join("".join(wrapped).split()), None)
    if details.reference == "NOTPROVIDED":
        details = details._replace(reference=None)
    if not supplement or supplement in details.description:
        return details
    if not details.counterparty_account and _IBAN.fullmatch(supplement):
        return details._replace(counterparty_account=supplement)
    return details._replace(description=f"{details.description} {supplement}")


def _numbered(pieces: list[str], mark: str) -> Details:
    parts: dict[str, str] = {}
    number = "00"
    for piece in pieces:
        is_new = piece[:2].isdecimal()  # or else the mark was part of the text
        number = piece[:2] if is_new else number
        parts[number] = parts.get(number, "") + (piece[2:] if is_new else mark + piece)
    purpose = _joined([parts[number] for number in _PURPOSE if number in parts])
    reference = _END_TO_END.search(purpose)
    name = _joined([parts.get("32", ""), parts.get("33", "")])
    return Details(
        name, parts.get("38") or parts.get("31"), f"{parts.get('00', '')} {purpose}", reference and reference[1]
    )


def _joined(parts: list[str]) -> str:
    """A part runs on into the next, unless it is short and that one starts anew."""
    text, is_short = "", False
    for part in parts:
        text += " " * (is_short and part[:1].isupper() and not text.endswith(" ")) + part
        is_short = len(part) < _FULL_PART
    return text
