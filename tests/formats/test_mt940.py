"""The dialects of MT940."""

import pytest

from tests.formats.reading import parse, why_unreadable

DEBIT = ":61:260302D5,00NMSCNONREF"
CREDIT = ":61:260302C5,00NMSCNONREF"


def statement(*lines, closing="95,00"):
    header = [":20:A1", ":25:1111/222", ":28C:7/1", ":60F:C260301EUR100,00"]
    return "\n".join([*header, *lines, f":62F:C260302EUR{closing}", "-", ""])


def value(field, *lines, **options):
    (found,) = parse(statement(*lines, **options), format="mt940").column(field)
    return (found or "").strip()


@pytest.mark.parametrize("minutes", ["13", "20", "21", "25", "28"])
@pytest.mark.parametrize("after", [[], [""], ["more"], [":86:more"]])
def test_a_time_that_wraps_like_a_tag_stays_in_the_text(minutes, after):
    parsed = parse(statement(DEBIT, ":86:Paid at 14", f":{minutes}:09", *after), format="mt940")
    assert parsed.column("account") == ["1111/222"]
    assert parsed.column("statement") == ["7/1"]
    assert f":{minutes}:09" in parsed.column("description")[0]


def test_a_wrapped_time_may_come_just_before_the_next_entry():
    parsed = parse(statement(DEBIT, ":86:Paid at 14", ":20:09", CREDIT), format="mt940")
    assert parsed.column("amount") == ["-5.00", "5.00"]


@pytest.mark.parametrize("line_end", ["\n", "\r\r\n"])
def test_a_statement_may_start_just_after_a_text(line_end):
    first = statement(DEBIT).replace("\n-\n", "\n:86:About the account\n")
    content = first + statement(CREDIT).replace("1111/222", "333")
    assert parse(content.replace("\n", line_end), format="mt940").column("account") == ["1111/222", "333"]


def test_no_later_line_replaces_the_account():
    assert "another account" in why_unreadable(statement(DEBIT, ":25:09"), format="mt940")


@pytest.mark.parametrize(
    ("rest", "amount", "reference"),
    [
        ("D5,00 NTRFR1//B1", "-5.00", "R1"),
        ("D5, NTRFR1", "-5", "R1"),
        ("D 5,00NTRFR1", "-5.00", "R1"),
        ("DR\n5,00NTRFR1", "-5.00", "R1"),
        ("D5,00", "-5.00", ""),
        ("D5,", "-5", ""),
        ("D5,5//B1", "-5.5", ""),
        ("D5,00NONREF", "-5.00", ""),
        ("D5,00    SALE7", "-5.00", "SALE7"),
        ("D5,00 R1", "-5.00", "R1"),
    ],
)
def test_blanks_and_a_missing_type_code(rest, amount, reference):
    assert value("amount", f":61:260302{rest}") == amount
    assert value("reference", f":61:260302{rest}") == reference


@pytest.mark.parametrize("written", ["4O,00", "40,O0", "40,0O", "1 000,00", "1.000,00", "1,000.00", "5,0 0"])
@pytest.mark.parametrize("rest", ["", "NTRFNONREF"])
def test_a_damaged_amount_is_not_read_in_part(written, rest):
    line = f":61:260302D{written}{rest}"
    assert value("amount", line) == line


def test_a_report_that_stops_in_an_amount_is_cut_short():
    assert "cut short" in why_unreadable(":20:R\n:25:A\n:34F:EUR0,\n:90C:1EUR2,50\n:61:260102C2,", format="mt940")


@pytest.mark.parametrize("closing", ["95,", "95."])
def test_a_balance_may_end_in_its_decimal_mark(closing):
    assert value("closing", DEBIT, closing=closing) == "95"


@pytest.mark.parametrize("placeholder", ["MARF", "PREF", "EREF", "KREF+", "NONREF", "NOTPROVIDED"])
def test_a_placeholder_is_no_reference_and_no_id(placeholder):
    line = f":61:260302D5,00NDDT{placeholder}//{placeholder}"
    assert value("reference", line, f":86:/EREF/{placeholder}") == ""
    assert value("id", line) == ""


def test_a_name_after_a_padded_reference_is_text():
    line = ":61:260302D5,00N030NONREF          BAKERY"
    assert value("reference", line) == ""
    assert value("description", line, ":86:Card") == "Card BAKERY"


@pytest.mark.parametrize(
    ("entry", "text", "party"),
    [
        (DEBIT, "/NAME/Insurer/EREF/E7/ULTD//NAME/Child", "Insurer"),
        (DEBIT, "/ULTC//NAME/Shop/ID/1/BENM//NAME/Processor", "Processor"),
        (DEBIT, "/BENM//NAME/Processor/ULTB//NAME/Shop", "Processor"),
        (DEBIT, "/ULTD//NAME/Child/IBAN/NL01/NAME/Insurer", "Insurer"),
        (DEBIT, "/CNTP/NL01/BIC1/Insurer//ULTD//NAME/Child", "Insurer"),
        (DEBIT, "/REMI/Fee/ULTD//NAME/Child", ""),
        (DEBIT, "/BENM//NAME/Payee/ORDP//NAME/Payer", "Payee"),
        (CREDIT, "/ORDP//NAME/Payer/BENM//NAME/Payee", "Payer"),
        (DEBIT, "/ORDP//NAME/Collector/REMI/Fee", "Collector"),
    ],
)
def test_the_other_party_among_named_parts(entry, text, party):
    assert value("counterparty", entry, f":86:{text}") == party


@pytest.mark.parametrize(
    ("parts", "account"),
    [
        (">100000000000>20BAKERY", ""),
        (">100123456789>20RENT", "0123456789"),
        (">100000000000>20ABNANL2A>21NL91ABNA0417164300>22RENT", "NL91ABNA0417164300"),
    ],
)
def test_triodos_has_the_holders_own_account_in_part_31(parts, account):
    assert value("counterparty_account", DEBIT, f":86:000{parts}", ">310999999999") == account


@pytest.mark.parametrize(
    "lines",
    [
        [":86:076", ":86:076~00PRZELEW", "~20Faktura 7", "~32ALFA"],
        [":86:076~00PRZELEW", ":86:076~20Faktura 7~32ALFA"],
        [":86:076", "~00PRZELEW~20Faktura 7", ":86:~32ALFA"],
        [":86:0760<00PRZELEW<20Faktura 7<32ALFA"],
        [":86:", "<00PRZELEW", "<20Faktura 7", "<32ALFA"],
    ],
)
def test_numbered_parts_of_polish_banks(lines):
    assert value("description", DEBIT, *lines) == "PRZELEW Faktura 7"
    assert value("counterparty", DEBIT, *lines) == "ALFA"


@pytest.mark.parametrize("encoding", ["cp852", "cp1250", "latin-1"])
def test_the_byte_255_is_an_empty_part(encoding):
    content = statement(DEBIT, ":86:020~00A~20Faktura~21#", "~31123~32ALFA~33#~38#").encode().replace(b"#", b"\xff")
    parsed = parse(content, format="mt940", encoding=encoding)
    assert parsed.column("description") == ["A Faktura"]
    assert parsed.column("counterparty") == ["ALFA"]
    assert parsed.column("counterparty_account") == ["123"]
