"""ISO 20022 statements, reports and notifications: camt.052, 053 and 054, in any version."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, BinaryIO

from lxml import etree

from noeva_dagster.formats.banks.statements import (
    BOOKED,
    PENDING,
    BankFormat,
    StatementCollector,
    StatementEntry,
    StatementSummary,
    first_reference,
)
from noeva_dagster.formats.documents.paths import Element
from noeva_dagster.formats.documents.xml_fields import Values, fields_reader, local_name
from noeva_dagster.formats.documents.xml_records import broken_xml, ended_elements
from noeva_dagster.formats.options import TextOptions
from noeva_dagster.formats.signatures import is_camt

_STATEMENTS = ("Stmt", "Rpt", "Ntfctn")
_STATUS = {"BOOK": BOOKED, "": BOOKED, "PDNG": PENDING, "INFO": PENDING, "FUTR": PENDING}
_DETAILS = "NtryDtls/TxDtls/"
_PARTIES = f"{_DETAILS}RltdPties/"

# The tables below give names to paths. "v1" and "v7" mark those of one version of the standard.
_MONEY = {"amount": "Amt", "currency": "Amt/@Ccy", "side": "CdtDbtInd"}
# Only the entry's own amount is what was booked. Those in its details may be instructed, or in another currency.
_ENTRY = {
    **_MONEY,
    "reversal": "RvslInd",
    "status": "Sts",
    "status v7": "Sts/Cd",
    "id": "AcctSvcrRef",
    "entry": "NtryRef",
    "day": "BookgDt/Dt",
    "time": "BookgDt/DtTm",
    "value day": "ValDt/Dt",
    "value time": "ValDt/DtTm",
    "debtor": f"{_PARTIES}Dbtr/Nm",
    "debtor v7": f"{_PARTIES}Dbtr/Pty/Nm",
    "debtor iban": f"{_PARTIES}DbtrAcct/Id/IBAN",
    "debtor other": f"{_PARTIES}DbtrAcct/Id/Othr/Id",
    "debtor bban": f"{_PARTIES}DbtrAcct/Id/BBAN",
    "creditor": f"{_PARTIES}Cdtr/Nm",
    "creditor v7": f"{_PARTIES}Cdtr/Pty/Nm",
    "creditor iban": f"{_PARTIES}CdtrAcct/Id/IBAN",
    "creditor other": f"{_PARTIES}CdtrAcct/Id/Othr/Id",
    "creditor bban": f"{_PARTIES}CdtrAcct/Id/BBAN",
    "return": f"{_DETAILS}RtrInf",
    "return code": f"{_DETAILS}RtrInf/Rsn/Cd",
    "return reason": f"{_DETAILS}RtrInf/Rsn/Prtry",
    "return text": f"{_DETAILS}RtrInf/AddtlInf",
    "text": f"{_DETAILS}RmtInf/Ustrd",
    "structured text": f"{_DETAILS}RmtInf/Strd/AddtlRmtInf",
    "transaction text": f"{_DETAILS}AddtlTxInf",
    "entry text": "AddtlNtryInf",
    "reference": f"{_DETAILS}RmtInf/Strd/CdtrRefInf/Ref",
    "end to end": f"{_DETAILS}Refs/EndToEndId",
    "batch": "NtryDtls/Btch/PmtInfId",
}
_ENTRY_V1 = {name: path.removeprefix("NtryDtls/") for name, path in _ENTRY.items()} | {
    "debtor other": "TxDtls/RltdPties/DbtrAcct/Id/PrtryAcct/Id",
    "creditor other": "TxDtls/RltdPties/CdtrAcct/Id/PrtryAcct/Id",
    "return code": "TxDtls/RtrInf/RtrRsn/Cd",
    "return reason": "TxDtls/RtrInf/RtrRsn/Prtry",
    "return text": "TxDtls/RtrInf/AddtlRtrRsnInf",
    "reference": "TxDtls/RmtInf/Strd/CdtrRefInf/CdtrRef",
}
_TEXTS = ("text", "structured text", "transaction text", "entry text")
_REASONS = ("return code", "return reason", "return text")
_OF_TRANSACTION = {name for name, path in _ENTRY.items() if path.startswith(_DETAILS)} - {*_TEXTS, *_REASONS}
_STATEMENT = {"id": "Id", "currency": "Acct/Ccy"}
_ACCOUNTS = ("{*}IBAN", "{*}Othr/{*}Id", "{*}BBAN", "{*}UPIC", "{*}PrtryAcct/{*}Id")  # the last three are of v1
_BALANCE = {**_MONEY, "type": "Tp/CdOrPrtry/Cd", "type v1": "Tp/Cd", "day": "Dt/Dt", "time": "Dt/DtTm"}


def _collect(stream: BinaryIO, options: TextOptions, statements: StatementCollector) -> None:
    entry_readers: dict[str, Callable[[Element], Values]] = {}  # by tag, which has the version's namespace
    tags = [f"{{*}}{name}" for name in ("Ntry", *_STATEMENTS)]
    try:
        for element in ended_elements(stream, options, *tags):
            parent = element.getparent()
            if element.tag.endswith("Ntry"):
                if element.tag not in entry_readers:
                    entry_readers[element.tag] = _reader(_entry_paths(element), element)
                values = entry_readers[element.tag](element)
                _drop_what_only_some_transactions_give(values, element)
                statements.add(_entry(values, statement=parent), element.sourceline)
                _drop_from_tree(element)
            elif parent is not None and local_name(parent).startswith("BkToCstmr"):
                statements.end(_summary(element), element.sourceline)
                _drop_from_tree(element)
    except etree.XMLSyntaxError as error:
        raise broken_xml(error) from None


def _entry_paths(entry: Element) -> dict[str, str]:
    namespace = etree.QName(entry).namespace or ""
    is_in_v1_message = any(local_name(outer).endswith("V01") for outer in entry.iterancestors())
    return _ENTRY_V1 if namespace.endswith(".001.01") or is_in_v1_message else _ENTRY


def _reader(paths: dict[str, str], element: Element) -> Callable[[Element], Values]:
    default_namespace: Any = {None: etree.QName(element).namespace}  # whatever prefix the file gives it
    return fields_reader(paths, element, default_namespace)


def _drop_from_tree(element: Element) -> None:
    """Empties the element, which the parser still needs, and removes the one of its kind before it."""
    element.clear()
    before = element.getprevious()
    if before is not None and before.tag == element.tag:
        element.getparent().remove(before)


def _drop_what_only_some_transactions_give(values: Values, entry: Element) -> None:
    """Leaves a batch only the parties and references that each of its transactions has."""
    transaction_count = len(list(entry.iter("{*}TxDtls")))
    if transaction_count <= 1:
        return
    for name in _OF_TRANSACTION & values.keys():
        found = values[name]
        if not isinstance(found, list) or len(found) < transaction_count:
            del values[name]


def _first(values: Values, *names: str) -> str:
    """Returns the first of these values that is there. One in which a batch's transactions differ is not."""
    for name in names:
        value = values.get(name)
        if not value:
            continue
        if isinstance(value, list):
            value = value[0] if len(set(value)) == 1 else ""
        value = value.strip()
        if value:
            return value
    return ""


