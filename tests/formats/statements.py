"""One statement, written in each format. A movement is `(day of January 2026, text, amount)`."""

from decimal import Decimal

FACTS = {"account": "^Account;(.+)", "opening": "^Opening;(.+)", "closing": "^Closing;(.+)"}


def as_csv(opening, closing, movements, account="A1", month=1):
    rows = (f"2026-{month:02}-{day:02};{text};{amount}" for day, text, amount in movements)
    return "\n".join(
        [f"Account;{account}", f"Opening;{opening}", "date;description;amount", *rows, f"Closing;{closing}", ""]
    )


def _mark(amount, out, into):
    return (out if Decimal(amount) < 0 else into), f"{abs(Decimal(amount)):.2f}"


def as_mt940(opening, closing, movements, account="A1"):
    def money(amount, between=""):
        return between.join(_mark(amount, "D", "C")).replace(".", ",")

    entries = (f":61:2601{day:02}{money(amount)}NTRFNONREF\n:86:{text}\n" for day, text, amount in movements)
    return (
        f":20:REF\n:25:{account}\n:28C:1\n:60F:{money(opening, '260101EUR')}\n"
        f"{''.join(entries)}:62F:{money(closing, '260131EUR')}\n-\n"
    )


def camt_money(amount):
    return "<CdtDbtInd>{}</CdtDbtInd><Amt Ccy='EUR'>{}</Amt>".format(*_mark(amount, "DBIT", "CRDT"))


def camt_entry(day, text, amount, more="<Sts>BOOK</Sts>"):
    details = f"<NtryDtls><TxDtls><RmtInf><Ustrd>{text}</Ustrd></RmtInf></TxDtls></NtryDtls>"
    return f"<Ntry>{camt_money(amount)}{more}<BookgDt><Dt>2026-01-{day:02}</Dt></BookgDt>{details}</Ntry>\n"


def as_camt(opening, closing, movements, account="A1", types=("OPBD", "CLBD")):
    balances = (
        f"<Bal><Tp><CdOrPrtry><Cd>{code}</Cd></CdOrPrtry></Tp>{camt_money(amount)}<Dt><Dt>2026-01-31</Dt></Dt></Bal>"
        for code, amount in zip(types, (opening, closing), strict=True)
    )
    return (
        "<Document xmlns='urn:iso:std:iso:20022:tech:xsd:camt.053.001.02'><BkToCstmrStmt><Stmt><Id>1</Id>"
        f"<Acct><Id><IBAN>{account}</IBAN></Id></Acct>{''.join(balances)}\n"
        f"{''.join(camt_entry(*each) for each in movements)}</Stmt></BkToCstmrStmt></Document>"
    )


def as_ofx(_, closing, movements, account="A1"):
    entries = (
        f"<STMTTRN><DTPOSTED>202601{day:02}<TRNAMT>{amount}<MEMO>{text}</STMTTRN>\n" for day, text, amount in movements
    )
    return (
        f"OFXHEADER:100\nCHARSET:1252\n\n<OFX><STMTRS><CURDEF>EUR<BANKACCTFROM><ACCTID>{account}</BANKACCTFROM>\n"
        f"<BANKTRANLIST>\n{''.join(entries)}</BANKTRANLIST><LEDGERBAL><BALAMT>{closing}</LEDGERBAL>"
        "<AVAILBAL><BALAMT>1</AVAILBAL></STMTRS></OFX>\n"
    )


WRITERS = {"camt": as_camt, "mt940": as_mt940, "ofx": as_ofx}
