"""Returns, references and the first version of CAMT."""

import pytest

from tests.formats.reading import parse
from tests.formats.statements import as_camt

RETURNED = "<RtrInf><Rsn><Cd>AC04</Cd></Rsn><AddtlInf>Account closed</AddtlInf></RtrInf>"
PARTIES = "<RltdPties><Dbtr><Nm>Payer</Nm></Dbtr><Cdtr><Nm>Payee</Nm></Cdtr></RltdPties>"


def with_details(details, amount="-40", more=""):
    content = as_camt(0, amount, [(2, "Dues", amount, f"<Sts>BOOK</Sts>{more}")])
    return content.replace("<RmtInf>", f"{details}<RmtInf>")


def value(field, content):
    (found,) = parse(content, format="camt").column(field)
    return found


def as_version_1(content):
    content = content.replace(".001.02", ".001.01").replace("BkToCstmrStmt", "BkToCstmrStmtV01")
    for tag in ("<NtryDtls>", "</NtryDtls>", "<CdOrPrtry>", "</CdOrPrtry>"):
        content = content.replace(tag, "")
    return content.replace("Rsn>", "RtrRsn>").replace("AddtlInf>", "AddtlRtrRsnInf>")


@pytest.mark.parametrize(("amount", "party"), [("-40", "Payer"), ("40", "Payee")])
@pytest.mark.parametrize("more", ["", "<RvslInd>true</RvslInd>"])
def test_a_return_names_the_other_party_of_the_payment_that_it_undoes(amount, party, more):
    assert value("counterparty", with_details(PARTIES + RETURNED, amount, more)) == party


def test_the_holder_is_not_the_other_party_where_a_bank_swaps_them():
    parties = PARTIES.replace("<Cdtr>", "<DbtrAcct><Id><IBAN>A1</IBAN></Id></DbtrAcct><Cdtr>")
    assert value("counterparty", with_details(parties + RETURNED)) == "Payee"


@pytest.mark.parametrize(("account", "party"), [("B2", "Payee"), ("A1", "")])
def test_a_return_that_names_one_party_by_the_way_of_its_money(account, party):
    parties = f"<RltdPties><Cdtr><Nm>Payee</Nm></Cdtr><CdtrAcct><Id><IBAN>{account}</IBAN></Id></CdtrAcct></RltdPties>"
    assert value("counterparty", with_details(parties + RETURNED)) == party


def test_a_reason_is_given_once():
    content = with_details(f"{RETURNED}</TxDtls><TxDtls>{RETURNED}").replace("Dues", "Dues AC04")
    assert value("description", content) == "Dues AC04 Account closed"


def test_an_empty_element_is_no_return():
    assert value("counterparty", with_details(PARTIES + "<RtrInf> </RtrInf>")) == "Payee"


def test_a_return_keeps_its_reason():
    assert value("description", with_details(RETURNED)) == "Dues AC04 Account closed"


@pytest.mark.parametrize("placeholder", ["NONREF", "NOTPROVIDED"])
def test_a_placeholder_is_no_reference_and_no_id(placeholder):
    references = f"<Refs><EndToEndId>{placeholder}</EndToEndId></Refs>"
    content = with_details(references, more=f"<AcctSvcrRef>{placeholder}</AcctSvcrRef>")
    assert value("reference", content) is None
    assert value("id", content) is None


@pytest.mark.parametrize("account", ["<IBAN>A1</IBAN>", "<BBAN>A1</BBAN>", "<PrtryAcct><Id>A1</Id></PrtryAcct>"])
def test_version_1_has_its_account(account):
    assert value("account", as_version_1(with_details("")).replace("<IBAN>A1</IBAN>", account)) == "A1"


def test_version_1_has_its_details():
    parties = PARTIES.replace("<Cdtr>", "<DbtrAcct><Id><PrtryAcct><Id>B2</Id></PrtryAcct></Id></DbtrAcct><Cdtr>")
    content = as_version_1(with_details(parties + RETURNED))
    assert value("counterparty", content) == "Payer"
    assert value("counterparty_account", content) == "B2"
    assert value("description", content) == "Dues AC04 Account closed"
    assert value("closing", content) == "-40.00"