def _day(values: Values, *names: str) -> str:
    return _first(values, *names)[:10]


def _signed_amount(values: Values) -> str:
    # A reversal's indicator already says which way the money went.
    amount = _first(values, "amount")
    side = _first(values, "side")
    if not amount:
        return ""
    if side not in ("CRDT", "DBIT") or amount.startswith(("+", "-")):
        return f"{amount} {side or 'with no CdtDbtInd'}"  # which the contract refuses
    return amount if side == "CRDT" else f"-{amount}"


def _entry(values: Values, statement: Element) -> StatementEntry:
    party = _other_party(values, statement)
    code = _first(values, "status v7", "status")
    value_day = _day(values, "value day", "value time")
    day = _day(values, "day", "time") or value_day
    if not day and _STATUS.get(code) == PENDING:
        day = statement.findtext("{*}CreDtTm", "")[:10]
    return StatementEntry(
        currency=_first(values, "currency"),
        date=day,
        value_date=value_day,
        amount=_signed_amount(values),
        counterparty=_first(values, party, f"{party} v7"),
        counterparty_account=_account_of(party, values),
        description=_description(values),
        reference=_reference(values, "reference", "end to end", "batch"),
        id=_reference(values, "id", "entry"),
        status=_STATUS.get(code, code),
    )


