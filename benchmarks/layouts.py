"""A million rows in five banks' layouts, and through the library, against the same rows in one layout."""

import csv
import shutil
from itertools import islice

import yaml

from benchmarks.exports import HEADER, ROWS, european, good_rows
from benchmarks.measure import ROOT, SAMPLE, made_once, noeva_run, require_same_bytes, same_names


def _american(row):
    year, month, day = row[1].split("-")
    return [row[0], f"{month}/{day}/{year}", row[2], *([row[3][1:], ""] if row[3][0] == "-" else ["", row[3]])]


def _with_side(row):
    return [row[0], row[1].replace("-", ""), row[2], row[3].lstrip("-"), "D" if row[3][0] == "-" else "C"]


# Each has its delimiter, columns, how a row is written, and how its date and amount are read.
BANKS = {
    "plain": (";", dict(zip(HEADER, HEADER, strict=True)), list, {}, {}),
    "european": (
        ";",
        dict(zip(HEADER, ["Konto", "Tag", "Text", "Betrag"], strict=True)),
        lambda row: european(0, row),
        {"format": "%d/%m/%Y"},
        {"decimal_mark": ",", "thousands_mark": "."},
    ),
    "american": (
        ",",
        {"conto": "Account", "data": "Posted", "descrizione": "Payee", "out": "Debit", "in": "Credit"},
        _american,
        {"format": "%m/%d/%Y"},
        {"debit": "out", "credit": "in"},
    ),
    "sided": (
        "|",
        {"conto": "Rekening", "data": "Datum", "descrizione": "Naam", "importo": "Bedrag", "side": "Af Bij"},
        _with_side,
        {"format": "%Y%m%d"},
        {"sign": "side", "signs": {"D": -1, "C": 1}},
    ),
    "reversed": ("\t", dict(zip(HEADER[::-1], ["Sum", "Memo", "Day", "No"], strict=True)), reversed, {}, {}),
}
CARD_HEADER = ["Date", "Description", "Amount", "Reference", "Appears On Your Statement As"]


def _inbox(name, banks):
    def make(folder):
        rows = good_rows()
        for number, bank in enumerate(banks):
            delimiter, columns, written, *_ = BANKS[bank]
            with (folder / f"{number}.csv").open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
                writer.writerow(columns.values())
                writer.writerows(map(written, islice(rows, ROWS // len(banks))))

    return made_once(f"layouts-{name}", make)


def _pipeline(folder, banks):
    definition = yaml.safe_load(SAMPLE.read_text(encoding="utf-8"))
    read, parse, validate, sort, serialize, write = definition["steps"]
    (folder / "layouts").mkdir(parents=True)
    for bank in banks:
        _, columns, _, day, amount = BANKS[bank]
        fields = validate["fields"] | {"data": {"type": "date"} | day, "importo": {"type": "decimal"} | amount}
        layout = {"parse": {"format": "csv", "columns": columns}, "fields": fields}
        (folder / f"layouts/{bank}.yaml").write_text(yaml.safe_dump(layout, sort_keys=False), encoding="utf-8")
    parse = {"name": parse["name"], "action": "parse", "layouts": "layouts"}
    definition["steps"] = [read, parse, sort, serialize | {"columns": HEADER}, write]
    (folder / "pipeline.yaml").write_text(yaml.safe_dump(definition, sort_keys=False), encoding="utf-8")
    return folder / "pipeline.yaml"


def layouts(bench):
    def command(name, banks):
        definition, inbox = _pipeline(bench.scratch / name, set(banks)), _inbox(name, banks)
        return lambda out: noeva_run(definition, input=inbox, output=out, max_records=ROWS)

    one, five = bench.side_by_side(
        f"{ROWS:,} rows in five files",
        {"one layout": command("one", ["plain"] * 5), "five layouts": command("five", list(BANKS))},
    )
    require_same_bytes(same_names(five.output, one.output))
    bench.target("five layouts, times one", five.seconds / one.seconds, 1.2)
    _library(bench)


def _card_inbox(rows_in_file):
    """Five exports of American Express, whose layout has formulas and a list of date formats."""

    def make(folder):
        rows = good_rows()
        for number in range(5):
            with (folder / f"{number}.csv").open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file, lineterminator="\n")
                writer.writerow(CARD_HEADER)
                for account, day, text, amount in islice(rows, rows_in_file):
                    year, month, day_of_month = day.split("-")
                    writer.writerow([f"{month}/{day_of_month}/{year}", text, amount, account, text])

    return made_once(f"layouts-card-{rows_in_file}", make)


def _card_pipeline(folder, layouts):
    (folder / "layouts").mkdir(parents=True)
    shutil.copy(ROOT / "noeva_dagster/steps/parse/builtin/american_express.yaml", folder / "layouts")
    steps = [
        {"name": "files", "action": "read", "from": "{{input}}"},
        {"name": "rows", "action": "parse", "layouts": layouts},
        {"name": "table", "action": "serialize", "format": "csv", "columns": ["date", "amount", "description"]},
        {"name": "delivered", "action": "write", "to": "{{output}}"},
    ]
    definition = {"name": folder.name, "params": {"input": "in", "output": "out"}, "steps": steps}
    (folder / "pipeline.yaml").write_text(yaml.safe_dump(definition, sort_keys=False), encoding="utf-8")
    return folder / "pipeline.yaml"


def _library(bench):
    own = _card_pipeline(bench.scratch / "own_layout", "layouts")
    builtin = _card_pipeline(bench.scratch / "library", ["builtin"])

    def command(definition, inbox):
        def arguments(out):
            # Without its kept copies, the step tries the whole library on each file.
            shutil.rmtree(bench.scratch / "home/store/layouts", ignore_errors=True)
            return noeva_run(definition, input=inbox, output=out)

        return arguments

    for rows, at_most in ((ROWS, 1.3), (500, 1.1)):
        inbox = _card_inbox(rows // 5)
        one, library = bench.side_by_side(
            f"{rows:,} rows of one bank", {"one layout": command(own, inbox), "the library": command(builtin, inbox)}
        )
        require_same_bytes(same_names(library.output, one.output))
        bench.target(f"the library on {rows:,} rows, times one layout", library.seconds / one.seconds, at_most)
