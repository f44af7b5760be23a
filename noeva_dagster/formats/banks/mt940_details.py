"""Field 86 of an MT940 entry: free text, or in Germany, Poland and the Netherlands text with named parts."""

import re
from typing import NamedTuple

_FULL_LINE = 65  # characters
_FULL_LINE_AFTER_TAG = _FULL_LINE - len(":86:")  # some banks count the tag in the first line
_FULL_PART = 27
_NUMBERED = re.compile(r"\s*\d{3}([?^~<>])\d\d")  # as in `166?00GUTSCHRIFT?20…`
_PURPOSE = tuple(map(str, (*range(20, 30), *range(60, 66))))  # the numbers of the parts that hold it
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
    """Reads the lines of field 86. `supplement` is the second line of the entry itself."""
    details = _parsed(lines)
    if details.reference == "NOTPROVIDED":
        details = details._replace(reference=None)
    if not supplement or supplement in details.description:
        return details
    if not details.counterparty_account and _IBAN.fullmatch(supplement):
        return details._replace(counterparty_account=supplement)
    return details._replace(description=f"{details.description} {supplement}")


def _parsed(lines: list[str]) -> Details:
    whole = "".join(lines)
    if numbered := _NUMBERED.match(whole):
        return _from_numbered_parts(_numbered_parts(whole, mark=numbered[1]))
    named_parts = dict(_NAMED.findall(whole)) if whole.startswith("/") else {}
    if named_parts:
        return _from_named_parts(named_parts, whole)
    return Details(counterparty=None, counterparty_account=None, description=_unwrapped(lines), reference=None)


def _unwrapped(lines: list[str]) -> str:
    """Joins lines of free text. A full line was cut in the middle of a word, and any other ends one."""
    text = ""
    for index, line in enumerate(lines):
        is_full = len(line) == _FULL_LINE or (index == 0 and len(line) == _FULL_LINE_AFTER_TAG)
        text += line if is_full else f"{line} "
    return " ".join(text.split())


def _from_named_parts(parts: dict[str, str], whole: str) -> Details:
    account, _bic, name = f"{parts.get('CNTP', '')}//".split("/")[:3]
    return Details(
        counterparty=parts.get("NAME") or name,
        counterparty_account=parts.get("IBAN") or account,
        description=whole,
        reference=parts.get("EREF"),
    )


def _numbered_parts(whole: str, mark: str) -> dict[str, str]:
    parts: dict[str, str] = {}
    number = "00"
    for piece in whole.split(mark)[1:]:
        if piece[:2].isdecimal():
            number = piece[:2]
            text = piece[2:]
        else:  # the mark was part of the text
            text = mark + piece
        parts[number] = parts.get(number, "") + text
    return parts


def _from_numbered_parts(parts: dict[str, str]) -> Details:
    purpose = _joined([parts[number] for number in _PURPOSE if number in parts])
    end_to_end = _END_TO_END.search(purpose)
    return Details(
        counterparty=_joined([parts.get("32", ""), parts.get("33", "")]),
        counterparty_account=parts.get("38") or parts.get("31"),
        description=f"{parts.get('00', '')} {purpose}",
        reference=end_to_end[1] if end_to_end else None,
    )


def _joined(parts: list[str]) -> str:
    """A part runs on into the next, unless it is short and that one starts with a capital."""
    text = ""
    is_after_short = False
    for part in parts:
        if is_after_short and part[:1].isupper() and not text.endswith(" "):
            text += " "
        text += part
        is_after_short = len(part) < _FULL_PART
    return text
