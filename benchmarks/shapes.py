"""Input of other shapes than the reference pipeline's: twelve columns, many small files, many columns, a workbook."""

import json
import subprocess
import sys
from datetime import date, timedelta
from decimal import Decimal

import yaml

from benchmarks.feeds import medians
from benchmarks.measure import ROOT, SAMPLE, made_once, noeva_run, require_same_bytes, same_names

DAY = {"type": "date", "format": "%d.%m.%Y"}
AMOUNT = {"type": "decimal", "decimal_mark": ",", "thousands_mark": "."}
ORDER_FIELDS = {
    **dict.fromkeys(("order", "region", "customer"), "text"),
    **{"ordered": DAY, "due": DAY, "article": "text", "text": "text", "quantity": "integer"},
    **{"price": AMOUNT, "total": AMOUNT, "status": "text", "note": {"type": "text", "required": False}},
}


def _defined(bench, name, *steps):
    every = [{"action": "read", "from": "{{input}}"}, *steps]
    named = [{"name": step["action"]} | step for step in every]
    header = {"name": name, "dead_letters": "refused", "params": {"input": "in", "output": "out"}}
    (path := bench.scratch / f"{name}.yaml").write_text(yaml.safe_dump(header | {"steps": named}, sort_keys=False))
    return path


def _to_csv(**options):
    return {"action": "serialize", "format": "csv", **options}, {"action": "write", "to": "{{output}}"}


def _generated(name, script, *arguments):
    def generate(folder):
        subprocess.run([sys.executable, ROOT / "benchmarks" / script, folder, *map(str, arguments)], check=True)

    return made_once(name, generate)


def orders(bench):
    source = _generated("orders", "gen_orders.py", 5_000_000)
    definition = _defined(
        bench,
        "orders",
        {"action": "parse", "format": "csv", "columns": list(ORDER_FIELDS)},
        {"action": "validate", "fields": ORDER_FIELDS},
        {"action": "sort", "by": ["region", "customer", "-ordered"], "max_records": 5_000_000},
        *_to_csv(delimiter=";", decimal_mark=",", group_by="region", file_name="{{region}}.csv"),
    )
    commands = {
        "noeva": lambda out: noeva_run(definition, input=source, output=out),
        "polars": lambda out: [sys.executable, ROOT / "benchmarks/base_orders.py", source, out],
    }
    ours, polars = bench.side_by_side("5,000,000 orders in twelve columns", commands)
    require_same_bytes(same_names(ours.output, polars.output, "Region*"))
    bench.target("the second shape, times its script", ours.seconds / polars.seconds, 1.4)
    bench.target("the second shape, peak GB", ours.gigabytes, 2.5)


def many_files(bench):
    many = _generated("statements-small", "gen.py", 100_000, 1_000, 5_000)

    def join(folder):
        header, _, _ = (texts := [path.read_text() for path in sorted(many.glob("*.csv"))])[0].partition("\n")
        (folder / "all.csv").write_text("".join([f"{header}\n", *(text.partition("\n")[2] for text in texts)]))

    sources = {"5,000 files": many, "one file": made_once("statements-joined", join)}
    commands = {name: lambda out, at=at: noeva_run(SAMPLE, input=at, output=out) for name, at in sources.items()}
    apart, together = bench.side_by_side("100,000 rows", commands)
    require_same_bytes(same_names(apart.output, together.output))
    bench.target("5,000 files, times one", apart.seconds / together.seconds, 2)


def wide(bench):
    kinds = {"text": "item {}", "integer": "{}", "decimal": "{}.50", "date": "2026-01-1{1}"}

    def command(width):
        fields = {f"c{at}": list(kinds)[at % 4] for at in range(width)}

        def make(folder):
            numbers = (range(row, row + width) for row in range(2_000_000 // width))
            cells = (zip(fields.values(), row, strict=True) for row in numbers)
            lines = (",".join(kinds[kind].replace("{}", "{0}").format(n, n % 10) for kind, n in row) for row in cells)
            (folder / "a.csv").write_text("\n".join([",".join(fields), *lines, ""]))

        steps = {"action": "parse", "format": "csv"}, {"action": "validate", "fields": fields}, *_to_csv()
        definition, source = _defined(bench, f"wide{width}", *steps), made_once(f"wide-{width}", make)
        return lambda out: noeva_run(definition, input=source, output=out)

    many, few = bench.side_by_side("2,000,000 cells", {f"{width:,} columns": command(width) for width in (2000, 20)})
    require_same_bytes([(many.output / "serialize.csv", made_once("wide-2000", None) / "a.csv")])
    bench.target("2,000 columns, times 20", many.seconds / few.seconds, 3)


def workbook(bench):
    """`polars.read_excel` needs fastexcel."""
    import polars as pl
    import xlsxwriter

    def make(folder):
        with xlsxwriter.Workbook(folder / "a.xlsx", {"default_date_format": "dd/mm/yyyy"}) as book:
            (sheet := book.add_worksheet()).write_row(0, 0, ["account", "day", "text", "amount", "pieces", "balance"])
            for n in range(1, 200_001):
                amounts = [Decimal(n * 7919 % 1_000_000 - 500_000) / 100, n % 50, Decimal(n * 104_729 % 10**8) / 100]
                sheet.write_row(
                    n, 0, [f"IT{n % 1000:06}", date(2025, 1, 1) + timedelta(n % 730), f"Invoice {n}", *amounts]
                )

    source = made_once("workbook", make)
    command = noeva_run(_defined(bench, "workbook", {"action": "parse", "format": "xlsx"}), input=source)

    def parse():
        printed = subprocess.run(command, env=bench.environment, capture_output=True, check=True).stdout
        step = json.loads(printed)["steps"][1]
        assert step["records_out"] == 200_000
        return step["elapsed_ms"] / 1000

    ours, theirs = medians("A workbook of 200,000 rows", parse=parse, polars=lambda: pl.read_excel(source / "a.xlsx"))
    print(f"  a workbook, times read_excel: {ours / theirs:.3g}")