def _other_party(values: Values, statement: Element) -> str:
    """Says whether the "debtor" or the "creditor" is the one who does not hold the account."""
    is_credit = _first(values, "side") == "CRDT"
    by_direction = "debtor" if is_credit else "creditor"
    is_reversal = _first(values, "reversal") in ("true", "1")
    is_return = "".join(values.get("return") or "").strip() != ""
    if not (is_reversal or is_return):
        return by_direction
    # These name the parties of the payment that they undo, unless the accounts show that the bank has swapped them.
    original = "creditor" if is_credit else "debtor"
    own_account = _own_account(statement)
    if _account_of(original, values) or _first(values, original, f"{original} v7"):
        is_swapped = _account_of(original, values) == own_account
    else:
        is_swapped = _account_of(by_direction, values) not in ("", own_account)
    return by_direction if is_swapped else original


def _account_of(party: str, values: Values) -> str:
    return _first(values, f"{party} iban", f"{party} other", f"{party} bban")


def _own_account(statement: Element) -> str | None:
    for path in _ACCOUNTS:
        account: str = statement.findtext("{*}Acct/{*}Id/" + path, "").strip()
        if account:
            return account
    return None


def _reference(values: Values, *names: str) -> str | None:
    for name in names:
        if name in values and (reference := first_reference(_first(values, name))):
            return reference
    return None


def _description(values: Values) -> str:
    texts = []
    for name in _TEXTS:
        text = values.get(name)
        if text:
            texts.append(text if isinstance(text, str) else " ".join(text))
    description = " ".join(dict.fromkeys(map(str.strip, texts)))  # banks often give one text twice
    return _with_reasons(description, values) if values.keys() & _REASONS else description


def _with_reasons(description: str, values: Values) -> str:
    """Adds each reason for a return that the description does not have yet."""
    for name in _REASONS:
        found = values.get(name) or []
        reasons = [found] if isinstance(found, str) else found
        for reason in map(str.strip, reasons):
            if reason not in description:
                description = f"{description} {reason}"
    return description


def _summary(statement: Element) -> StatementSummary:
    values = _reader(_STATEMENT, statement)(statement)
    opening, closing = _balances(statement)
    currencies = [_first(source, "currency") for source in (values, opening, closing)]
    return StatementSummary(
        account=_own_account(statement),
        statement=_first(values, "id"),
        currency=" ".join(dict.fromkeys(filter(None, currencies))),
        opening=_signed_amount(opening),
        closing=_signed_amount(closing),
        opening_day=_day(opening, "day", "time"),
        closing_day=_day(closing, "day", "time"),
    )


def _balances(statement: Element) -> tuple[Values, Values]:
    """Returns the opening and the closing balance. One that the statement lacks is empty."""
    read = _reader(_BALANCE, statement)
    by_type: dict[str, list[Values]] = defaultdict(list)
    for element in statement.iterfind("{*}Bal"):
        balance = read(element)
        by_type[_first(balance, "type", "type v1")].append(balance)
    # The pages of a long statement open and close with interim balances.
    interim = by_type["ITBD"]
    closings = by_type["CLBD"]
    if not closings and interim:
        closings = [interim.pop()]
    openings = by_type["OPBD"] or by_type["PRCD"] or interim
    opening = openings[0] if openings else {}
    closing = closings[-1] if closings else {}
    return opening, closing


CAMT = BankFormat("a CAMT statement", is_camt, _collect).reader()
