"""Field 86 of an MT940 entry: free text, or in Germany, Poland and the Netherlands text with named parts."""

import re
from typing import NamedTuple

_FULL_LINE = 65  # characters
_FULL_LINE_AFTER_TAG = _FULL_LINE - len(":86:")  # some banks count the tag in the first line
_FULL_PART = 27
_CODE = re.compile(r"\s*\d{3,4}\s*")  # of the kind of movement
_NUMBERED = re.compile(r"\s*(?:\d{3,4}|(?=.[012]0))(?P<parts>[?^~<>]\d\d.*)")  # as in `166?00GUTSCHRIFT?20…`
_EMPTY_PART = ("\xa0", "˙", "ÿ")  # Polish banks write the byte 255, which is one of these by the encoding
_PURPOSE = tuple(map(str, (*range(20, 30), *range(60, 66))))  # the numbers of the parts that hold it
_PARTIES = ("BENM", "ORDP", "ULTB", "ULTC", "ULTD")  # payee and payer, and those for whom they act
_OF_PARTY = ("ADDR", "ID", "NAME")
_OF_PAYMENT = "ACCW|BIC|CHGS|CNTP|CSID|EREF|EXCH|IBAN|IREF|ISDT|MARF|OCMT|PREF|PURP|REMI|RTRN|SVCL|TRTP"
_NAMES = "|".join([*_PARTIES, *_OF_PARTY, _OF_PAYMENT])
_NAMED = re.compile(rf"/({_NAMES})/(.*?)(?=/+(?:{_NAMES})/|/*$)")
_END_TO_END = re.compile(r"EREF\+(.*?)(?= ?(?:[A-Z]{4}\+|MTLG:)|$)")
_IBAN = re.compile(r"[A-Z]{2}\d\d[A-Z0-9]{11,30}")


class Details(NamedTuple):
    counterparty: str | None
    counterparty_account: str | None
    description: str
    reference: str | None


def details_of(fields: list[list[str]], supplement: str, is_paid_to_other: bool) -> Details:
    """Reads the lines of each field 86 of an entry. `supplement` is the second line of the entry itself."""
    details = _parsed(fields, is_paid_to_other)
    if not supplement or supplement in details.description:
        return details
    if not details.counterparty_account and _IBAN.fullmatch(supplement):
        return details._replace(counterparty_account=supplement)
    return details._replace(description=f"{details.description} {supplement}")


def _parsed(fields: list[list[str]], is_paid_to_other: bool) -> Details:
    texts = ["".join(lines) for lines in fields]
    for position, text in enumerate(texts):
        if _NUMBERED.match(text):
            return _from_numbered_fields(texts[position:], texts_before=texts[:position])
    whole = "".join(texts)
    named_parts = _named_parts(whole) if whole.startswith("/") else {}
    if named_parts:
        return _from_named_parts(named_parts, whole, is_paid_to_other)
    lines = [line for lines in fields for line in lines]
    return Details(counterparty=None, counterparty_account=None, description=_unwrapped(lines), reference=None)


def _unwrapped(lines: list[str]) -> str:
    """Joins lines of free text. A full line was cut in the middle of a word, and any other ends one."""
    text = ""
    for index, line in enumerate(lines):
        is_full = len(line) == _FULL_LINE or (index == 0 and len(line) == _FULL_LINE_AFTER_TAG)
        text += line if is_full else f"{line} "
    return " ".join(text.split())


def _named_parts(whole: str) -> dict[str, str]:
    """Returns the first part of each name. One that describes the party before it is named as in `ULTD NAME`."""
    parts: dict[str, str] = {}
    party = None
    for name, text in _NAMED.findall(whole):
        if party and name in _OF_PARTY:
            parts.setdefault(f"{party} {name}", text)
            continue
        parts.setdefault(name, text)
        party = name if name in _PARTIES else None
    return parts


def _from_named_parts(parts: dict[str, str], whole: str, is_paid_to_other: bool) -> Details:
    account, _bic, name = f"{parts.get('CNTP', '')}//".split("/")[:3]
    payee = parts.get("BENM NAME")
    payer = parts.get("ORDP NAME")
    # Most banks name only the other party, in either role.
    by_role = (payee or payer) if is_paid_to_other else (payer or payee)
    return Details(
        counterparty=by_role or parts.get("NAME") or name,
        counterparty_account=parts.get("IBAN") or account,
        description=whole,
        reference=parts.get("EREF"),
    )


def _from_numbered_fields(texts: list[str], texts_before: list[str]) -> Details:
    """Polish banks write several fields. Each starts with the movement's code, and the first may have nothing else."""
    whole = "".join(map(_without_code, texts))
    details = _from_numbered_parts(_numbered_parts(whole), is_triodos=texts[0].startswith("000>10"))
    free_texts = [text for text in texts_before if not _CODE.fullmatch(text)]
    if not free_texts:
        return details
    return details._replace(description=" ".join([*free_texts, details.description]))


def _without_code(text: str) -> str:
    numbered = _NUMBERED.match(text)
    return numbered["parts"] if numbered else text


def _numbered_parts(whole: str) -> dict[str, str]:
    mark = whole[0]
    parts: dict[str, str] = {}
    number = "00"
    for piece in whole.split(mark)[1:]:
        if piece[:2].isdecimal():
            number = piece[:2]
            text = piece[2:]
        else:  # the mark was part of the text
            text = mark + piece
        if text.strip(" ") not in _EMPTY_PART:
            parts[number] = parts.get(number, "") + text
    return parts


def _from_numbered_parts(parts: dict[str, str], is_triodos: bool) -> Details:
    purpose = _joined([parts[number] for number in _PURPOSE if number in parts])
    end_to_end = _END_TO_END.search(purpose)
    account = parts.get("38", "").strip() or parts.get("31")
    return Details(
        counterparty=_joined([parts.get("32", ""), parts.get("33", "")]),
        counterparty_account=_other_account_at_triodos(parts) if is_triodos else account,
        description=f"{parts.get('00', '')} {purpose}",
        reference=end_to_end[1] if end_to_end else None,
    )


def _other_account_at_triodos(parts: dict[str, str]) -> str | None:
    """Part 31 is the holder's own account there. The other is in part 10, or after a BIC if it is an IBAN."""
    iban = parts.get("21", "").strip()
    if _IBAN.fullmatch(iban):
        return iban
    number = parts.get("10", "")
    return number if number.strip("0 ") else None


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
