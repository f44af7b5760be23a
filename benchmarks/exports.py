"""A million rows as banks really write them, against the same rows in a clean file."""

import csv
import sys

import yaml

from benchmarks.measure import SAMPLE, made_once, noeva_run, require_same_bytes, same_names
from benchmarks.statements import statements

ROWS = 1_000_000
HEADER = ["conto", "data", "descrizione", "importo"]


def good_rows():
    for path in sorted(statements(ROWS, 1_000).glob("*.csv")):
        with path.open(encoding="utf-8", newline="") as file:
            for row in list(csv.reader(file, delimiter=";"))[1:]:
                good = len(row) == 4 and row[1] != "2026-02-30" and row[3] not in ("abc", "1.005", "n.d.")
                yield row if good else [row[0], "2026-01-01", "Rettifica", "0.00"]


def _export(name, change=lambda number, row: row, preamble="", encoding="utf-8", **dialect):
    def make(folder):
        with (folder / "estratto.csv").open("w", encoding=encoding, newline="") as file:
            file.write(preamble)
            writer = csv.writer(file, **{"delimiter": ";", "lineterminator": "\n", **dialect})
            writer.writerow(HEADER)
            for number, row in enumerate(good_rows()):
                changed = change(number, row)
                file.write(changed) if isinstance(changed, str) else writer.writerow(changed)

    return made_once(f"export-{name}", make)


def european(_, row):
    whole, cents = row[3].lstrip("-").split(".")
    amount = f"{'-' * row[3].startswith('-')}{int(whole):,}".replace(",", ".") + f",{cents}"
    return [row[0], "/".join(row[1].split("-")[::-1]), row[2], amount]


def _european_pipeline(folder):
    definition = yaml.safe_load(SAMPLE.read_text(encoding="utf-8"))
    _, parse, validate, *_ = definition["steps"]
    parse["encoding"] = "cp1252"
    validate["fields"]["data"] = {"type": "date", "format": "%d/%m/%Y"}
    validate["fields"]["importo"] |= {"decimal_mark": ",", "thousands_mark": "."}
    (folder / "european.yaml").write_text(yaml.safe_dump(definition, sort_keys=False), encoding="utf-8")
    return folder / "european.yaml"


def exports(bench):
    preamble = "Estratto conto\r\nPeriodo;2025-2026\r\n\r\n"
    sources = {
        "clean": _export("clean"),
        "European": _export("european", european, preamble, "cp1252", lineterminator="\r\n"),
        "every field quoted": _export("quoted", quoting=csv.QUOTE_ALL),
        "one stray quote": _export(
            "stray", lambda n, row: f'{row[0]};{row[1]};Tubo 12" rame;{row[3]}\n' if n == ROWS // 2 else row
        ),
        # Nearly every amount differs, so nothing is saved by looking at each distinct value once.
        "every row refused": _export("refused", lambda n, row: [*row[:3], f"{row[3]} EUR"]),
    }

    def command(name):
        definition = _european_pipeline(bench.scratch) if name == "European" else SAMPLE
        return lambda out: noeva_run(definition, input=sources[name], output=out, max_records=ROWS)

    clean, foreign, quoted, stray, refused = bench.side_by_side(
        f"{ROWS:,} rows in one file", {name: command(name) for name in sources}
    )
    require_same_bytes([*same_names(foreign.output, clean.output), *same_names(quoted.output, clean.output)])
    if refused.output.exists() or len(list(stray.output.iterdir())) != 1_000:
        sys.exit("the outputs are wrong")
    for name, measured, at_most in zip(
        list(sources)[1:], (foreign, quoted, stray, refused), (1.5, 1.5, 3, 4), strict=True
    ):
        bench.target(f"{name}, times clean", measured.seconds / clean.seconds, at_most)
