"""Bank formats, the proof of statements, and a large book."""

import json
import random
import shutil
import statistics
import subprocess
import sys
from itertools import accumulate, count

from benchmarks.feeds import medians
from benchmarks.measure import ROUNDS, made_once, noeva_run

ENTRIES, ROWS, FILES = 200_000, 10_000_000, 100
ENTRY = (
    "<Ntry><Amt Ccy='EUR'>{n}.50</Amt><CdtDbtInd>CRDT</CdtDbtInd><Sts>BOOK</Sts><BookgDt><Dt>2026-01-02</Dt></BookgDt>"
    "<ValDt><Dt>2026-01-03</Dt></ValDt><AcctSvcrRef>R{n}</AcctSvcrRef><NtryDtls><TxDtls><Refs><EndToEndId>E{n}"
    "</EndToEndId></Refs><RltdPties><Dbtr><Nm>Customer {n}</Nm></Dbtr><DbtrAcct><Id><IBAN>DE{n:020}</IBAN></Id>"
    "</DbtrAcct></RltdPties><RmtInf><Ustrd>Invoice {n}</Ustrd></RmtInf></TxDtls></NtryDtls></Ntry>\n"
)
PATHS = ["Amt", "CdtDbtInd", "RvslInd", "Sts", "BookgDt/Dt", "ValDt/Dt", "AcctSvcrRef", "AddtlNtryInf"] + [
    f"NtryDtls/TxDtls/{path}"
    for path in ("Refs/EndToEndId", "RltdPties/Dbtr/Nm", "RltdPties/DbtrAcct/Id/IBAN", "RmtInf/Ustrd")
]
SPACE = "urn:iso:std:iso:20022:tech:xsd:camt.053.001.02"


