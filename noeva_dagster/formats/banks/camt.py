"""ISO 20022 statements, reports and notifications: camt.052, 053 and 054, in any version."""

import re
from collections.abc import Callable
from typing import Any, BinaryIO

from lxml import etree

from noeva_dagster.formats.banks.statements import BOOKED, PENDING, StatementCollector, StatementEntry, statement_reader
from noeva_dagster.formats.documents.paths import Element
from noeva_dagster.formats.documents.xml_fields import Values, fields_reader, local_name
from noeva_dagster.formats.documents.xml_records import broken_xml, ended_elements
from noeva_dagster.formats.options import TextOptions

_STATEMENTS = ("Stmt", "Rpt", "Ntfctn")
_STATUS = {"BOOK": BOOKED, "": BOOKED, "PDNG": PENDING, "INFO": PENDING, "FUTR": PENDING}
_DETAILS = "NtryDtls/TxDtls/"
_PARTY = {"": "/Nm", " v7": "/Pty/Nm", " iban": "Acct/Id/IBAN", " other": "Acct/Id/Othr/Id"}
_MONEY = {"amount": "Amt", "currency": "Amt/@Ccy", "side": "CdtDbtInd"}
# Only the entry's own amount is what was booked. Those in its details may be instructed, or in another currency.
_ENTRY = {
    **_MONEY,
    **{"reversal": "RvslInd", "status": "Sts", "status v7": "Sts/Cd", "id": "AcctSvcrRef", "entry": "NtryRef"},
    **{"day": "BookgDt/Dt", "time": "BookgDt/DtTm", "value day": "ValDt/Dt", "value time": "ValDt/DtTm"},
    **{side + name: f"{_DETAILS}RltdPties/{side}{path}" for side in ("Dbtr", "Cdtr") for name, path in _PARTY.items()},
    "text": f"{_DETAILS}RmtInf/Ustrd",
    "structured text": f"{_DETAILS}RmtInf/Strd/AddtlRmtInf",
    "transaction text": f"{_DETAILS}AddtlTxInf",
    "entry text": "AddtlNtryInf",
    "reference": f"{_DETAILS}RmtInf/Strd/CdtrRefInf/Ref",
    "end to end": f"{_DETAILS}Refs/EndToEndId",
    "batch": "NtryDtls/Btch/PmtInfId",
}
_TEXTS = ("text", "structured text", "transaction text", "entry text")
_OF_TRANSACTION = {name for name, path in _ENTRY.items() if path.startswith(_DETAILS)} - {*_TEXTS}
_STATEMENT = {"id": "Id", "iban": "Acct/Id/IBAN", "other": "Acct/Id/Othr/Id", "currency": "Acct/Ccy"}
_BALANCE = {**_MONEY, "type": "Tp/CdOrPrtry/Cd", "type v1": "Tp/Cd", "day": "Dt/Dt", "time": "Dt/DtTm"}


def is_camt(start: bytes) -> bool:
    return re.search(rb"<(\w+:)?BkToCstmr(Stmt|AcctRpt|DbtCdtNtfctn)", start) is not None


def _reader(paths: dict[str, str], element: Element) -> Callable[[Element], Values]:
    own: Any = {None: etree.QName(element).namespace}  # whatever prefix the file gives it
    return fields_reader(paths, element, own)


def _read(stream: BinaryIO, options: TextOptions, statements: StatementCollector) -> None:
    readers: dict[str, Callable[[Element], Values]] = {}
    try:
        for _, element in ended_elements(stream, options, *(f"{{*}}{name}" for name in ("Ntry", *_STATEMENTS))):
            parent = element.getparent()
            if element.tag.endswith("Ntry"):
                read = readers.get(element.tag) or readers.setdefault(element.tag, _reader(_ENTRY, element))
                statements.add(_entry(_of_whole_batch(read(element), element), parent), element.sourceline)
            elif parent is not None and local_name(parent).startswith("BkToCstmr"):
                _end(element, statements)
            else:
                continue
            element.clear()
            if (before := element.getprevious()) is not None and before.tag == element.tag:
                parent.remove(before)
    except etree.XMLSyntaxError as error:
        raise broken_xml(error) from None


def _of_whole_batch(values: Values, entry: Element) -> Values:
    """Without the parties and references that only some of its transactions give."""
    count = len(list(entry.iter("{*}TxDtls")))
    for name in _OF_TRANSACTION & values.keys() if count > 1 else ():
        if isinstance(given := values[name], str) or len(given or ()) < count:
            del values[name]
    return values


def _one(values: Values, *names: str) -> str:
    """The first that the entry has. Nothing where the transactions of a batch differ in it."""
    for name in names:
        if value := values.get(name):
            value = value if isinstance(value, str) else value[0] if len(set(value)) == 1 else ""
            if value := value.strip():
                return value
    return ""


def _signed(values: Values) -> str:
    """A reversal's indicator already says which way the money went."""
    amount, side = _one(values, "amount"), _one(values, "side")
    if side in ("CRDT", "DBIT") and amount[:1] not in "+-":
        return amount if side == "CRDT" else f"-{amount}"
    return amount and f"{amount} {side or 'with no CdtDbtInd'}"


def _entry(values: Values, statement: Element) -> StatementEntry:
    # A reversal names the parties of the payment that it undoes.
    side = "Dbtr" if (_one(values, "side") == "CRDT") != (_one(values, "reversal") in ("true", "1")) else "Cdtr"
    texts = (text if isinstance(text, str) else " ".join(text) for text in map(values.get, _TEXTS) if text)
    status, value_day = _one(values, "status v7", "status"), _one(values, "value day", "value time")[:10]
    day = _one(values, "day", "time")[:10] or value_day
    if not day and _STATUS.get(status) == PENDING:
        day = statement.findtext("{*}CreDtTm", "")[:10]
    reference = _one(values, "reference", "end to end", "batch")
    return StatementEntry(
        _one(values, "currency"),
        day,
        value_day,
        _signed(values),
        _one(values, side, f"{side} v7"),
        _one(values, f"{side} iban", f"{side} other"),
        " ".join(dict.fromkeys(map(str.strip, texts))),
        None if reference == "NOTPROVIDED" else reference,
        _one(values, "id", "entry"),
        _STATUS.get(status, status),
    )


def _end(statement: Element, statements: StatementCollector) -> None:
    own = _reader(_STATEMENT, statement)(statement)
    by_type: dict[str, list[Values]] = {}
    for balance in map(_reader(_BALANCE, statement), statement.iterfind("{*}Bal")):
        by_type.setdefault(_one(balance, "type", "type v1"), []).append(balance)
    # The pages of a long statement open and close with interim balances.
    interim = by_type.get("ITBD", [])
    closing = (by_type.get("CLBD") or [interim.pop() if interim else {}])[-1]
    opening = (by_type.get("OPBD") or by_type.get("PRCD") or interim or [{}])[0]
    currencies = dict.fromkeys(filter(None, (_one(each, "currency") for each in (own, opening, closing))))
    statements.end(
        statement.sourceline,
        (_one(opening, "day", "time")[:10], _one(closing, "day", "time")[:10]),
        account=_one(own, "iban", "other"),
        statement=_one(own, "id"),
        opening=_signed(opening),
        closing=_signed(closing),
        currency=" ".join(currencies),
    )


CAMT = statement_reader("a CAMT statement", is_camt, _read)