def _make(folder):
    start = f"<Document xmlns='{SPACE}'><BkToCstmrStmt><Stmt><Id>1</Id><Acct><Id><IBAN>A</IBAN></Id></Acct>"
    entries = "".join(ENTRY.format(n=n) for n in range(ENTRIES))
    (folder / "camt").write_text(f"{start}{entries}</Stmt></BkToCstmrStmt></Document>")
    entry = (
        ":61:2601020102CR{0},50NTRFNONREF//R{0}\n:86:166?00GUTSCHRIFT?20EREF+E{0}?21SVWZ+Invoice {0}?32Customer {0}\n"
    )
    message = ":20:A\n:25:A\n:28C:1\n:60F:C260101EUR0,\n{}:62F:C260131EUR0,\n-\n"
    (folder / "mt940").write_text(message.format("".join(map(entry.format, range(200)))) * (ENTRIES // 200))


def bank_formats(bench):
    import mt940
    import polars as pl
    from lxml import etree

    from noeva_dagster import Parse
    from noeva_dagster.contracts.contract import apply_fields
    from noeva_dagster.formats.banks.statements import contract_for

    folder = made_once("bank-formats", _make)

    def ours(name):
        def read():
            with (folder / name).open("rb") as file:
                rows = pl.concat(Parse(name="x", format=name).read_rows(file).passed)
            assert apply_fields(rows, contract_for(rows)).values.height == ENTRIES

        return read

    def bare():
        rows, spaces = [], {None: SPACE}
        for _, entry in etree.iterparse(str(folder / "camt"), tag=f"{{{SPACE}}}Ntry"):
            rows.append([entry.findtext(path, None, spaces) for path in PATHS])
            entry.clear()
            while entry.getprevious() is not None:
                del entry.getparent()[0]

    def library():
        assert len(mt940.parse(str(folder / "mt940"))) == ENTRIES

    noeva, lxml = medians(f"{ENTRIES:,} CAMT entries", noeva=ours("camt"), iterparse=bare)
    bench.target("CAMT, times iterparse", noeva / lxml, 1.5)
    noeva, theirs = medians(f"{ENTRIES:,} MT940 entries", noeva=ours("mt940"), library=library)
    bench.target("MT940, times the mt-940 library", noeva / theirs, 1.2)


def _statement(path, number, rows):
    import polars as pl

    n = pl.int_range(rows)
    table = pl.select(
        date=(pl.lit(10_000 + number * 28) + n * 28 // rows).cast(pl.Date),
        description=pl.format("Payment {} of statement {}", n, pl.lit(number)),
        amount=pl.format("{}{}.25", pl.when(n % 2 == 0).then(pl.lit("-")).otherwise(pl.lit("")), n // 2 % 900),
    )
    path.write_text(f"Account;A\nOpening;0.00\n{table.write_csv(separator=';')}Closing;0.00\n")


def _statements():
    return made_once(
        "bank-statements", lambda made: [_statement(made / f"{n:03}.csv", n, ROWS // FILES) for n in range(FILES)]
    )


def _pipeline(path, *steps, only_new=False):
    facts = {"account": "^Account;(.+)", "opening": "^Opening;(.+)", "closing": "^Closing;(.+)"}
    fields = {"account": "text", "date": "date", "description": "text"} | dict.fromkeys(
        ("amount", "opening", "closing"), "decimal"
    )
    every = [
        {"action": "read", "from": "{{input}}", "only_new": only_new},
        {"action": "parse", "format": "csv", "columns": ["date", "description", "amount"], "facts": facts},
        {"action": "validate", "fields": fields},
        *steps,
        {"action": "serialize", "format": "csv", "file_name": "{{run_id}}.csv"},
        {"action": "write", "to": "{{output}}"},
    ]
    named = [{"name": step["action"]} | step for step in every]
    path.write_text(json.dumps({"name": path.stem, "params": {"input": "in", "output": "out"}, "steps": named}))
    return path


def proof(bench):
    def command(name, *steps):
        definition = _pipeline(bench.scratch / f"{name}.yaml", *steps)
        return lambda out: noeva_run(definition, input=_statements(), output=out)

    plain, proved = bench.side_by_side(
        f"{ROWS:,} rows in {FILES} statements",
        {"plain": command("plain"), "proved": command("proved", {"action": "reconcile"})},
    )
    bench.target("with reconcile, times without", proved.seconds / plain.seconds, 1.1)


def book(bench):
    steps, numbers = [{"action": "reconcile"}, {"action": "accumulate", "emit": "new"}], count(FILES)
    large = _pipeline(bench.scratch / "large_book.yaml", *steps, only_new=True)
    bench.time(lambda out: noeva_run(large, input=_statements(), output=out))

    def adding(definition):
        def command(out):
            shutil.rmtree(inbox := bench.scratch / "inbox", ignore_errors=True)
            inbox.mkdir()
            _statement(inbox / f"{(number := next(numbers))}.csv", number, 10_000)
            own = definition or _pipeline(bench.scratch / f"empty_{number}.yaml", *steps, only_new=True)
            return noeva_run(own, input=inbox, output=out)

        return command

    empty, full = bench.side_by_side(
        "Adding 10,000 rows to a book", {"empty": adding(None), f"of {ROWS:,}": adding(large)}
    )
    if [len(file.read_text().splitlines()) for file in full.output.iterdir()] != [10_001]:
        sys.exit("the output is wrong")
    bench.target("a large book, times an empty one", full.seconds / empty.seconds, 2)


def _one_day(statements):
    """One file of statements that follow each other, in no order."""

    def make(folder):
        balances = [0, *accumulate(1 + number % 97 for number in range(statements))]
        numbers = random.Random(0).sample(range(statements), statements)
        rows = (f"A,2026-01-02,Sale {n},{1 + n % 97},{balances[n]},{balances[n + 1]}\n" for n in numbers)
        (folder / "day.csv").write_text("account,date,description,amount,opening,closing\n" + "".join(rows))

    return made_once(f"one-day-{statements}", make)


def one_day(bench):
    """The time of the two steps alone, since starting takes longer than they do for the smaller file."""
    fields = {"account": "text", "date": "date", "description": "text"}
    steps = [
        {"action": "read", "from": "{{input}}"},
        {"action": "parse", "format": "csv"},
        {"action": "validate", "fields": fields | dict.fromkeys(("amount", "opening", "closing"), "decimal")},
        {"action": "reconcile"},
        {"action": "accumulate"},
    ]
    steps = [{"name": step["action"]} | step for step in steps]
    seconds = {10_000: [], 100_000: []}
    for number, statements in enumerate([*seconds] * ROUNDS):
        definition = bench.scratch / f"day_{number}.yaml"
        definition.write_text(json.dumps({"name": definition.stem, "params": {"input": "in"}, "steps": steps}))
        command = noeva_run(definition, input=_one_day(statements))
        done = subprocess.run(command, env=bench.environment, capture_output=True, check=True)
        proved, booked = json.loads(done.stdout)["steps"][-2:]
        if (proved["proved"], booked["new"]) != (statements, statements):
            sys.exit("the output is wrong")
        seconds[statements].append((proved["elapsed_ms"] + booked["elapsed_ms"]) / 1000)
    few, many = map(statistics.median, seconds.values())
    print(f"\nStatements of one day\n  10,000: {few:.2f} s\n  100,000: {many:.2f} s  ({seconds})")
    bench.target("100,000 statements, times 10,000", many / few, 12)
